"""An image's sharpness and grain: describing them, and giving it another's. Images are uint8 [H, W, 3].

A gain for each ring of the spectrum can neither make noise nor imitate compression, so one image is matched
to another by fitting an ordinary degradation to it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy
from PIL import Image, ImageFilter

from alterscope_services.core.imaging.jpeg import compress

# In cycles per pixel. The first ring holds the image's contrast, and the others are measured against it.
RINGS = np.array([0.015, 0.05, 0.08, 0.12, 0.17, 0.23, 0.3, 0.38, 0.47, 0.75])
FINE_RINGS = len(RINGS) - 2
ROUNDING_POWER = 0.1  # of rounding to 8 bits; less is no detail
FAINT_COLOUR_GRAIN = 4  # a power that any camera's colours have
JPEG_BLOCK = 8
BLOCKINESS_WEIGHT = 6  # brings it to the scale of the rings' logarithms
MOST_GAIN = 3  # in restoring; more would bring up only the rounding
STRUCTURE_SCALE = 0.012  # of the side: what survives this blur is structure
SAME_STRUCTURES = 0.9  # the least correlation of that
GREY = np.array([0.299, 0.587, 0.114], np.float32)


def describe_detail(image: np.ndarray) -> np.ndarray:
    """The log power of each fine ring, and then the grain of the colours and the blockiness."""
    grey = image @ GREY
    power = _ring_power(scipy.fft.dctn(grey, norm="ortho"))
    colour = np.subtract(image[..., 0], image[..., 2], dtype=np.float32)
    colour_grain = np.log1p(np.square(np.diff(colour, 2)).mean() / 6 / FAINT_COLOUR_GRAIN)
    blockiness = (_blockiness(grey) + _blockiness(grey.T)) / 2
    return np.array([*np.log(power[1:] / power[0]), colour_grain, BLOCKINESS_WEIGHT * blockiness], np.float32)


def mismatch(a: np.ndarray, b: np.ndarray) -> float:
    """Between two descriptors."""
    return float(np.sqrt(np.square(a - b).mean()))


def blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    return np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(sigma)))


def keeps_structures(original: np.ndarray, changed: np.ndarray) -> bool:
    """A blur that erases what the image shows, or a grain that buries it, changes more than sharpness."""
    greys = ((blurred(image, STRUCTURE_SCALE * len(image)) @ GREY).ravel() for image in (original, changed))
    a, b = (grey - grey.mean() for grey in greys)
    return bool(a @ b >= SAME_STRUCTURES * np.linalg.norm(a) * np.linalg.norm(b))


def _resampled(image: np.ndarray, factor: float) -> np.ndarray:
    picture = Image.fromarray(image)
    small = picture.resize((max(1, round(picture.width / factor)), max(1, round(picture.height / factor))))
    return np.asarray(small.resize(picture.size))


def _sharpened(image: np.ndarray, amount: float) -> np.ndarray:
    return np.asarray(Image.fromarray(image).filter(ImageFilter.UnsharpMask(1.2, round(100 * amount), 0)))


def _noisy(image: np.ndarray, deviation: float, colours: int) -> np.ndarray:
    return _rounded(image + deviation * _noise(image.shape[:2])[..., :colours])


class Degradation(NamedTuple):
    words: str  # as in "the image, ..."
    apply: Callable[[np.ndarray, float], np.ndarray]
    strength: float

    def __call__(self, image: np.ndarray) -> np.ndarray:
        return self.apply(image, self.strength)

    def __str__(self) -> str:
        return self.words.format(self.strength)


def _family(words: str, apply: Callable[..., np.ndarray], *strengths: float) -> list[Degradation]:
    return [Degradation(words, apply, strength) for strength in strengths]


# Each from its weakest to its strongest.
FAMILIES = (
    _family("blurred by {:g} px", blurred, 0.35, 0.5, 0.7, 1, 1.3, 1.7, 2.3, 3, 4.5),
    _family("shrunk {:g} times and enlarged again", _resampled, 1.25, 1.5, 2, 2.5, 3, 4, 6),
    _family(
        "with a grain of {:g} grey levels", functools.partial(_noisy, colours=1), 1.5, 3, 5, 8, 12, 18, 27
    ),
    _family(
        "with colour noise of {:g} levels", functools.partial(_noisy, colours=3), 1.5, 3, 5, 8, 12, 18, 27
    ),
    _family("after JPEG at quality {:g}", lambda i, q: np.asarray(compress(i, q)), 80, 60, 40, 28, 20, 13, 8),
    _family("sharpened by {:g} times its detail", _sharpened, 0.4, 0.8, 1.4, 2.2, 3.5),
)


class Degrader:
    """Fits degradations to some images. Each is tried once, for any number of aims."""

    def __init__(self, images: Sequence[np.ndarray]) -> None:
        self._own = _describe_all(images)
        self._after = functools.cache(lambda degradation: _describe_all([*map(degradation, images)]))
        self._keeps = functools.cache(lambda degradation: keeps_structures(images[0], degradation(images[0])))

    def fit(self, wanted: np.ndarray, start: np.ndarray | None = None) -> list[tuple[float, Degradation]]:
        """Each family's best that helps, with the share of the mismatch that it leaves; the best first.

        `start` is the mean descriptor of a larger set for which the images stand.
        """
        wanted = wanted if start is None else wanted + self._own - start
        before, fits = mismatch(self._own, wanted) + 1e-6, []
        for family in FAMILIES:
            best: tuple[float, Degradation] | None = None
            for degradation in family:
                left = mismatch(self._after(degradation), wanted) / before
                if best and left > best[0] + 0.02:  # past its best, beyond what rounding explains
                    break
                if not best or left < best[0]:
                    best = left, degradation
            if best and best[0] < 1 and self._keeps(best[1]):
                fits.append(best)
        return sorted(fits, key=lambda fit: fit[0])


def _describe_all(images: Sequence[np.ndarray]) -> np.ndarray:
    return np.mean([describe_detail(image) for image in images], 0)


def restore(image: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The image with the wanted power in each ring. Grain at its edges fills what a gain can't bring back."""
    grey, own = image @ GREY, describe_detail(image)
    spectrum = scipy.fft.dctn(grey, norm="ortho")
    power = _ring_power(spectrum)
    asked = power * np.exp([0, *(wanted - own)[:FINE_RINGS]])
    gain = np.sqrt(asked / power).clip(max=MOST_GAIN)

    def spread(values: np.ndarray) -> np.ndarray:
        return np.interp(_frequencies(grey.shape), (RINGS[:-1] + RINGS[1:]) / 2, values)

    edges = scipy.ndimage.gaussian_gradient_magnitude(grey, 1.5) + 0.1
    grain = scipy.fft.dctn(
        _noise(grey.shape)[..., 0] * edges / np.sqrt(np.square(edges).mean()), norm="ortho"
    )
    filled = spectrum * spread(gain) + grain * spread(np.sqrt((asked - gain**2 * power).clip(min=0)))
    colours = image - grey[..., None]
    if own[FINE_RINGS] > wanted[FINE_RINGS] + np.log(2):  # its colours have twice the wanted grain
        colours = scipy.ndimage.gaussian_filter(colours, (1, 1, 0))
    return _rounded(colours + scipy.fft.idctn(filled, norm="ortho")[..., None])


def _ring_power(spectrum: np.ndarray) -> np.ndarray:
    rings, counts = _rings(spectrum.shape)
    return (np.bincount(rings, np.square(spectrum).ravel(), len(counts)) / counts)[1:-1] + ROUNDING_POWER


def _blockiness(grey: np.ndarray) -> float:
    """How much larger the steps between columns are on JPEG's grid than off it."""
    steps = np.abs(np.diff(grey)).mean(0) + ROUNDING_POWER
    return float(np.log(steps[JPEG_BLOCK - 1 :: JPEG_BLOCK].mean() / steps.mean()))


@functools.lru_cache(maxsize=8)
def _frequencies(shape: tuple[int, ...]) -> np.ndarray:
    return np.hypot(*np.meshgrid(*(np.arange(side) / (2 * side) for side in shape), indexing="ij"))


@functools.lru_cache(maxsize=8)
def _rings(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    rings = np.digitize(_frequencies(shape), RINGS).ravel()
    return rings, np.bincount(rings, minlength=len(RINGS) + 1).clip(min=1)


@functools.lru_cache(maxsize=8)
def _noise(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((*shape, 3), np.float32)


def _rounded(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, 255).astype(np.uint8)
