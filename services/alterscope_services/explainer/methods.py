"""The attribution methods. Each returns a map [H, W] in which more means more evidence for the target.

All of them explain the target's logit: a confident softmax has no gradient left.
"""

import numpy as np

from alterscope.v1 import common_pb2
from alterscope.v1.common_pb2 import Progress
from alterscope_services.core.imaging.arrays import resize_map
from alterscope_services.core.steps import Steps
from alterscope_services.explainer.declaration import Method, Methods
from alterscope_services.explainer.probe import Probe, as_grid

SMOOTHGRAD_NOISE = 0.15  # of the input's range
LIME_KERNEL_WIDTH = 0.25
BATCH = 4


def gradcam(probe: Probe, samples: int, rng: np.random.Generator) -> Steps[np.ndarray]:
    """Grad-CAM (Selvaraju et al., 2017): feature maps weighted by their mean gradient, then ReLU."""
    yield from ()  # too quick for any progress
    weights = as_grid(probe.own_gradient()).mean((1, 2))
    cells = np.einsum("c,chw->hw", weights, as_grid(probe.features))
    return resize_map(cells.clip(min=0), *probe.image.shape[:2])


def cam(probe: Probe, samples: int, rng: np.random.Generator) -> Steps[np.ndarray]:
    """CAM (Zhou et al., 2016): the last feature maps weighted by the class's weights, then ReLU.

    The weights are the gradient summed over cells. Behind a pool and one linear layer these are exactly
    that layer's weights, and any other head has them too.
    """
    return (yield from gradcam(probe, samples, rng)) * as_grid(probe.features)[0].size


def gradients(probe: Probe, samples: int, rng: np.random.Generator) -> Steps[np.ndarray]:
    """Saliency (Simonyan et al., 2014): the largest absolute gradient of each pixel's three colours."""
    yield from ()
    return np.abs(probe.own_gradient()).max(0)


def smoothgrad(probe: Probe, samples: int, rng: np.random.Generator) -> Steps[np.ndarray]:
    """SmoothGrad (Smilkov et al., 2017): the absolute gradient, averaged over noisy copies."""
    deviation, total = SMOOTHGRAD_NOISE * np.ptp(probe.features), np.zeros_like(probe.features)
    for start in range(0, samples, BATCH):
        yield Progress(stage="Averaging gradients", fraction=start / samples)
        noise = rng.standard_normal((min(BATCH, samples - start), *total.shape), np.float32)
        total += np.abs(probe.gradients(probe.features + deviation * noise)).sum(0)
    return total.max(0) / samples


def shap(probe: Probe, samples: int, rng: np.random.Generator) -> Steps[np.ndarray]:
    """Expected gradients (Erion et al., 2021). The map sums to the logit less the background's mean logit.

    The paper draws a baseline and a point on its path at random. Here the baselines take turns, each
    path gets evenly spaced points, and the paths' points interleave: the same mean, with far less noise.
    """
    baselines = probe.background[rng.permutation(len(probe.background))[:samples]]
    offsets = (np.arange(len(baselines)) + rng.random(len(baselines))) / len(baselines)
    differences, total = probe.features - baselines, np.zeros_like(probe.features)
    counts = np.bincount(np.arange(samples) % len(baselines)).tolist()
    points = [
        (path, (step + offset) / count)
        for path, (count, offset) in enumerate(zip(counts, offsets.tolist(), strict=True))
        for step in range(count)
    ]
    for start in range(0, samples, BATCH):
        yield Progress(stage="Sampling SHAP", fraction=start / samples)
        batch = points[start : start + BATCH]
        features = np.stack([baselines[path] + position * differences[path] for path, position in batch])
        for (path, _), gradient in zip(batch, probe.gradients(features), strict=True):
            total += gradient * differences[path] / counts[path]
    cells = as_grid(total).sum(0) / len(baselines)
    return resize_map(cells, *probe.image.shape[:2]) * (cells.size / probe.image[..., 0].size)


def lime(probe: Probe, samples: int, rng: np.random.Generator) -> Steps[np.ndarray]:
    """LIME (Ribeiro et al., 2016): a weighted ridge fit of the logit to which superpixels are left in.

    The paper's masks are independent coin flips. Ours are too, one at a time, but together they form
    an orthogonal design in complementary pairs, which cancels most of the sampling noise.
    """
    segments = superpixels(probe.image)
    masks = _balanced_masks(samples, segments.max() + 1, rng)
    logits, of_values = list[float](), np.stack([segments] * 3, -1)
    for start in range(0, samples, BATCH):
        yield Progress(stage="Hiding superpixels", fraction=start / samples)
        logits.extend(probe.logits(probe.image * masks[start : start + BATCH].take(of_values, 1)))

    distances = 1 - np.sqrt(masks.mean(1))  # the cosine distance from the whole image
    weights = np.exp(-(distances**2) / (2 * LIME_KERNEL_WIDTH**2))
    x = masks - np.average(masks, 0, weights)
    y = np.array(logits) - np.average(logits, 0, weights)
    coefficients = np.linalg.solve((x.T * weights) @ x + np.eye(x.shape[1]), (x.T * weights) @ y)
    return coefficients[segments]


def superpixels(image: np.ndarray) -> np.ndarray:
    from skimage.segmentation import slic

    return slic(image, n_segments=100, compactness=10, sigma=1, start_label=0)


def _balanced_masks(samples: int, segments: int, rng: np.random.Generator) -> np.ndarray:
    """bool [samples, segments]: rows of Hadamard matrices with random signs, each beside its complement."""
    from scipy.linalg import hadamard

    order = 2 ** int(segments).bit_length()
    blocks = [
        rng.permutation(hadamard(order)[:, 1 + rng.permutation(order - 1)[:segments]])
        * rng.choice([-1, 1], segments)
        for _ in range(0, samples, 2 * order)
    ]
    rows = np.concatenate(blocks) > 0
    return np.stack([rows, ~rows], 1).reshape(-1, segments)[:samples]


METHODS: Methods = {
    common_pb2.METHOD_CAM: Method(cam, "CAM", layer="last"),
    common_pb2.METHOD_GRADCAM: Method(gradcam, "Grad-CAM", layer="last", any_layer=True),
    common_pb2.METHOD_GRADIENTS: Method(gradients, "Gradients", one_pass=True, fine=True),
    common_pb2.METHOD_SMOOTHGRAD: Method(smoothgrad, "SmoothGrad", samples=25, fine=True),
    common_pb2.METHOD_SHAP: Method(shap, "SHAP", any_layer=True, samples=200, signed=True, fine=True),
    common_pb2.METHOD_LIME: Method(lime, "LIME", samples=512, needs_gradients=False, signed=True),
}
