"""SCIM, SHAP-CAM Interpretable Mapping (Marques Vieira, 2024): where positive SHAP and strong CAM agree.

The original picks colours out of rendered plots. This thresholds the values, and keeps its dilations.
"""

from dataclasses import dataclass

import numpy as np
import scipy

CAM_THRESHOLD = 0.6
SHAP_THRESHOLD = 0.3
SHAP_SAMPLES = 24
REFERENCE_SIZE = 224  # lengths below are in pixels at this size
SMOOTHING = 6


@dataclass(frozen=True)
class Scim:
    values: np.ndarray  # positive SHAP times the CAM
    shap_mask: np.ndarray
    cam_mask: np.ndarray
    mask: np.ndarray


def compose(shap: np.ndarray, cam: np.ndarray, shap_threshold: float, cam_threshold: float) -> Scim:
    shap_mask = _dilate(strong(smooth(shap), shap_threshold), 5)
    cam_mask = _dilate(strong(cam, cam_threshold), 5)
    return Scim(shap.clip(min=0) * cam, shap_mask, cam_mask, _dilate(shap_mask & cam_mask, 7))


def strong(values: np.ndarray, threshold: float) -> np.ndarray:
    """Where a map is positive and reaches this share of its maximum."""
    return (values > 0) & (values >= threshold * values.max())


def smooth(values: np.ndarray) -> np.ndarray:
    """Pool a fine map's evidence over a neighbourhood, so that a threshold gives regions and not specks."""
    return scipy.ndimage.gaussian_filter(values, SMOOTHING * min(values.shape) / REFERENCE_SIZE)


def _dilate(mask: np.ndarray, side: int) -> np.ndarray:
    return scipy.ndimage.maximum_filter(mask, 2 * round(side // 2 * min(mask.shape) / REFERENCE_SIZE) + 1)
