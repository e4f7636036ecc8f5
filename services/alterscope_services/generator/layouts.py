"""Drawing layouts: fresh ones, and variations of an image's own."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.engines.network import Network
from alterscope_services.generator.blueprints import PRIOR

PRIOR_STEPS = 6  # of the Adams-Bashforth method, from noise to a layout; as exact as 16 of Euler's
PALETTE_LIMIT = 1.5  # in deviations; a Gaussian's tails hold stains that no lab makes
PALEST = 0.92  # the highest mean that a colour may be moved to, and 1 less the lowest


def one_hot(bundle: Bundle, label: int, count: int = 1) -> np.ndarray:
    return np.eye(max(1, bundle.generator.conditions), dtype=np.float32)[[label] * count]


@dataclass(frozen=True)
class Sampler:
    engines: Engines
    bundle: Bundle
    label: int
    rng: np.random.Generator

    def fresh(self, own_noise: bool) -> tuple[np.ndarray, list[np.ndarray]]:
        """A palette and maps from the bundle's prior; white noise for an imported generator.

        With `own_noise`, an imported generator takes the maps that its checkpoint held.
        """
        maps = [
            self.rng.standard_normal((side, side), np.float32) for side in self.bundle.generator.map_sides
        ]
        if not self.bundle.manifest.encoder:
            if own_noise:
                published = self.bundle.arrays("published")
                maps = [published[f"noise_{index}"] for index in range(len(maps))]
            return np.full((2, 3), 0.5, np.float32), maps  # its output spans -1..1
        means, spreads = read_palettes(self.bundle)
        draw = self.rng.standard_normal(6).clip(-PALETTE_LIMIT, PALETTE_LIMIT)
        colours = means[self.label] + spreads[self.label] @ draw
        return np.stack([colours[:3], np.exp(colours[3:])]), self.vary(maps, noise_level=1)

    def vary(self, maps: list[np.ndarray], noise_level: float) -> list[np.ndarray]:
        """Replace the fine maps with noise, and move the coarse ones towards the label's layouts.

        They are mixed with noise and then denoised under the label, as in SDEdit (Meng et al., 2022).
        """
        spec = self.bundle.encoder
        coarse, fine = maps[: spec.coarse_maps], maps[spec.coarse_maps :]
        fine = [self.rng.standard_normal(m.shape, np.float32) * spec.detail_noise for m in fine]
        if not noise_level:
            return [*coarse, *fine]

        folded = [_fold(m, len(m) // len(coarse[0])) for m in coarse]
        grid = np.concatenate(folded)[None]
        grid = (1 - noise_level) * grid + noise_level * self.rng.standard_normal(grid.shape, np.float32)
        velocity = self.engines[Network(self.bundle, PRIOR)]
        steps, label = math.ceil(noise_level * PRIOR_STEPS), one_hot(self.bundle, self.label)
        before = None
        for time in np.linspace(1 - noise_level, 1, steps, endpoint=False, dtype=np.float32):
            (now,) = velocity(grid, time.reshape(1, 1), label)
            slope = now if before is None else 1.5 * now - 0.5 * before
            grid, before = grid + slope * (noise_level / steps), now
        return [*map(_unfold, np.split(grid[0], np.cumsum([len(part) for part in folded])[:-1])), *fine]


@functools.cache
def read_palettes(bundle: Bundle) -> tuple[np.ndarray, np.ndarray]:
    """Each label's mean and spread, of the colours' means and the logarithms of their deviations."""
    prior = bundle.arrays("prior")
    return prior["palette_mean"], prior["palette_spread"]


def _fold(values: np.ndarray, fold: int) -> np.ndarray:
    """Pixel unshuffle: [h * fold, w * fold] to [fold * fold, h, w]."""
    cells = len(values) // fold
    return values.reshape(cells, fold, cells, fold).transpose(1, 3, 0, 2).reshape(-1, cells, cells)


def _unfold(channels: np.ndarray) -> np.ndarray:
    fold, cells = math.isqrt(len(channels)), channels.shape[-1]
    return channels.reshape(fold, fold, cells, cells).transpose(2, 0, 3, 1).reshape(cells * fold, -1)
