"""How often a decision turns under changes that shouldn't matter, at the strengths that a clinic sees."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from alterscope.v1.common_pb2 import Progress
from alterscope_services.audit.cohort import Cohort
from alterscope_services.audit.reliance import Swap
from alterscope_services.core.estimates import Estimate, proportion
from alterscope_services.core.imaging.detail import blurred
from alterscope_services.core.imaging.jpeg import compress
from alterscope_services.core.steps import Steps

EXPOSURE = 0.15  # a fifth of a stop, either way
STAIN = 0.15  # of each colour's optical density, as between two batches of dye
DEFOCUS = 0.8 / 224  # of the side
JPEG_QUALITY = 70
ZOOM = 1.1
SHIFT = 0.04  # of the side
VALUE_MOVES = 0.25  # a regression has turned if it moves by this share of the cohort's deviation
THUMBNAIL = 12  # cells along a side, for telling whether the subject has an upright
ASYMMETRY = 2.5  # the mean picture differs from its mirror image by this many times what chance gives

type Change = Callable[[np.ndarray, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Trial:
    turned: np.ndarray  # for each image that was tried
    examples: list[Swap]

    @property
    def rate(self) -> Estimate:
        return proportion(self.turned)


def measure_robustness(cohort: Cohort, chosen: np.ndarray) -> Steps[dict[str, Trial]]:
    changes, trials = _changes(cohort), {}
    for index, (name, change) in enumerate(changes.items()):
        yield Progress(stage="Trying changes that shouldn't matter", fraction=index / len(changes))
        changed = np.stack([change(image, cohort.rng) for image in cohort.images[chosen]])
        before, after = cohort.logits[chosen], cohort.score(changed)
        turned = _has_turned(cohort, before, after)
        examples = [
            Swap(cohort.images[chosen[i]], changed[i].copy(), (before[i], after[i]), name)
            for i in np.flatnonzero(turned)[:1]
        ]
        trials[name] = Trial(turned, examples)
    return trials


def _changes(cohort: Cohort) -> dict[str, Change]:
    changes: dict[str, Change] = {"exposure": _expose}
    if np.ptp(cohort.images[:, ::8, ::8], axis=3).any():  # a grey image has no stain
        changes["stain or white balance"] = _restain
    changes |= {
        "focus": lambda image, _: blurred(image, DEFOCUS * max(image.shape)),
        "JPEG": lambda image, _: np.asarray(compress(image, JPEG_QUALITY)),
        "zoom": _zoom,
        "shift": _shift,
    }
    if _is_symmetric(cohort.images, lambda cells: cells[..., ::-1]):
        changes["mirror"] = lambda image, _: image[:, ::-1]
    if cohort.images.shape[1] == cohort.images.shape[2] and _is_symmetric(
        cohort.images, lambda cells: np.rot90(cells, axes=(1, 2))
    ):
        changes["quarter turn"] = lambda image, _: np.rot90(image)
    return changes


def _is_symmetric(images: np.ndarray, turn: Callable[[np.ndarray], np.ndarray]) -> bool:
    """Whether turned images could pass for the cohort's own: a heart lies left, but tissue has no upright."""
    size = (THUMBNAIL, THUMBNAIL)
    cells = np.array(
        [Image.fromarray(image).convert("F").resize(size, Image.Resampling.BOX) for image in images]
    )
    differences = cells - turn(cells)
    by_chance = differences.var(0) / len(images) + 1e-6
    return bool(np.quantile(np.square(differences.mean(0)) / by_chance, 0.75) < ASYMMETRY**2)


def _has_turned(cohort: Cohort, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    head = cohort.head
    if not head.gives_probabilities:
        return (np.abs(after - before) > VALUE_MOVES * cohort.logits.std(0)).any(1)
    return np.array(
        [head.predict(a).labels != head.predict(b).labels for a, b in zip(before, after, strict=True)]
    )


def _expose(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (image * (1 + EXPOSURE * rng.choice([-1, 1]))).clip(0, 255).round().astype(np.uint8)


def _restain(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (255 * (image / np.float32(255)) ** (1 + rng.uniform(-STAIN, STAIN, 3))).round().astype(np.uint8)


def _zoom(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    picture = Image.fromarray(image)
    x, y = (side * (1 - 1 / ZOOM) / 2 for side in picture.size)
    return np.asarray(picture.resize(picture.size, box=(x, y, picture.width - x, picture.height - y)))


def _shift(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Along a diagonal; a reflection fills the gap."""
    height, width, _ = image.shape
    step = round(SHIFT * min(height, width))
    top, left = rng.choice([0, 2 * step], 2)
    return np.pad(image, ((step, step), (step, step), (0, 0)), "reflect")[
        top : top + height, left : left + width
    ]
