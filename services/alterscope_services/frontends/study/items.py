"""Making a study's items from a model and a folder of real images. None is picked for how it looks."""

import io
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from alterscope import AlterscopeError, Client, Model, Reason, Region
from alterscope.files import find_images
from alterscope_services.core.imaging.decode import decode
from alterscope_services.core.imaging.fit import shrink
from alterscope_services.frontends.study.design import (
    ABSENT,
    PATTERNS,
    PRESENT,
    REAL,
    SCALE,
    SYNTHETIC,
    UNSURE,
    Design,
)
from alterscope_services.frontends.study.store import Item

Page = tuple[Item, list[bytes]]
FRAMES = 6
LARGEST_SIDE = 1024
UNUSABLE = (Reason.UNREADABLE_IMAGE, Reason.OUT_OF_DOMAIN, Reason.NOT_LOCATED, Reason.LIMIT_EXCEEDED)


class Builder:
    """Each real image is used once, and the classes take turns."""

    def __init__(self, client: Client, model: Model, folder: Path, seed: int) -> None:
        self._client, self._model, self._folder = client, model, folder
        self._rng = np.random.default_rng(seed)
        paths = find_images(folder)
        self._unseen = (paths[index] for index in self._rng.permutation(len(paths)))
        self._spare: dict[str, list[Path]] = defaultdict(list)
        self.skipped = 0

    def pages(self, design: Design) -> Iterator[Page]:
        name, client = self._model.name, self._client
        if design.features and design.features.positive not in (None, *self._model.classes):
            raise AlterscopeError(
                Reason.UNKNOWN_CLASS, f"features.positive must be one of {self._model.classes}"
            )
        if turing := design.turing:
            questions = [(turing.question, [REAL, SYNTHETIC, UNSURE])]
            for label in self._labels(turing.count // 2):
                path, seed = self._take(label), int(self._rng.integers(1, 2**31))
                yield self._page(
                    path,
                    Item("turing", "", questions, [""], 1, REAL),
                    client.reconstruct(path, name).original,
                )
                drawn = client.generate(name, label=label, seed=seed).image
                yield (
                    Item("turing", "", questions, [""], 1, SYNTHETIC, f"{label}, seed {seed}"),
                    [_blind(drawn)],
                )
        if features := design.features:
            questions = [(feature, [PRESENT, ABSENT]) for feature in features.weights]
            captions = ["Synthetic image", "Original", *["Synthetic"] * (FRAMES - 1)]
            for label in self._labels(features.count):
                while not (
                    result := client.counterfactual(
                        path := self._take(label), name, frames=FRAMES, alternatives=0
                    )
                ).found:
                    self.skipped += 1
                item = Item("features", features.question, questions, captions, 1, result.target)
                yield self._page(path, item, result.image, *(frame.image for frame in result.trajectory))
        if fidelity := design.reconstruction:
            questions = [(fidelity.pattern, PATTERNS), (fidelity.realism, SCALE)]
            for label in self._labels(fidelity.count):
                rebuilt = client.reconstruct(path := self._take(label), name)
                item = Item("reconstruction", "", questions, ["Original", "Synthetic reconstruction"], 2)
                yield self._page(path, item, rebuilt.original, rebuilt.image)
        if design.usefulness:
            yield (
                Item("usefulness", "", [*((q, SCALE) for q in design.usefulness.questions), ("Comment", [])]),
                [],
            )
        if maps := design.attribution:
            for path in map(self._take, self._labels(maps.count)):
                for method in maps.methods:
                    found = client.explain(path, name, method=method)
                    captions = ["The image", f"The model's evidence for {found.target}"]
                    item = Item(
                        "attribution", "", [(maps.question, SCALE), ("Comment", [])], captions, 2, method
                    )
                    yield self._page(
                        path, item, *_around(found.region, decode(path.read_bytes()), found.overlay)
                    )

    def _labels(self, count: int) -> list[str]:
        return list(itertools.islice(itertools.cycle(self._model.classes), count))

    def _take(self, label: str) -> Path:
        """An image that the model calls `label`."""
        while not self._spare[label]:
            if not (path := next(self._unseen, None)):
                raise AlterscopeError(
                    Reason.BAD_DATA,
                    f"{self._folder} has too few usable images of {label}; add some, or lower the counts",
                )
            try:
                self._spare[self._client.classify(path, self._model.name).label].append(path)
            except AlterscopeError as error:
                if error.reason not in UNUSABLE:
                    raise
                self.skipped += 1
        return self._spare[label].pop()

    def _page(self, path: Path, item: Item, *images: np.ndarray) -> Page:
        source = str(path.relative_to(self._folder)).encode(errors="replace").decode()
        return replace(item, source=source), [_blind(image) for image in images]


def _around(region: Region | None, source: Image.Image, overlay: np.ndarray) -> list[np.ndarray]:
    """What the model saw, plain and with its map."""
    x, y, width, height = region or (0, 0, *source.size)
    box = np.array([x, y, x + width, y + height])
    pictures = (source, Image.fromarray(overlay))
    return [np.asarray(shrink(p.crop(tuple(box * p.width / source.width)), LARGEST_SIDE)) for p in pictures]


def _blind(image: np.ndarray) -> bytes:
    """A PNG with no metadata and no compression, so that its length tells nothing but its size."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG", compress_level=0)
    return buffer.getvalue()
