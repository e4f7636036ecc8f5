"""What the client's calls return. Images are uint8 RGB arrays [height, width, 3]."""

import contextlib
import html
import io
import json
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import Message
from PIL import Image

from alterscope.files import write_atomically
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.common_pb2 import Method
from alterscope.wire import spell, unpack

RECORD = "record.json"
RECORD_VERSION = 1


class Region(NamedTuple):
    """A rectangle of the upright source image, in pixels."""

    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class MethodInfo:
    name: str  # as `explain` takes it
    title: str
    legend: str  # how to read its picture


@dataclass(frozen=True)
class Model:
    """A served bundle."""

    name: str
    hash: str
    classes: list[str]
    input_size: int
    classifies: bool
    has_gradients: bool
    generates: bool
    counterfactuals: bool
    locator: str
    microns_per_pixel: float | None
    card: str = field(repr=False)
    task: str  # multiclass, multilabel or regression
    input_shape: tuple[int, int]  # height and width
    methods: list[MethodInfo] = field(repr=False)  # those that work on it, with the default first
    caution: str  # one line, if it leans on colour or sharpness

    @classmethod
    def of(cls, message: pb.Model) -> "Model":
        return cls(
            name=message.version.name,
            hash=message.version.hash,
            classes=list(message.classes),
            input_size=message.input_size,
            classifies=message.classifies,
            has_gradients=message.has_gradients,
            generates=message.generates,
            counterfactuals=message.counterfactuals,
            locator=message.locator,
            microns_per_pixel=message.microns_per_pixel or None,
            card=message.card,
            task=message.task,
            input_shape=(message.input_height, message.input_width),
            methods=[MethodInfo(spell(Method, m.method), m.title, m.legend) for m in message.methods],
            caution=message.caution,
        )


@dataclass(frozen=True)
class Prediction:
    label: str  # the most probable class of a multiclass model; otherwise empty
    probabilities: dict[str, float]
    labels: list[str] = field(default_factory=list)  # the classes that are present
    values: dict[str, float] = field(default_factory=dict)  # of a regression

    @classmethod
    def of(cls, message: pb.Prediction) -> "Prediction":
        return cls(
            message.label,
            {item.label: item.probability for item in message.probabilities},
            list(message.labels),
            {item.name: item.value for item in message.values},
        )


class DicomFile(NamedTuple):
    name: str
    sop_instance_uid: str
    content: bytes


class Tile(NamedTuple):
    prediction: Prediction | None  # None if the tile was refused
    out_of_domain: bool

    @classmethod
    def of(cls, message: pb.TileResult) -> "Tile":
        return cls(
            Prediction.of(message.prediction) if message.HasField("prediction") else None,
            message.out_of_domain,
        )


class Frame:
    """A synthetic image, with the classifier's decision on exactly its pixels."""

    def __init__(self, message: pb.Frame) -> None:
        self.png = message.image
        self.prediction = Prediction.of(message.prediction)
        self.position = round(message.position, 6) if message.HasField("position") else None

    @cached_property
    def image(self) -> np.ndarray:
        return _pixels(self.png)

    def __repr__(self) -> str:
        return f"Frame({self.prediction}, position={self.position})"


