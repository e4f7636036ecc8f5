"""The two published searches. Each returns its attempts, the best first."""

from dataclasses import replace

import numpy as np

from alterscope.v1.common_pb2 import Progress
from alterscope_services.core.steps import Steps
from alterscope_services.counterfactuals.editor import Edit, random_seed
from alterscope_services.counterfactuals.redrawing import EditAttempt, Redrawing


def sample(
    redrawing: Redrawing, samples: int, wanted: int, rng: np.random.Generator
) -> Steps[list[EditAttempt]]:
    """Muñoz Pinto (2025): fix the noise, try random styles with the target's label, and keep the surest."""
    attempts = yield from _try_each(redrawing, redrawing.editor.random_edits(samples, rng))
    return sorted(attempts, key=lambda attempt: -attempt.margin)


def eigenfind(
    redrawing: Redrawing, samples: int, wanted: int, rng: np.random.Generator
) -> Steps[list[EditAttempt]]:
    """Atad et al. (2022): step along each of the bundle's directions, and keep the first that turns."""
    editor = redrawing.editor
    steps = editor.model.bundle.arrays("directions")[str(editor.target)][:samples]
    own = editor.edit(editor.source, editor.z, random_seed(rng))
    attempts = yield from _try_each(redrawing, [replace(own, w=own.w + step) for step in steps])
    return sorted(attempts, key=lambda attempt: -min(attempt.margin, 0))


def _try_each(redrawing: Redrawing, edits: list[Edit]) -> Steps[list[EditAttempt]]:
    attempts = []
    for index, edit in enumerate(edits):
        yield Progress(stage="Trying styles", fraction=index / len(edits))
        attempts.append(redrawing.judge(edit))
    return attempts
