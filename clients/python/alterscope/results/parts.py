"""What results are made of."""

import io
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image

from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.common_pb2 import Method
from alterscope.wire import spell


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
    def of(cls, message: pb.Model) -> Model:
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
    def of(cls, message: pb.Prediction) -> Prediction:
        return cls(
            message.label,
            {item.label: item.probability for item in message.probabilities},
            list(message.labels),
            {item.name: item.value for item in message.values},
        )

    def __str__(self) -> str:
        """The answer in words."""
        if self.values:
            return ", ".join(f"{name} {value:.4g}" for name, value in self.values.items())
        if self.labels:
            return ", ".join(f"{label} ({percent(self.probabilities[label])})" for label in self.labels)
        nearest = max(self.probabilities, key=self.probabilities.__getitem__)
        return f"none of its findings (the nearest is {nearest}, {percent(self.probabilities[nearest])})"


class DicomFile(NamedTuple):
    name: str
    sop_instance_uid: str
    content: bytes


class Tile(NamedTuple):
    prediction: Prediction | None  # None if the tile was refused
    out_of_domain: bool

    @classmethod
    def of(cls, message: pb.TileResult) -> Tile:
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
        self.cause = spell(pb.Cause, message.cause) if message.cause else None  # what was changed

    @cached_property
    def image(self) -> np.ndarray:
        return pixels(self.png)

    def __repr__(self) -> str:
        return f"Frame({self.prediction!r}, position={self.position})"


def percent(probability: float) -> str:
    """A probability in words that never round it to certainty."""
    if probability > 0.999:
        return ">99.9%"
    return "<0.1%" if probability < 0.001 else f"{probability:.1%}"


def pixels(png: bytes) -> np.ndarray:
    return np.array(Image.open(io.BytesIO(png)))
