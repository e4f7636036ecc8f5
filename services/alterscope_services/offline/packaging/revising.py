"""What the commands share that fit something further to a finished bundle."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from alterscope_services.classifier.domain import describe
from alterscope_services.classifier.scoring import run_classifier
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import ROC, Manifest
from alterscope_services.core.bundles.writer import write_bundle
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.settings import read_settings
from alterscope_services.offline.packaging.card import GENERATOR_HEADING


@dataclass(frozen=True)
class Observed:
    """What a bundle's classifier makes of some images."""

    logits: np.ndarray
    descriptors: dict[str, np.ndarray]


class Observer:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._engines = bundle, Engines(read_settings())

    def __call__(self, images: Iterable[np.ndarray]) -> Observed:
        logits, described = [], []
        for image in images:
            forward = run_classifier(self._engines, self._bundle, image[None])
            logits.append(forward.logits)
            described.append(describe(forward.planes, forward.texture))
        descriptors = {name: np.concatenate([item[name] for item in described]) for name in described[0]}
        return Observed(np.concatenate(logits), descriptors)


def revise(
    bundle: Bundle,
    manifest: Manifest,
    domain: dict[str, np.ndarray] | None,
    section: str,
    output: Path,
    force: bool,
) -> Bundle:
    """A copy of the bundle with this manifest and domain, whose card gains a section on its classifier."""
    files = {name: bundle.read(name) for name in bundle.manifest.files}
    if domain:
        files["domain.safetensors"] = safetensors.numpy.save(domain)

    def card(written: Bundle) -> str:
        if (bundle.folder / ROC).is_file():
            shutil.copy(bundle.folder / ROC, written.folder)
        classifier, heading, generator = bundle.card.partition(GENERATOR_HEADING)
        return f"{classifier}\n{section}{heading}{generator}"

    return write_bundle(output, manifest, files, card, force)
