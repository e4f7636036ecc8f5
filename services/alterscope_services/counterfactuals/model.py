"""All that a search or an audit may ask of a model: forward passes, and gradients if it has any."""

from typing import Protocol

import numpy as np

from alterscope.v1.common_pb2 import Layout
from alterscope_services.core.bundles.bundle import Bundle


class Model(Protocol):
    """Images are uint8 [H, W, 3], at the model's input size."""

    @property
    def bundle(self) -> Bundle: ...

    def logits(self, images: np.ndarray) -> np.ndarray:
        """[N, classes], for any number of images."""

    def contrast(
        self, image: np.ndarray, baseline: np.ndarray, label: int, rival: int | None
    ) -> np.ndarray | None:
        """What each pixel [H, W] adds to the label's logit over the rival's; None without gradients."""

    def encode(self, image: np.ndarray) -> tuple[np.ndarray, Layout]:
        """The image's z and its layout."""

    def map_latents(self, z: np.ndarray, label: int) -> np.ndarray:
        """Styles in W."""

    def sample_layout(
        self, label: int, seed: int, start: Layout | None = None, noise_level: float = 0
    ) -> Layout:
        """A fresh layout, or `start` without its fine detail, noised and then denoised under the label."""

    def render(self, layout: Layout, styles: np.ndarray) -> np.ndarray:
        """One image for each style."""
