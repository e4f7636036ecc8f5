"""An image's colours, apart from where they lie. Images are uint8 [H, W, 3]."""

import numpy as np

LEVELS = np.linspace(0.01, 0.99, 33)  # the quantiles of each colour
ODD = 0.04  # the share of pixels, furthest from the rest, that is left out: a mark is no image's colour
SAMPLED_SIDE = 96  # about this many pixels along a side give a histogram
LEAST_VARIANCE = 4  # keeps a grey image's missing colour from being divided by zero


def describe_colours(image: np.ndarray) -> np.ndarray:
    """[3, 36]: each colour's quantiles, and its covariance with the three. These can be averaged."""
    pixels = _usual_pixels(image)
    return np.concatenate([_quantiles(pixels), np.cov(pixels.T)], 1, dtype=np.float32)


def recolour(image: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The image with the described colours: first their covariance, and then each one's histogram.

    Histograms alone would leave out saturation and hue. The first step is Pitié and Kokaram's (2007).
    """
    quantiles, covariance = np.split(wanted, [len(LEVELS)], 1)
    ridge = LEAST_VARIANCE * np.eye(3)
    pixels = _usual_pixels(image)
    root = _root(np.cov(pixels.T) + ridge)
    inverse = np.linalg.inv(root)
    mixing = (inverse @ _root(root @ (covariance + ridge) @ root) @ inverse).astype(np.float32)
    channels = zip(np.moveaxis(image @ mixing, 2, 0), _quantiles(pixels @ mixing), quantiles, strict=True)
    return np.stack([_match(*channel) for channel in channels], 2).round().clip(0, 255).astype(np.uint8)


def _match(values: np.ndarray, own: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A flat background spans several quantiles, and takes their mean. Outliers keep their distance."""
    knots, spans = np.unique(own, return_inverse=True)
    heights = np.bincount(spans, wanted) / np.bincount(spans)
    return np.interp(values, knots, heights) + values - values.clip(knots[0], knots[-1])


def _usual_pixels(image: np.ndarray) -> np.ndarray:
    step = max(1, min(image.shape[:2]) // SAMPLED_SIDE)
    pixels = image[::step, ::step].reshape(-1, 3).astype(np.float32)
    centred = pixels - pixels.mean(0)
    distances = (centred @ np.linalg.inv(np.cov(pixels.T) + LEAST_VARIANCE * np.eye(3)) * centred).sum(1)
    return pixels[distances <= np.quantile(distances, 1 - ODD)]


def _quantiles(pixels: np.ndarray) -> np.ndarray:
    return np.sort(pixels.T)[:, (LEVELS * len(pixels)).astype(int)]


def _root(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(values.clip(min=0)) @ vectors.T
