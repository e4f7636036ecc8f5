"""The two published searches. Each returns its attempts, the best first."""

import numpy as np

from alterscope.v1.common_pb2 import Progress
from alterscope_services.core.steps import Steps
from alterscope_services.counterfactuals.editor import Attempt, Edit, Editor


def sample(editor: Editor, samples: int, wanted: int, rng: np.random.Generator) -> Steps[list[Attempt]]:
    """Muñoz Pinto (2025): fix the noise, try random styles with the target's label, and keep the surest."""
    attempts = yield from try_each(editor, editor.random_edits(samples, rng))
    return sorted(attempts, key=lambda attempt: -attempt.margin)


def eigenfind(editor: Editor, samples: int, wanted: int, rng: np.random.Generator) -> Steps[list[Attempt]]:
    """Atad et al. (2022): step along each of the bundle's directions, and keep the first that turns."""
    steps, layout = editor.model.bundle.arrays("directions")[str(editor.target)], editor.loosen(0, rng)
    attempts = yield from try_each(editor, [Edit(editor.w + step, layout) for step in steps[:samples]])
    return sorted(attempts, key=lambda attempt: -min(attempt.margin, 0))


def try_each(editor: Editor, edits: list[Edit]) -> Steps[list[Attempt]]:
    attempts = []
    for index, edit in enumerate(edits):
        yield Progress(stage="Trying styles", fraction=index / len(edits))
        attempts.append(editor.attempt(edit))
    return attempts
