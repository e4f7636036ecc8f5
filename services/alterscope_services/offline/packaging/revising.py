"""What the commands share that fit something further to a finished bundle."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from alterscope_services.classifier.domain import describe, ood_score
from alterscope_services.classifier.scoring import run_classifier
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import Manifest
from alterscope_services.core.bundles.writer import inherit_card, write_bundle
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.settings import read_settings
from alterscope_services.offline.packaging.card import GENERATOR_HEADING


@dataclass(frozen=True)
class Observed:
    """What a bundle's classifier makes of some images."""

    outputs: np.ndarray
    logits: np.ndarray
    descriptors: dict[str, np.ndarray]

    def __getitem__(self, rows: np.ndarray) -> Observed:
        descriptors = {name: values[rows] for name, values in self.descriptors.items()}
        return Observed(self.outputs[rows], self.logits[rows], descriptors)

    def inside(self, domain: dict[str, np.ndarray]) -> np.ndarray:
        return ood_score(domain, self.descriptors, self.outputs) <= 1


class Observer:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._engines = bundle, Engines(read_settings())

    def __call__(self, images: Iterable[np.ndarray]) -> Observed:
        outputs, logits, described = [], [], []
        for image in images:
            forward = run_classifier(self._engines, self._bundle, image[None])
            outputs.append(forward.outputs)
            logits.append(forward.logits)
            described.append(describe(forward.planes, forward.texture))
        descriptors = {name: np.concatenate([item[name] for item in described]) for name in described[0]}
        return Observed(np.concatenate(outputs), np.concatenate(logits), descriptors)


def revise(
    bundle: Bundle,
    manifest: Manifest,
    changed: dict[str, bytes],
    section: str,
    output: Path,
    force: bool,
) -> Bundle:
    """A copy with this manifest and these files, whose card gains a section on its classifier."""
    files = {name: bundle.read(name) for name in bundle.manifest.files} | changed

    def card(written: Bundle) -> str:
        classifier, heading, generator = inherit_card(bundle, written).partition(GENERATOR_HEADING)
        return f"{classifier}\n{section}{heading}{generator}"

    return write_bundle(output, manifest, files, card, force)
