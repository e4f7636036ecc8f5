"""What a bundle keeps of its own audit, so that a call can use it at no cost."""

import functools
from collections.abc import Callable

import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from alterscope_services.audit.cohort import Cohort
from alterscope_services.audit.reliance import LEANS, Reliance, measure_reliance
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.heads import Head
from alterscope_services.core.bundles.manifest import AUDIT
from alterscope_services.core.steps import finish
from alterscope_services.counterfactuals.appearance import APPEARANCE, Appearance

PAIRS = 16


class StoredAudit(BaseModel):
    format_version: int = 1
    images: int
    reliance: dict[str, float]  # empty if the model gave the images one answer
    caution: str  # one line, if the model leans on colour or sharpness


def survey(
    head: Head, score: Callable[[np.ndarray], np.ndarray], images: np.ndarray, logits: np.ndarray
) -> dict[str, bytes]:
    """A bundle's two files, from real images that it has scored. `score` takes uint8 images to logits."""
    cohort = Cohort(head, score, images, logits, np.random.default_rng(0))
    reliance = finish(measure_reliance(cohort, PAIRS))
    shares = (
        {name: round(share.value, 3) for name, share in reliance.shares().items()} if reliance.moves else {}
    )
    audit = StoredAudit(images=len(images), reliance=shares, caution=_caution(reliance))
    appearance = Appearance(logits, cohort.colours, cohort.details, reliance.lost_detail(len(head.classes)))
    arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in vars(appearance).items()}
    return {
        AUDIT: audit.model_dump_json(indent=2).encode(),
        f"{APPEARANCE}.safetensors": safetensors.numpy.save(arrays),
    }


@functools.cache
def read_caution(bundle: Bundle) -> str:
    return (
        StoredAudit.model_validate_json(bundle.read(AUDIT)).caution if AUDIT in bundle.manifest.files else ""
    )


def _caution(reliance: Reliance) -> str:
    shares = reliance.shares() if reliance.moves else {}
    leanings = [
        f"{name} ({share.value:.0%})"
        for name, share in shares.items()
        if name != "structure" and share.value >= LEANS
    ]
    return f"This model leans on {' and '.join(leanings)}, which a map can't show." if leanings else ""
