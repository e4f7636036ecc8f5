"""EigenFind's directions (Atad et al., 2022, "CheXplaining in Style"), found once for each bundle."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from alterscope_services.classifier.network import Plain
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.offline.training.gan import Autoencoder, Batch

EIGENVECTORS = 20
STEP = 5
KEPT = 8


@torch.no_grad()
def find_directions(model: Autoencoder, bundle: Bundle, batch: Batch) -> dict[str, np.ndarray]:
    """For each class's index, the steps in W that most raise its log-odds in other classes' images."""
    torch.manual_seed(0)
    generator = model.generator
    classifier = Plain(bundle)
    head = bundle.head
    affines = torch.cat(
        [
            weight
            for name, weight in generator.synthesis.convs.named_parameters()
            if name.endswith("affine.weight")
        ]
    )
    vectors = torch.linalg.svd(affines, full_matrices=False).Vh[:EIGENVECTORS]
    steps = STEP * torch.stack([vectors, -vectors], 1).flatten(0, 1)  # each vector beside its opposite
    z, palette, *maps = model.encoder(batch.images)
    w, maps = generator.mapping(z, F.one_hot(batch.labels, model.conditions).float()), model.drop_detail(maps)

    def logits(w: Tensor) -> np.ndarray:
        styles = w[:, None].expand(-1, generator.style_layers, -1)
        return classifier(generator.synthesis(styles, palette, *maps).clamp(0, 1)).numpy()

    before, after = logits(w), np.stack([logits(w + step) for step in steps])
    directions = {}
    for label in range(model.generator_spec.labels):
        effects = (head.margin(after, label) - head.margin(before, label))[
            :, batch.labels.numpy() != label
        ].mean(1)
        # Where both signs help, the direction only spoils the picture.
        effects[(effects.reshape(-1, 2) > 0).all(1).repeat(2)] = -np.inf
        directions[str(label)] = steps.numpy()[np.argsort(-effects)[:KEPT]]
    return directions
