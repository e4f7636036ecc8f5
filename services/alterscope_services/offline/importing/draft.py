"""A user's network, read and ready to be put in a bundle."""

from dataclasses import dataclass, field

import numpy as np

from alterscope_services.core.bundles.heads import choose_head
from alterscope_services.core.bundles.manifest import ClassifierSpec
from alterscope_services.offline.importing.tasks import Meaning
from alterscope_services.offline.packaging.classifier import Forward


@dataclass(frozen=True)
class Draft:
    spec: ClassifierSpec
    classes: list[str]
    forward: Forward
    files: dict[str, bytes]
    notes: list[str] = field(default_factory=list)  # sentences for its owner, and for the card

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        """The probabilities or the values that the network's outputs stand for."""
        head = choose_head(self.spec, self.classes)
        logits = head.logits(outputs)
        return head.probabilities(logits) if head.gives_probabilities else logits


def with_meaning(spec: ClassifierSpec, meaning: Meaning) -> ClassifierSpec:
    return spec.model_copy(update={"task": meaning.task, "one_logit": meaning.one_logit})