class Result:
    """What every result has: where it came from, a report, and a way to save both."""

    def __init__(
        self, provenance: pb.Provenance, report: pb.Report, parameters: Message | None = None
    ) -> None:
        self.model = provenance.model.name
        self.model_hash = provenance.model.hash
        seen = provenance.region
        self.region = (
            Region(seen.x, seen.y, seen.width, seen.height) if provenance.HasField("region") else None
        )
        self.frame = provenance.frame if provenance.HasField("frame") else None
        self.out_of_domain = provenance.out_of_domain
        self.parameters = spell_parameters(parameters) if parameters else {}
        self.summary = report.summary
        self.html = report.html
        self.dicom = [DicomFile(item.name, item.sop_instance_uid, item.content) for item in report.dicom]
        self.pictures = {picture.name: picture.image for picture in report.pictures}

    @property
    def record(self) -> dict[str, Any]:
        """Everything but the pictures, ready for JSON."""
        return {
            "format_version": RECORD_VERSION,
            "kind": type(self).__name__.lower(),
            "summary": self.summary,
            **self._findings(),
            "model": self.model,
            "model_hash": self.model_hash,
            "region": self.region and list(self.region),
            "frame": self.frame,
            "out_of_domain": self.out_of_domain,
            "parameters": self.parameters,
        }

    def save(self, folder: str | os.PathLike[str], notes: dict[str, Any] | None = None) -> Path:
        """Write the files, and last `record.json` with `notes` in it. Returns the report's path."""
        folder = Path(folder)
        files = (
            self._files()
            | self.pictures
            | {item.name: item.content for item in self.dicom}
            | {"report.html": self.html.encode()}
        )
        earlier = read_record(folder)
        (folder / RECORD).unlink(missing_ok=True)
        for name in set(earlier.get("files", ())) - set(files):
            (folder / Path(name).name).unlink(missing_ok=True)
        for name, content in files.items():
            write_atomically(folder / Path(name).name, content)
        record = self.record | (notes or {}) | {"files": sorted(files)}
        write_atomically(folder / RECORD, (json.dumps(record, indent=2) + "\n").encode())
        return folder / "report.html"

    def _findings(self) -> dict[str, Any]:
        raise NotImplementedError

    def _files(self) -> dict[str, bytes]:
        return {}

    def _repr_html_(self) -> str:
        page = html.escape(self.html)
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 720px; border: 0"></iframe>'

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.summary}>"


class Classification(Result):
    def __init__(self, message: pb.ClassifyResponse) -> None:
        super().__init__(message.provenance, message.report)
        self.prediction = Prediction.of(message.prediction)
        self.label = self.prediction.label
        self.probabilities = self.prediction.probabilities
        self.labels = self.prediction.labels
        self.values = self.prediction.values

    def _findings(self) -> dict[str, Any]:
        return vars(self.prediction)


class _Redrawing(Result):
    """A result whose `image` is a synthetic version of `original`, at the model's input size."""

    def _hold(self, original: bytes, original_prediction: pb.Prediction, frame: Frame) -> None:
        self._original, self._frame = original, frame
        self.original_prediction, self.prediction = Prediction.of(original_prediction), frame.prediction

    @cached_property
    def original(self) -> np.ndarray:
        return _pixels(self._original)

    @property
    def image(self) -> np.ndarray:
        return self._frame.image

    def _findings(self) -> dict[str, Any]:
        return {
            "synthetic": True,
            "original_prediction": vars(self.original_prediction),
            "prediction": vars(self.prediction),
        }

    def _files(self) -> dict[str, bytes]:
        return {
            "original.png": self._original,
            f"synthetic-{type(self).__name__.lower()}.png": self._frame.png,
        }


class Reconstruction(_Redrawing):
    def __init__(self, message: pb.ReconstructResponse) -> None:
        super().__init__(message.provenance, message.report)
        self._hold(message.original, message.original_prediction, Frame(message.reconstruction))


class Counterfactual(_Redrawing):
    """If `found` is false, `outcome` says why, and `image` is the closest try."""

    def __init__(self, message: pb.Counterfactual) -> None:
        super().__init__(message.provenance, message.report, message.parameters)
        self.found = message.outcome == pb.OUTCOME_FOUND
        self.outcome = spell(pb.Outcome, message.outcome)
        self.target = message.parameters.target
        self.trajectory = [Frame(frame) for frame in message.trajectory]
        self.turning_point = round(message.turning_point, 6) if message.HasField("turning_point") else None
        self.alternatives = [Frame(frame) for frame in message.alternatives]
        self.change = unpack(message.change).copy()
        self._hold(message.original, message.original_prediction, self.trajectory[-1])

    def _findings(self) -> dict[str, Any]:
        return {
            "found": self.found,
            "outcome": self.outcome,
            **super()._findings(),
            "turning_point": self.turning_point,
            "trajectory": [
                {"position": frame.position, **vars(frame.prediction)} for frame in self.trajectory
            ],
            "alternatives": [vars(frame.prediction) for frame in self.alternatives],
        }

    def _files(self) -> dict[str, bytes]:
        frames = {f"synthetic-frame-{i:02}.png": frame.png for i, frame in enumerate(self.trajectory[1:], 1)}
        others = {f"synthetic-alternative-{i}.png": frame.png for i, frame in enumerate(self.alternatives, 1)}
        return super()._files() | frames | others


