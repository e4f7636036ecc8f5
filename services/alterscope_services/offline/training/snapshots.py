"""Tracking a generator's FID while it trains, and keeping its best weights."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from alterscope_services.core.bundles.manifest import Preprocessing
from alterscope_services.core.imaging.arrays import from_planes
from alterscope_services.offline.datasets.augment import to_tensor
from alterscope_services.offline.datasets.dataset import Dataset, Example, at_most
from alterscope_services.offline.evaluation.measures import frechet_distance
from alterscope_services.offline.evaluation.observers import Inception
from alterscope_services.offline.training.gan import Autoencoder

FID_IMAGES = 128
FID_NOISE = 1.05  # on so few images, a FID this much above the lowest is no sign of worse weights


class Snapshots:
    """The FID is that of validation images, each edited to the next class, against training images."""

    def __init__(self, model: Autoencoder, data: Dataset, how: Preprocessing, pretrained: bool) -> None:
        self.best, self.fids = copy.deepcopy(model).cpu(), dict[int, float]()
        self._how, self._data, self._inception = how, data, Inception(pretrained)
        self._real: np.ndarray | None = None

    def consider(self, model: Autoencoder, step: int) -> float:
        if self._real is None:
            real = at_most(min(FID_IMAGES, 2 * len(self._data.validation)), self._data.train)
            self._real = np.array([self._inception(example.pixels(self._how)) for example in real])
        with torch.random.fork_rng(), torch.no_grad():
            torch.manual_seed(0)
            drawn = self._describe_edits(model, at_most(FID_IMAGES, self._data.validation))
        self.fids[step] = frechet_distance(drawn, self._real)
        if self.chosen == (step, self.fids[step]):
            self.best.load_state_dict(model.state_dict())
        return self.fids[step]

    @property
    def chosen(self) -> tuple[int, float] | None:
        """The last step whose FID is as good as any, and that FID."""
        near = (entry for entry in self.fids.items() if entry[1] <= FID_NOISE * min(self.fids.values()))
        return max(near, default=None)

    def state_dict(self) -> dict[str, object]:
        return {"best": self.best.state_dict(), "fids": self.fids}

    def load_state_dict(self, state: dict) -> None:
        self.best.load_state_dict(state["best"])
        self.fids = state["fids"]

    def _describe_edits(self, model: Autoencoder, examples: Sequence[Example]) -> np.ndarray:
        device, features = _device(model), []
        for example in examples:
            z, palette, *maps = model.encoder(to_tensor(example.pixels(self._how))[None].to(device))
            label = model.relabel(torch.tensor([example.label], device=device))
            edit = model.draw(torch.randn_like(z), label, palette, model.drop_detail(maps))
            features.append(self._inception(from_planes(edit.cpu().numpy())[0]))
        return np.array(features)


def _device(model: nn.Module) -> torch.device:
    return next(model.parameters()).device
