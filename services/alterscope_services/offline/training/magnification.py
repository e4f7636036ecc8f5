"""Teaching a bundle to tell close-ups, so that an edit is drawn at the image's own magnification."""

from dataclasses import replace

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torchvision.transforms.v2 import functional as TF

from alterscope_services.classifier.domain import compress_texture
from alterscope_services.classifier.network import build_classifier
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.offline.datasets.augment import AUGMENTATIONS, augment, to_tensor
from alterscope_services.offline.training.batches import Batches

VIEWS = 3  # for each image, up to the next number
MOST_VIEWS = 1600
CLOSER = 2.7  # times the usual magnification
# The share of the views that are zoomed from the other set, so that the scanner doesn't give the answer.
ZOOMED = (0.15, 0.4)  # of usual views, and of close-ups


@torch.no_grad()
def fit_magnification(bundle: Bundle, batches: Batches) -> dict[str, np.ndarray]:
    """A logistic regression on the classifier's texture, whose log-odds are positive for a close-up."""
    classifier, rng = build_classifier(bundle)[0], np.random.default_rng(0)
    torch.manual_seed(0)
    sets = [[e for e in batches.examples if e.label // len(bundle.classes) == kind] for kind in (0, 1)]
    kinds, textures = np.arange(min(MOST_VIEWS, VIEWS * len(batches.examples))) % 2, []
    for kind in kinds:
        origin = 1 - kind if rng.random() < ZOOMED[kind] else kind
        image = to_tensor(sets[origin][rng.integers(len(sets[origin]))].pixels(batches.preprocessing))
        view = _view(image, CLOSER ** float(kind - origin), batches.augmentation, rng)
        textures.append(classifier(view[None])[1][0].numpy())
    unit = 0.05 * np.abs(textures).mean(0) + 1e-6
    features = compress_texture(np.array(textures), unit)
    centre, spread = features.mean(0), features.std(0) + 1e-6
    fitted = LogisticRegression(alpha=10, max_iter=1000).fit((features - centre) / spread, kinds)
    weights = fitted.coef_[0] / spread
    return {"unit": unit, "weights": weights, "bias": fitted.intercept_ - centre @ weights}


def _view(image: Tensor, zoom: float, augmentation: str, rng: np.random.Generator) -> Tensor:
    """Blur and grain come at random, since a soft picture is no close-up and a close-up may be crisp."""
    how = replace(AUGMENTATIONS[augmentation], close_ups=0, zoom=(0.8 * zoom, 1.2 * zoom))
    view = augment(image, image.shape[-1], how, rng)
    if rng.random() < 0.3:
        view = TF.gaussian_blur(view, [9, 9], [rng.uniform(0.5, 2.5)] * 2)
    if rng.random() < 0.4:
        grain = TF.gaussian_blur(torch.randn_like(view[:1]), [5, 5], [rng.uniform(0.4, 1.2)] * 2)
        view = view + grain / grain.std() * view.std() * rng.uniform(0, 0.35)
    return view.clamp(0, 1)
