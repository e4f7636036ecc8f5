"""The colours and the sharpness of a bundle's real images, which bound what a counterfactual may try."""

import functools
from dataclasses import dataclass

import numpy as np

from alterscope_services.core.bundles.bundle import Bundle

APPEARANCE = "appearance"


@dataclass(frozen=True)
class Appearance:
    """A row for each image. A histogram and a spectrum show nothing of what the image showed."""

    logits: np.ndarray
    colours: np.ndarray  # of `describe_colours`
    details: np.ndarray  # of `describe_detail`
    # [classes, 2]: where the images without (0) or with (1) a class are degraded ones, the share of the
    # margin between the two that is lost by degrading the others to match.
    lost_detail: np.ndarray


@functools.cache
def read_appearance(bundle: Bundle) -> Appearance | None:
    return Appearance(**bundle.arrays(APPEARANCE)) if bundle.has(APPEARANCE) else None
