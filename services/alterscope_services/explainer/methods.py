"""The attribution methods. Each returns a map [H, W] in which more means more evidence for the target.

All of them explain the target's logit: a confident softmax has no gradient left.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from alterscope.errors import AlterscopeError, Reason
from alterscope.v1 import common_pb2
from alterscope.v1.common_pb2 import Progress
from alterscope_services.core.steps import Steps
from alterscope_services.explainer.declaration import Method, Methods
from alterscope_services.explainer.probe import Probe

SMOOTHGRAD_NOISE = 0.15  # of the input's range
LIME_KERNEL_WIDTH = 0.25
ALPHA_EPSILON = 1e-6  # keeps Grad-CAM++ from dividing by zero; pytorch-grad-cam's value
CANCELLED = 0.003  # of the sizes of a sum's terms; no more than a norm's epsilon leaves
BATCH = 4


def gradcam(probe: Probe, samples: int, rng: np.random.Generator) -> Steps[np.ndarray]:
    """Grad-CAM (Selvaraju et al., 2017): feature maps weighted by their mean gradient, then ReLU."""
    return _class_activations(probe, lambda gradient, _: gradient.mean((1, 2), keepdims=True))


def gradcam_plus_plus(probe: Probe, samples: int, rng: np.random.Generator) -> Steps[np.ndarray]:
    """Grad-CAM++ (Chattopadhay et al., 2018): positive gradients are weighted by equation 19, and summed."""

    def weigh(gradient: np.ndarray, features: np.ndarray) -> np.ndarray:
        squared, positive = gradient**2, gradient.clip(min=0)
        totals = features.sum((1, 2), keepdims=True)
        alphas = squared / (2 * squared + totals * squared * positive + ALPHA_EPSILON)
        return (alphas * positive).sum((1, 2), keepdims=True)

    return _class_activations(probe, weigh)


def hirescam(probe: Probe, samples: int, rng: np.random.Generator) -> Steps[np.ndarray]:
    """HiResCAM (Draelos and Carin, 2020): each feature times its own gradient, then ReLU."""

    def weigh(gradient: np.ndarray, features: np.ndarray) -> np.ndarray:
        products = gradient * features
        if np.abs(products.sum(0)).max() < CANCELLED * np.abs(products).sum(0).max():
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT,
                f"HiResCAM is zero at layer {probe.layer!r}, because a norm follows it, which ignores "
                "each token's length; pass that norm as the layer",
            )
        return gradient

    return _class_activations(probe, weigh)


def layercam(probe: Probe, samples: int, rng: np.random.Generator) -> Steps[np.ndarray]:
    """LayerCAM (Jiang et al., 2021): each feature times its own gradient if that is positive, then ReLU."""
    return _class_activations(probe, lambda gradient, _: gradient.clip(min=0))


def _class_activations(
    probe: Probe, weigh: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> Steps[np.ndarray]:
    """`weigh` takes the gradient and the features, both [C, h, w], to the features' weights."""
    yield from ()  # too quick for any progress
    gradient = probe.as_grid(probe.own_gradient())
    features = probe.as_grid(probe.features)
    return probe.as_map((weigh(gradient, features) * features).sum(0).clip(min=0))


def cam(probe: Probe, samples: int, rng: np.random.Generator) -> Steps[np.ndarray]:
    """CAM (Zhou et al., 2016): the last feature maps weighted by the class's weights, then ReLU.

    The weights are the gradient summed over cells. Behind a pool and one linear layer these are exactly
    that layer's weights, and any other head has them too.
    """
    return (yield from gradcam(probe, samples, rng)) * probe.as_grid(probe.features)[0].size


def gradients(probe: Probe, samples: int, rng: np.random.Generator) -> Steps[np.ndarray]:
    """Saliency (Simonyan et al., 2014): the largest absolute gradient of each pixel's colours."""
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
    background = probe.background()
    baselines = background[rng.permutation(len(background))[:samples]]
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
    cells = probe.as_grid(total).sum(0) / len(baselines)
    return probe.as_map(cells) * (cells.size / probe.image[..., 0].size)


def integrated_gradients(probe: Probe, samples: int, rng: np.random.Generator) -> Steps[np.ndarray]:
    """Integrated gradients (Sundararajan et al., 2017). The map sums to the logit less the baseline's.

    As in Captum, the baseline is zero in the normalised input, and the points are Gauss-Legendre's.
    """
    from scipy.special import roots_legendre

    points, weights = (values.astype(np.float32) for values in roots_legendre(samples))
    total = np.zeros_like(probe.features)
    for start in range(0, samples, BATCH):
        yield Progress(stage="Integrating gradients", fraction=start / samples)
        positions = (points[start : start + BATCH, None, None, None] + 1) / 2
        gradient = probe.gradients(positions * probe.features)
        total += np.einsum("n,nchw->chw", weights[start : start + BATCH] / 2, gradient)
    return (total * probe.features).sum(0)


def occlusion(probe: Probe, samples: int, rng: np.random.Generator) -> Steps[np.ndarray]:
    """Occlusion (Zeiler and Fergus, 2014): the logit's mean drop over the windows that hide a pixel.

    About `samples` windows lie in a square grid, half over each other. As in Captum, they hold zero in the
    normalised input, here to the nearest colour.
    """
    how = probe.bundle.classifier.preprocessing
    mean = how.mean[:1] if how.channels == 1 else how.mean[:: -1 if how.bgr else 1]
    fill = (255 * np.array(mean)).round().clip(0, 255)
    rows, columns = (_windows(length, math.isqrt(samples)) for length in probe.image.shape[:2])
    windows, (whole,) = list(itertools.product(rows, columns)), probe.logits(probe.image[None])
    drops, counts = np.zeros((2, *probe.image.shape[:2]))
    for start in range(0, len(windows), BATCH):
        yield Progress(stage="Hiding windows", fraction=start / len(windows))
        batch = windows[start : start + BATCH]
        images = probe.image[None].repeat(len(batch), 0)
        for image, window in zip(images, batch, strict=True):
            image[window] = fill
        for window, logit in zip(batch, probe.logits(images), strict=True):
            drops[window] += whole - logit
            counts[window] += 1
    return drops / counts


def _windows(length: int, count: int) -> list[slice]:
    stride = math.ceil(length / (count + 1))
    return [slice(start, start + 2 * stride) for start in range(0, max(1, length - stride), stride)]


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
    common_pb2.METHOD_SHAP: Method(
        shap, "SHAP", any_layer=True, samples=200, signed=True, fine=True, needs_background=True
    ),
    common_pb2.METHOD_LIME: Method(lime, "LIME", samples=512, needs_gradients=False, signed=True),
    common_pb2.METHOD_INTEGRATED_GRADIENTS: Method(
        integrated_gradients, "Integrated gradients", samples=50, signed=True, fine=True
    ),
    common_pb2.METHOD_OCCLUSION: Method(
        occlusion, "Occlusion", samples=169, needs_gradients=False, signed=True
    ),
    common_pb2.METHOD_GRADCAM_PLUS_PLUS: Method(
        gradcam_plus_plus, "Grad-CAM++", layer="last", any_layer=True, after_norm=True
    ),
    common_pb2.METHOD_HIRESCAM: Method(hirescam, "HiResCAM", layer="last", any_layer=True, after_norm=True),
    common_pb2.METHOD_LAYERCAM: Method(layercam, "LayerCAM", layer="last", any_layer=True, after_norm=True),
}
