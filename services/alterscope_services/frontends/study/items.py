"""Making each stage's pages from a model and its real images. The classes take turns."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from alterscope import AlterscopeError, Client, Counterfactual, Explanation, Model, Reason
from alterscope_services.core.imaging.decode import decode
from alterscope_services.core.imaging.fit import shrink
from alterscope_services.frontends.colour_key import colour_key
from alterscope_services.frontends.study import design as plan
from alterscope_services.frontends.study.blinding import FEWEST_SYNTHETIC, bare_png, disguise, strongest_cue
from alterscope_services.frontends.study.design import SCALE, SIDES, UNSURE, asked
from alterscope_services.frontends.study.sources import Sources, call
from alterscope_services.frontends.study.store import METHOD_JOINER, Item

type Page = tuple[Item, list[bytes]]
COMMENT: tuple[str, list[str]] = ("Comment", [])
FRAMES = 6
EXAMPLES = 2  # counterfactuals beside the usefulness questions
DRAWS = 3  # of the synthetic set: chance seldom gives away all, and a true cue does
SAME_MAP = 4  # levels of 255 by which two pictures may differ, and look the same
LARGEST_SIDE = 1024


class Builder:
    def __init__(self, client: Client, model: Model, folder: Path, seed: int) -> None:
        self._client = client
        self._model = model
        self._rng = np.random.default_rng(seed)
        self._sources = [Sources(client, model.name, folder, self._rng)]
        self._edits: list[Counterfactual] = []

    @property
    def skipped(self) -> int:
        return sum(sources.skipped for sources in self._sources)

    def pages(
        self, design: plan.Design, planted: Model | None, planted_images: Path | None
    ) -> Iterator[Page]:
        if planted:
            _check_comparable(self._model, planted)
        if design.turing:
            yield from self._turing(design.turing)
        if design.features:
            yield from self._features(design.features)
        if design.reconstruction:
            yield from self._reconstruction(design.reconstruction)
        if design.usefulness:
            yield self._usefulness(design.usefulness)
        if design.attribution:
            yield from self._attribution(design.attribution)
        if planted:
            yield from self._planted(design.planted, planted, planted_images)

    def _planted(self, stage: plan.Planted, planted: Model, folder: Path | None) -> Iterator[Page]:
        """Both models' explanations of an image that they agree on, so that no error tells them apart."""
        if folder:
            self._sources.append(Sources(self._client, self._model.name, folder, self._rng))
        sources = self._sources[-1]
        method = next(m for m in self._model.methods if m in planted.methods).name
        key = colour_key(method)
        questions = [(stage.question, [*SIDES, UNSURE]), *stage.further, COMMENT]
        sides = self._rng.permutation(stage.count) % len(SIDES)
        for side, wanted in zip(sides, self._labels(stage.count), strict=True):
            path, label = sources.take(wanted, *self._model.classes)
            while call(self._client, planted.name, path) != label:
                sources.skipped += 1
                path, label = sources.take(wanted, *self._model.classes)
            models = [self._model]
            models.insert(side, planted)
            shown: dict[str, np.ndarray] = {}
            for title, model in zip(SIDES, models, strict=True):
                shown |= self._explained(path, model, method, title.replace("model", "Model"))
            item = Item("planted", "", questions, list(shown), 0, SIDES[side], key=key.words, columns=3)
            yield self._page(path, item, *shown.values(), key.picture)

    def _turing(self, stage: plan.Turing) -> Iterator[Page]:
        name, half = self._model.name, stage.count // 2
        paths = [self._take(label) for label in self._labels(half)]
        real = [disguise(self._client.reconstruct(path, name).original, self._rng) for path in paths]
        for _ in range(DRAWS):
            draws = [
                (k, int(self._rng.integers(1, 2**31))) for k in self._labels(max(half, FEWEST_SYNTHETIC))
            ]
            samples = (self._client.generate(name, label=label, seed=seed) for label, seed in draws)
            synthetic = [disguise(sample.image, self._rng) for sample in samples]
            if not (cue := strongest_cue(real, synthetic)).gives_away:
                break
        else:
            raise AlterscopeError(
                Reason.BAD_DATA,
                f"the study wouldn't be blind: one simple cue tells real from synthetic, {cue}. Use images "
                "like those that the generator learnt from, or leave [turing] out of the --config",
            )
        item = Item(
            "turing", "", [(stage.question, [plan.REAL, plan.SYNTHETIC, UNSURE]), *stage.further], [""], 1
        )
        for path, image, (label, seed), drawn in zip(paths, real, draws, synthetic, strict=False):
            yield self._page(path, replace(item, truth=plan.REAL), image)
            yield replace(item, truth=plan.SYNTHETIC, source=f"{label}, seed {seed}"), [bare_png(drawn)]

    def _features(self, stage: plan.Features) -> Iterator[Page]:
        questions = [*((feature, [plan.PRESENT, plan.ABSENT]) for feature in stage.weights), *stage.further]
        captions = ["Synthetic image", "Original", *["Synthetic"] * (FRAMES - 1)]
        for label in self._labels(stage.count):
            path, result = self._redraw(label)
            item = Item("features", stage.question, questions, captions, 1, result.target)
            yield self._page(path, item, result.image, *(frame.image for frame in result.trajectory))

    def _reconstruction(self, stage: plan.Reconstruction) -> Iterator[Page]:
        questions = [asked(stage.pattern, plan.PATTERNS), asked(stage.realism, SCALE), *stage.further]
        item = Item("reconstruction", "", questions, ["Original", "Synthetic reconstruction"], 2)
        for path in map(self._take, self._labels(stage.count)):
            rebuilt = self._client.reconstruct(path, self._model.name)
            yield self._page(path, item, rebuilt.original, rebuilt.image)

    def _usefulness(self, stage: plan.Usefulness) -> Page:
        """It shows the classes, so it comes after the features, whose pictures it uses again."""
        for label in self._labels(EXAMPLES)[len(self._edits) :]:
            self._redraw(label)
        captions, images = [], []
        for edit in self._edits[:EXAMPLES]:
            captions.append(f"Original: the model says {edit.original_prediction.label}")
            captions.append(f"Synthetic counterfactual: it says {edit.target}")
            images += [edit.original, edit.image]
        return Item("usefulness", "", [*stage.further, COMMENT], captions, columns=2), list(
            map(bare_png, images)
        )

    def _attribution(self, stage: plan.Attribution) -> Iterator[Page]:
        questions = [asked(stage.question, SCALE), *stage.further, COMMENT]
        for path in map(self._take, self._labels(stage.count)):
            distinct: list[tuple[list[str], np.ndarray]] = []
            for method in dict.fromkeys(stage.methods):
                found = self._client.explain(path, self._model.name, method=method)
                plain, mapped = _as_seen(path, found)
                twin = next((names for names, other in distinct if _look_alike(mapped, other)), None)
                if twin:
                    twin.append(method)
                else:
                    distinct.append(([method], mapped))
            captions = ["The image", f"The model's evidence for {found.target}"]
            for methods, mapped in distinct:
                key = colour_key(methods[0])
                item = Item(
                    "attribution", "", questions, captions, 2, METHOD_JOINER.join(methods), key=key.words
                )
                yield self._page(path, item, plain, mapped, key.picture)

    def _explained(self, path: Path, model: Model, method: str, title: str) -> dict[str, np.ndarray]:
        """One model's row of pictures, by caption. No probability is shown, since it would mark the model."""
        edit = self._client.counterfactual(path, model.name, frames=2, alternatives=0)
        outcome = (
            f"synthetic, turned to {edit.target} by {edit.cause}"
            if edit.found
            else "synthetic, and no counterfactual"
        )
        _, mapped = _as_seen(path, self._client.explain(path, model.name, method=method))
        return {
            f"{title} says {edit.original_prediction.label}": edit.original,
            f"{title}: {outcome}": edit.image,
            f"{title}: its evidence": mapped,
        }

    def _redraw(self, label: str) -> tuple[Path, Counterfactual]:
        """An image of the class, and a counterfactual whose structure the generator drew."""
        while True:
            path = self._take(label)
            result = self._client.counterfactual(
                path, self._model.name, cause="structure", frames=FRAMES, alternatives=0
            )
            if result.found:
                self._edits.append(result)
                return path, result
            self._sources[0].skipped += 1

    def _labels(self, count: int) -> list[str]:
        return list(itertools.islice(itertools.cycle(self._model.classes), count))

    def _take(self, label: str) -> Path:
        return self._sources[0].take(label)[0]

    def _page(self, path: Path, item: Item, *images: np.ndarray) -> Page:
        return replace(item, source=self._sources[-1].name(path)), [bare_png(image) for image in images]


