"""The peers' attribution methods, called as their documentation shows, on a bundle's own weights."""

import contextlib
import io
import math

import numpy as np
import torch
from captum.attr import IntegratedGradients, NoiseTunnel, Occlusion, Saliency
from lime.lime_image import LimeImageExplainer
from pytorch_grad_cam import GradCAM, GradCAMPlusPlus, HiResCAM, LayerCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from shap import GradientExplainer

from alterscope_services.classifier.network import Normalise, load_model
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.imaging.arrays import to_planes
from alterscope_services.core.settings import Settings
from alterscope_services.explainer.methods import superpixels

CAMS = {"gradcam": GradCAM, "gradcam_plus_plus": GradCAMPlusPlus, "hirescam": HiResCAM, "layercam": LayerCAM}


class Peers:
    """Each method takes a uint8 image at the model's size and a class, and returns a map.

    They run on ALTERSCOPE_DEVICE, as ours do.
    """

    def __init__(self, bundle: Bundle) -> None:
        self._device = Settings().device
        self._model = load_model(bundle).requires_grad_().to(self._device)
        self._normalise = Normalise(bundle.classifier.preprocessing).to(self._device)
        self._batch = 4 if self._device == "cpu" else 50  # the quickest on each
        self._layer = self._model.get_submodule(bundle.classifier.last_layer)
        self._background = self._tensor(bundle.arrays("background")["images"])

    def gradcam(self, image: np.ndarray, target: int, variant: str = "gradcam") -> np.ndarray:
        with CAMS[variant](self._model, [self._layer]) as cam:
            return cam(self._tensor(image[None]), [ClassifierOutputTarget(target)])[0]

    def gradients(self, image: np.ndarray, target: int) -> np.ndarray:
        return (
            Saliency(self._model)
            .attribute(self._tensor(image[None]).requires_grad_(), target)[0]
            .amax(0)
            .numpy(force=True)
        )

    def smoothgrad(self, image: np.ndarray, target: int, samples: int) -> np.ndarray:
        x = self._tensor(image[None]).requires_grad_()
        options = {
            "nt_samples": samples,
            "nt_samples_batch_size": self._batch,
            "stdevs": 0.15 * (x.max() - x.min()).item(),
        }
        return (
            NoiseTunnel(Saliency(self._model))
            .attribute(x, target=target, **options)[0]
            .amax(0)
            .numpy(force=True)
        )

    def integrated_gradients(self, image: np.ndarray, target: int, samples: int) -> np.ndarray:
        options = {"target": target, "n_steps": samples, "internal_batch_size": self._batch}
        return (
            IntegratedGradients(self._model)
            .attribute(self._tensor(image[None]), **options)[0]
            .sum(0)
            .numpy(force=True)
        )

    def occlusion(self, image: np.ndarray, target: int, samples: int) -> np.ndarray:
        stride = math.ceil(len(image) / (math.isqrt(samples) + 1))
        windows = {"sliding_window_shapes": (3, 2 * stride, 2 * stride), "strides": (3, stride, stride)}
        options = {"target": target, "perturbations_per_eval": self._batch}
        return (
            Occlusion(self._model)
            .attribute(self._tensor(image[None]), **windows, **options)[0, 0]
            .numpy(force=True)
        )

    def shap(self, image: np.ndarray, target: int, samples: int, seed: int = 0) -> np.ndarray:
        """Of one class."""
        explainer = GradientExplainer(
            _OneOutput(self._model, target), self._background, batch_size=self._batch
        )
        return explainer.shap_values(self._tensor(image[None]), nsamples=samples, rseed=seed)[0, ..., 0].sum(
            0
        )

    @torch.no_grad()
    def lime(self, image: np.ndarray, target: int) -> np.ndarray:
        explainer = LimeImageExplainer(random_state=0)
        with contextlib.redirect_stderr(io.StringIO()):  # its progress bar
            explanation = explainer.explain_instance(
                image,
                lambda images: self._model(self._tensor(images)).numpy(force=True),
                labels=[target],
                top_labels=None,
                hide_color=0,
                batch_size=self._batch,
                segmentation_fn=superpixels,
            )
        return np.array([weight for _, weight in sorted(explanation.local_exp[target])])[explanation.segments]

    def _tensor(self, images: np.ndarray) -> torch.Tensor:
        return self._normalise(torch.from_numpy(to_planes(images)).to(self._device))


class _OneOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, target: int) -> None:
        super().__init__()
        self.model, self.target = model, target

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[:, self.target, None]
