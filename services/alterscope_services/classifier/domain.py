"""How unlike a model's training images an image is, in texture or in colour.

Texture is an inner layer's output, averaged over the image. A classifier learns to ignore colour, so
texture alone would let grass or fur pass for tissue; colour alone would pass anything pink.

A domain is a Gaussian over each descriptor. `alterscope calibrate` adds a centre for each further site, and
`alterscope train refusal` a small network that knows the textures of what is near the domain but not in it.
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


def ood_score(
    domain: dict[str, np.ndarray], descriptors: dict[str, np.ndarray], outputs: np.ndarray
) -> np.ndarray:
    """The out-of-distribution score, where 1 is the domain's edge: the largest that any check gives."""
    scores = [distance(domain, name, values) for name, values in descriptors.items()]
    if "refusal.hidden" in domain:
        scores.append(1 + np.tanh(refusal_log_odds(domain, descriptors["texture"], outputs) / 2))
    return np.max(scores, 0)


def distance(domain: dict[str, np.ndarray], name: str, values: np.ndarray) -> np.ndarray:
    """One descriptor's Mahalanobis distance from the nearest centre, in units of that centre's reach."""
    centres = np.vstack([domain[f"{name}.mean"], *domain.get(f"{name}.sites", ())])
    reaches = np.array([1, *domain.get(f"{name}.reaches", ())])
    whitened = np.einsum("nkc,cd->nkd", values[:, None] - centres, domain[f"{name}.whitening"])
    return (np.linalg.norm(whitened, axis=2) / reaches).min(1)


def refusal_log_odds(domain: dict[str, np.ndarray], texture: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Positive for an image like those that it was taught to refuse. Each answer has its threshold."""
    features = refusal_features(texture, outputs, domain["refusal.unit"])
    hidden = (features @ domain["refusal.hidden"] + domain["refusal.hidden_bias"]).clip(min=0)
    return hidden @ domain["refusal.output"] - domain["refusal.thresholds"][outputs.argmax(1)]


def refusal_features(texture: np.ndarray, outputs: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """The texture, and the outputs before any calibration."""
    return np.column_stack([compress_texture(texture, unit), outputs, outputs.max(1)])


def compress_texture(texture: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """On a logarithmic scale beyond `unit`."""
    return np.arcsinh(texture / unit)
