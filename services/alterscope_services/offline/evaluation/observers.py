"""Pretrained networks that look at pictures apart from the classifier. No search or loss uses them."""

from collections.abc import Iterable, Sequence
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.nn import functional as F

from alterscope_services.classifier.network import Normalise
from alterscope_services.core.bundles.manifest import Preprocessing
from alterscope_services.core.imaging.arrays import to_planes
from alterscope_services.core.imaging.fit import fit
from alterscope_services.offline.importing.torch_files import read_torch_file

_NORMALISE = Normalise(Preprocessing())


def _prepare(image: np.ndarray, size: int) -> Tensor:
    pixels = fit(Image.fromarray(image), Preprocessing(size=size, interpolation="bicubic")).pixels
    return _NORMALISE(torch.from_numpy(to_planes(pixels[None])))


class Judge:
    """A logistic regression on DINOv2's class token beside its mean patch token, at 168 px."""

    def __init__(self, images: Iterable[np.ndarray], labels: Sequence[int]) -> None:
        from transformers import AutoModel
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        self._network = AutoModel.from_pretrained("facebook/dinov2-small").eval()
        self._head = make_pipeline(
            StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=2000)
        )
        self.features = np.array([self.describe(image) for image in images])  # of the images it learnt from
        self._head.fit(self.features, labels)

    @torch.no_grad()
    def describe(self, image: np.ndarray) -> np.ndarray:
        tokens = self._network(pixel_values=_prepare(image, 168)).last_hidden_state[0]
        return torch.cat([tokens[0], tokens[1:].mean(0)]).numpy()

    def __call__(self, image: np.ndarray) -> int:
        return self.decide(self.describe(image))

    def decide(self, features: np.ndarray) -> int:
        return int(self._head.predict([features])[0])


class Inception:
    """Pooled features for FID and KID. This is torchvision's Inception v3, not the original FID network."""

    def __init__(self, pretrained: bool = True) -> None:
        self._network = timm.create_model("inception_v3.tv_in1k", pretrained, num_classes=0).eval()

    @torch.no_grad()
    def __call__(self, image: np.ndarray) -> np.ndarray:
        return self._network(_prepare(image, 299).contiguous(memory_format=torch.channels_last))[0].numpy()


class Lpips:
    """LPIPS-VGG (Zhang et al., 2018): the `lpips` package's linear heads on timm's copy of its backbone."""

    def __init__(self) -> None:
        self._network = timm.create_model(
            "vgg16.tv_in1k", pretrained=True, features_only=True, out_indices=range(5)
        )
        weights = distribution("lpips").locate_file("lpips/weights/v0.1/vgg.pth")
        self._heads = list(read_torch_file(Path(str(weights))).values())

    @torch.no_grad()
    def describe(self, image: np.ndarray) -> list[Tensor]:
        pixels = _prepare(image, len(image)).contiguous(memory_format=torch.channels_last)
        return [F.normalize(level, dim=1, eps=1e-10) for level in self._network(pixels)]

    def distance(self, a: list[Tensor], b: list[Tensor]) -> float:
        levels = zip(a, b, self._heads, strict=True)
        return sum(float(((x - y).square() * head).sum(1).mean()) for x, y, head in levels)
