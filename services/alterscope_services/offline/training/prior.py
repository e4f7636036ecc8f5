"""Training the prior over a finished encoder's layouts."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import PriorSpec
from alterscope_services.generator.prior import Prior
from alterscope_services.offline.training.batches import Batches
from alterscope_services.offline.training.gan import Autoencoder
from alterscope_services.offline.training.palettes import as_vectors
from alterscope_services.offline.training.presets import inherit
from alterscope_services.offline.training.run import Run

LAYOUTS = 4000
LEARNING_RATE = 3e-3
BATCH = {"cpu": 16, "cuda": 256}  # a GPU takes no longer over the larger


def specify_prior(model: Autoencoder) -> PriorSpec:
    """Wider than the grid of a layout is deep, or it couldn't tell the noise in it."""
    strides = model.generator_spec.map_strides[: model.spec.coarse_maps]
    return PriorSpec(channels=max(96, 2 * sum((strides[0] // stride) ** 2 for stride in strides)), blocks=6)


def fit_prior(
    model: Autoencoder, batches: Batches, run: Run, start: Bundle | None, classes: list[str]
) -> Prior:
    """The networks are on the CPU before and after."""
    batch = BATCH[run.device.type]
    torch.manual_seed(run.seed)
    prior = Prior(specify_prior(model), model.generator_spec, model.spec)
    if start and start.manifest.prior:
        _adopt(prior, start, classes)
    count = min(LAYOUTS, 8 * len(batches.examples), max(batch * model.conditions, 4 * run.steps))
    grids, colours, labels = _encode(model.to(run.device), prior, batches, count, run)
    model.cpu()
    for label in range(model.conditions):
        prior.palette_mean[label] = colours[labels == label].mean(0)
        prior.palette_spread[label] = torch.linalg.cholesky(
            colours[labels == label].T.cov() + 1e-6 * torch.eye(6)
        )
    grids, labels = grids.to(run.device), labels.to(run.device)
    optimizer = torch.optim.AdamW(prior.to(run.device).parameters(), betas=(0.9, 0.99), fused=True)

    def step(number: int, rng: np.random.Generator) -> dict[str, float]:
        decay = (1 + math.cos(math.pi * number / (run.steps + 1))) / 2
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, number / 50) * decay
        chosen = torch.randint(len(grids), (batch,), device=run.device)
        # Most times fall early in the flow, where the large structures are decided.
        time = (torch.randn(batch, 1, device=run.device) - 0.5).sigmoid()
        noise = torch.randn_like(grids[chosen])
        between = noise.lerp(grids[chosen], time[:, :, None, None])
        velocity = prior(between, time, F.one_hot(labels[chosen], model.conditions).float())
        loss = F.mse_loss(velocity, grids[chosen] - noise)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return {"loss": loss.item()}

    run.loop({"prior": prior, "optimizer": optimizer}, step)
    return prior.cpu().eval()


def _adopt(prior: Prior, start: Bundle, classes: list[str]) -> None:
    state = {name: torch.from_numpy(array) for name, array in start.arrays("prior").items()}
    labels, times = state["condition.0.weight"].tensor_split([start.generator.conditions], 1)
    inherited, _ = inherit(labels, start, classes, len(prior.palette_mean))
    state["condition.0.weight"] = torch.cat([inherited, times], 1)
    prior.load_state_dict(state | dict(prior.named_buffers()))


@torch.no_grad()
def _encode(model: Autoencoder, prior: Prior, batches: Batches, count: int, run: Run) -> list[Tensor]:
    rng, parts = np.random.default_rng(run.seed), []
    for _ in range(0, count, 8):
        batch = batches.draw(8, batches.preprocessing.size, rng)
        _, palette, *maps = model.encoder(batch.images.to(run.device))
        parts.append((prior.fold(maps), as_vectors(palette), batch.labels))
    return [torch.cat(part).cpu() for part in zip(*parts, strict=True)]
