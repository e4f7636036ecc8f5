"""Whether two engines compute the same."""

from collections.abc import Sequence

import numpy as np

from alterscope_services.core.engines.batching import Engine

# Both are of the largest difference in an output, as a share of that output's largest value.
TOLERANCE = 1e-3
HALF_TOLERANCE = 1e-2


def probe_inputs(shapes: Sequence[Sequence[int]], count: int = 3) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.random((count, *shape), np.float32) for shape in shapes]


def difference(reference: Engine, other: Engine, inputs: Sequence[np.ndarray]) -> float:
    pairs = zip(reference(*inputs), other(*inputs), strict=True)
    worst = np.max([np.abs(a - b).max() / (np.abs(a).max() + 1e-6) for a, b in pairs])
    return float(np.nan_to_num(worst, nan=np.inf))


def half_if_close(full: Engine, half: Engine, shapes: Sequence[Sequence[int]]) -> Engine:
    return half if difference(full, half, probe_inputs(shapes)) <= HALF_TOLERANCE else full
