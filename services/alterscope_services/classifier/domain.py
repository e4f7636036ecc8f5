"""How unlike a model's training images an image is, in texture or in colour.

Texture is an inner layer's output, averaged over the image. A classifier learns to ignore colour, so
texture alone would let grass or fur pass for tissue; colour alone would pass anything pink.
"""

import numpy as np


def describe(planes: np.ndarray, texture: np.ndarray) -> dict[str, np.ndarray]:
    """Both descriptors [N, D] of images [N, 3, H, W] in 0..1."""
    pixels = planes[:, :, ::4, ::4].reshape(len(planes), 3, -1)
    chroma = pixels[:, ::2] - pixels[:, 1:2]  # red and blue, less green
    saturation = np.linalg.norm(chroma, axis=1).mean(1) + 0.01
    hue = chroma.mean(2) / saturation[:, None]
    brightness, contrast = pixels.mean((1, 2)) + 0.02, pixels.std(2).mean(1) + 0.005
    return {"texture": texture, "colour": np.column_stack([hue, *np.log([saturation, brightness, contrast])])}


def ood_score(domain: dict[str, np.ndarray], descriptors: dict[str, np.ndarray]) -> np.ndarray:
    """The out-of-distribution score: the larger Mahalanobis distance, where 1 is the domain's edge."""
    whitened = (
        np.einsum("nc,cd->nd", values - domain[f"{name}.mean"], domain[f"{name}.whitening"])
        for name, values in descriptors.items()
    )
    return np.max([np.linalg.norm(values, axis=1) for values in whitened], 0)