class Explanation(Result):
    """`values` and `mask` have the model's input size, and cover `region`; `overlay` covers the source."""

    def __init__(self, message: pb.Explanation) -> None:
        super().__init__(message.provenance, message.report, message.parameters)
        self.prediction = Prediction.of(message.prediction)
        self.method, self.target = self.parameters["method"], message.parameters.target
        self.values, self.mask = unpack(message.values).copy(), unpack(message.mask).copy()
        self.overlay_png = message.overlay

    @cached_property
    def overlay(self) -> np.ndarray:
        return _pixels(self.overlay_png)

    def _findings(self) -> dict[str, Any]:
        return {"prediction": vars(self.prediction), "mask_share": float(self.mask.mean())}

    def _files(self) -> dict[str, bytes]:
        maps = io.BytesIO()
        np.savez(maps, values=self.values, mask=self.mask)
        return {"overlay.png": self.overlay_png, "maps.npz": maps.getvalue()}


class Sample(Result):
    """A fresh synthetic image. `prediction` is None if the bundle has no classifier."""

    def __init__(self, message: pb.GenerateResponse) -> None:
        super().__init__(message.provenance, message.report, message.parameters)
        self._frame = Frame(message.sample)
        self.png = self._frame.png
        self.prediction = self._frame.prediction if message.sample.HasField("prediction") else None

    @property
    def image(self) -> np.ndarray:
        return self._frame.image

    def _findings(self) -> dict[str, Any]:
        return {"synthetic": True, "prediction": self.prediction and vars(self.prediction)}

    def _files(self) -> dict[str, bytes]:
        return {"synthetic-sample.png": self._frame.png}


class StyleMixing(Result):
    """Coarse, middle and fine grids, for `.save` or a notebook."""

    def __init__(self, message: pb.StyleMixing) -> None:
        super().__init__(message.provenance, message.report, message.parameters)

    def _findings(self) -> dict[str, Any]:
        return {"synthetic": True}


@dataclass(frozen=True)
class AtlasPoint:
    label: str  # the class that the generator was asked for
    prediction: Prediction
    w_position: list[float]
    z_position: list[float]
    preview: bytes = field(repr=False)  # a JPEG file


class Atlas(Result):
    def __init__(self, message: pb.Atlas) -> None:
        super().__init__(message.provenance, message.report, message.parameters)
        self.points = [
            AtlasPoint(
                p.label, Prediction.of(p.prediction), list(p.w_position), list(p.z_position), p.preview
            )
            for p in message.points
        ]

    def _findings(self) -> dict[str, Any]:
        points = [
            {"label": p.label, "prediction": vars(p.prediction), "w": p.w_position, "z": p.z_position}
            for p in self.points
        ]
        return {"synthetic": True, "points": points}


def read_record(folder: Path) -> dict[str, Any]:
    """The record of the result that was saved in a folder; empty if there is none."""
    with contextlib.suppress(OSError, ValueError):
        record = json.loads((folder / RECORD).read_bytes())
        if isinstance(record, dict) and "model_hash" in record:
            return record
    return {}


def _pixels(png: bytes) -> np.ndarray:
    return np.array(Image.open(io.BytesIO(png)))


def spell_parameters(message: Message) -> dict[str, Any]:
    """The fields that are set, with enum values spelled as the client's arguments are."""
    return {
        f.name: f.enum_type.values_by_number[value].name.split("_", 1)[1].lower() if f.enum_type else value
        for f, value in message.ListFields()
    }
