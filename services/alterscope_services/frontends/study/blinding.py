"""Making real and synthetic pictures alike in all but their content, and checking that they are."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage, stats

from alterscope_services.core.imaging.jpeg import compress

QUALITY = 90  # below most sources', so that our blocks, which both kinds get, drown theirs
HALF_BLOCK = 4  # pixels cut first: compressing a JPEG again on its own grid would deepen that grid
TILT = (2, 3)  # degrees: enough to take JPEG's grid, and a generator's, off the rows of pixels
KEPT = (0.84, 0.88)  # of a side; the rest holds the tilt's empty corners, and any line at an edge
SHIFT = 0.01  # of a side
BAND = 0.04  # of a side: the width of a frame, as against a line
LONGEST_PERIOD = 12  # pixels: JPEG's blocks of 8, after the enlargement
CLEAR_AUC = 0.85  # a reader who knew such a cue would be right about four times in five
CHANCE = 0.002  # for each of the 16 measures, so that about one blind set in forty is taken for unblind
FEWEST_SYNTHETIC = 10  # to test against; with fewer, no cue could beat chance


class Cue(NamedTuple):
    """How well one simple measure tells real pictures from synthetic ones."""

    name: str
    auc: float  # 0.5 is chance, and 1 tells every pair apart
    p: float

    @property
    def gives_away(self) -> bool:
        return self.auc >= CLEAR_AUC and self.p <= CHANCE

    def __str__(self) -> str:
        return f"{self.name} (AUC {self.auc:.2f})"


def disguise(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Compress, tilt, crop and enlarge. The last three are random, so no grid stays in a known place."""
    height, width, _ = image.shape
    compressed = compress(image[HALF_BLOCK:, HALF_BLOCK:], QUALITY)
    tilted = compressed.rotate(rng.choice([-1, 1]) * rng.uniform(*TILT), Image.Resampling.BILINEAR)
    centre = 0.5 + rng.uniform(-SHIFT, SHIFT, size=2)
    reach = rng.uniform(*KEPT) / 2
    box = np.multiply([*(centre - reach), *(centre + reach)], tilted.size * 2)
    return np.asarray(tilted.resize((width, height), Image.Resampling.BICUBIC, tuple(box)))


def bare_png(image: np.ndarray) -> bytes:
    """With no metadata and no compression, so that its length tells nothing but its size."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG", compress_level=0)
    return buffer.getvalue()


def strongest_cue(real: Sequence[np.ndarray], synthetic: Sequence[np.ndarray]) -> Cue:
    """By Mann and Whitney's test of each measure."""
    first, second = ([dict(_measures(image)) for image in images] for images in (real, synthetic))
    cues = []
    for name in first[0]:
        test = stats.mannwhitneyu([m[name] for m in first], [m[name] for m in second], method="exact")
        auc = test.statistic / (len(real) * len(synthetic))
        cues.append(Cue(name, max(auc, 1 - auc), test.pvalue))
    return max(cues, key=lambda cue: cue.auc)


def _measures(image: np.ndarray) -> Iterator[tuple[str, float]]:
    grey = image.mean(2)
    for turns, side in enumerate(["top", "right", "bottom", "left"]):
        rows = np.rot90(grey, turns).mean(1)
        band = max(2, round(BAND * len(rows)))
        yield f"border: a line at the {side}", rows[0] - rows[2:6].mean()
        yield f"border: a band at the {side}", rows[:band].mean() - rows[band : 3 * band].mean()
    yield "block grid", _periodicity(grey) + _periodicity(grey.T)
    detail = ndimage.laplace(grey).std()
    yield "sharpness", detail
    yield "sharpness for its contrast", detail / (grey.std() + 1)
    for channel, name in enumerate(["red", "green", "blue"]):
        yield f"colour: {name}", image[..., channel].mean()
    yield "colour: saturation", np.ptp(image, axis=2).mean()
    yield "colour: contrast", grey.std()


def _periodicity(grey: np.ndarray) -> float:
    """How far one rhythm stands out in the steps from row to row."""
    steps = np.abs(np.diff(grey, axis=0)).mean(1)
    padded = 4 * len(steps)  # so that a period between two bins isn't missed
    spectrum = np.abs(np.fft.rfft(steps - steps.mean(), padded))
    nearby = ndimage.median_filter(
        spectrum, padded // LONGEST_PERIOD, mode="mirror"
    )  # blur lowers both alike
    return (spectrum / (nearby + 1e-9))[padded // LONGEST_PERIOD :].max()
