"""What every result has."""

import contextlib
import html
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf.message import Message

from alterscope.files import write_atomically
from alterscope.results import plots
from alterscope.results.parts import DicomFile, Region, pixels
from alterscope.v1 import orchestrator_pb2 as pb

if TYPE_CHECKING:
    from matplotlib.figure import Figure


RECORD = "record.json"
RECORD_VERSION = 1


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
        self.image_name = provenance.image_name
        self.source_is_synthetic = provenance.synthetic
        self.microns_per_pixel = provenance.microns_per_pixel or None  # of the pixels that `region` counts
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

    def plot(self) -> Figure:
        """A matplotlib figure, whose `savefig` writes PDF, SVG or PNG."""
        return plots.figure(self._panels(), self.summary)

    def _panels(self) -> list[plots.Panel]:
        return [
            plots.Picture(pixels(png), Path(name).stem, synthetic=name.startswith("synthetic"))
            for name, png in self.pictures.items()
        ]

    @property
    def _microns_across(self) -> float | None:
        """The width of what the model saw."""
        return self.microns_per_pixel * self.region.width if self.microns_per_pixel and self.region else None

    def _findings(self) -> dict[str, Any]:
        raise NotImplementedError

    def _files(self) -> dict[str, bytes]:
        return {}

    def _repr_html_(self) -> str:
        page = html.escape(self.html)
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 720px; border: 0"></iframe>'

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.summary}>"


def read_record(folder: Path) -> dict[str, Any]:
    """The record of the result that was saved in a folder; empty if there is none."""
    with contextlib.suppress(OSError, ValueError):
        record = json.loads((folder / RECORD).read_bytes())
        if isinstance(record, dict) and "model_hash" in record:
            return record
    return {}


def spell_parameters(message: Message) -> dict[str, Any]:
    """The fields that are set, with enum values spelled as the client's arguments are."""
    return {
        f.name: f.enum_type.values_by_number[value].name.split("_", 1)[1].lower() if f.enum_type else value
        for f, value in message.ListFields()
    }