def _check_comparable(honest: Model, planted: Model) -> None:
    if planted.hash == honest.hash or set(planted.classes) != set(honest.classes):
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"--planted must be another model with the classes {', '.join(honest.classes)}",
        )
    if planted.generates != honest.generates:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            "only one of the two models has a generator, and that alone would tell them apart",
        )
    for model in (honest, planted):
        if not model.counterfactuals:
            raise AlterscopeError(
                Reason.UNSUPPORTED_BY_MODEL,
                f"{model.name} can't give counterfactuals, as it knows no real images; "
                "`alterscope upgrade BUNDLE IMAGES` adds what they need",
            )


def _as_seen(path: Path, found: Explanation) -> list[np.ndarray]:
    """What the model saw, plain and with its map."""
    source = decode(path.read_bytes())
    x, y, width, height = found.region or (0, 0, *source.size)

    def cut(picture: Image.Image) -> np.ndarray:
        left, top, right, bottom = np.array([x, y, x + width, y + height]) * picture.width / source.width
        return np.asarray(shrink(picture.crop((left, top, right, bottom)), LARGEST_SIDE))

    return [cut(source), cut(Image.fromarray(found.overlay))]


def _look_alike(first: np.ndarray, second: np.ndarray) -> bool:
    return np.abs(first.astype(int) - second).max() <= SAME_MAP
