"""Comparing the attribution methods on one classifier, through the SDK."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage, stats

import alterscope
from alterscope.client import METHODS, OnProgress
from alterscope_services.classifier.network import randomised_weights
from alterscope_services.classifier.scoring import require_gradients
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.writer import write_bundle
from alterscope_services.core.imaging.arrays import resize_map
from alterscope_services.offline.datasets.dataset import Example
from alterscope_services.offline.evaluation.sections import Column, Section
from alterscope_services.orchestrator.backends import Model
from alterscope_services.orchestrator.embedded import embedded_model
from alterscope_services.orchestrator.scim import smooth

STEPS = 10


def evaluate_attributions(bundle: Bundle, examples: Sequence[Example], progress: OnProgress) -> Section:
    section = Section(
        "Attribution",
        "Deletion and insertion are the predicted class's mean log-odds as pixels are blurred, or restored, "
        "in the order of the smoothed map: low deletion and high insertion are good. Correlations are "
        "Spearman's. A sound map agrees with itself across seeds, and not with that of a network with "
        "random weights.",
        "The maps of the first images.",
        synthetic=False,
    )
    require_gradients(bundle)
    model, rng = embedded_model(bundle), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        scrambled = _randomised(bundle, Path(scratch) / f"{bundle.name}-randomised")
        with alterscope.local([bundle.folder, scrambled.folder]) as client:
            for index, example in enumerate(examples):
                progress("Attribution", index / len(examples))
                image = example.pixels(bundle.classifier.preprocessing)
                for method in METHODS:
                    _measure(section.columns[method], client, model, scrambled.name, image, method)
                _fade(
                    section.columns["random map"],
                    model,
                    image,
                    resize_map(rng.random((7, 7)), *image.shape[1::-1]),
                )
    return section


def _measure(
    column: Column, client: alterscope.Client, model: Model, scrambled: str, image: np.ndarray, method: str
) -> None:
    def explain(name: str, seed: int, target: str | None = None) -> alterscope.Explanation:
        return client.explain(image, name, method=method, target=target, seed=seed, allow_out_of_domain=True)

    first, start = explain(model.bundle.name, 0), time.perf_counter()
    second = explain(model.bundle.name, 1)
    column.add("seconds", time.perf_counter() - start)
    _fade(column, model, image, first.values)
    column.add("share in the mask", first.mask.mean())
    if (union := (first.mask | second.mask).sum()) > 0:
        column.add("mask IoU across seeds", (first.mask & second.mask).sum() / union)
    column.add("correlation across seeds", _correlation(first.values, second.values))
    column.add(
        "correlation under random weights",
        _correlation(first.values, explain(scrambled, 0, first.target).values),
    )
    column.show(first.overlay)


def _fade(column: Column, model: Model, image: np.ndarray, values: np.ndarray) -> None:
    blurred = ndimage.gaussian_filter(image, (len(image) / 16, len(image) / 16, 0))
    rank = (-smooth(values)).argsort(axis=None, kind="stable").argsort().reshape(values.shape)[:, :, None]
    label, cuts = int(model.decide(image[None])[0]), (np.arange(STEPS) + 0.5) * rank.size / STEPS
    for name, (first, rest) in {"deletion": (blurred, image), "insertion": (image, blurred)}.items():
        column.add(
            name,
            model.bundle.head.margin(
                model.logits(np.stack([np.where(rank < cut, first, rest) for cut in cuts])), label
            ).mean(),
        )


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float(stats.spearmanr(a.ravel(), b.ravel()).statistic) if np.ptp(a) and np.ptp(b) else 0.0


def _randomised(bundle: Bundle, folder: Path) -> Bundle:
    """The same architecture with fresh weights, for the sanity check of Adebayo et al. (2018)."""
    files = {name: bundle.read(name) for name in bundle.manifest.files}
    files["classifier.safetensors"] = randomised_weights(bundle)
    return write_bundle(folder, bundle.manifest, files, lambda _: "", force=False)
