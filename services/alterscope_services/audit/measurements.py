"""An audit's measurements, from the images that were taken in."""

from dataclasses import dataclass

import numpy as np

from alterscope.v1.common_pb2 import Progress
from alterscope_services.audit.cohort import Cohort
from alterscope_services.audit.concepts import Concept, find_concepts
from alterscope_services.audit.evidence import shares_of_rim_and_corners
from alterscope_services.audit.intake import Intake, Row
from alterscope_services.audit.labels import Agreement, largest_groups, measure_agreement
from alterscope_services.audit.reliance import Reliance, measure_reliance
from alterscope_services.audit.robustness import Trial, measure_robustness
from alterscope_services.core.estimates import Estimate, bootstrap, mean, proportion
from alterscope_services.core.steps import Steps
from alterscope_services.counterfactuals.model import Model

MOST_ANSWERS = 12  # the likeliest, whose share is given for each group


@dataclass(frozen=True)
class Effort:
    pairs: int  # for reliance; each takes 5 passes
    disturbed: int  # images for robustness; 8 passes
    searched: int  # images for concepts; 49 passes


FULL = Effort(pairs=48, disturbed=100, searched=40)
QUICK = Effort(pairs=16, disturbed=32, searched=0)

type Figures = dict[tuple[str, str, str], Estimate]  # by section, by what it is of, and by measure


@dataclass(frozen=True)
class Audit:
    rows: list[Row]
    cohort: Cohort
    sampled: list[int]  # the row of each of the cohort's images
    reliance: Reliance
    disturbed: list[int]  # the rows that each trial tried
    trials: dict[str, Trial]
    concepts: list[Concept]
    agreement: Agreement
    is_quick: bool
    has_domain: bool  # without one, no image can be found to lie outside it

    @property
    def usable(self) -> list[Row]:
        return [row for row in self.rows if not row.problem]

    def maps(self) -> dict[str, np.ndarray]:
        """For each class, its images' maps of evidence [N, GRID, GRID]."""
        names = dict.fromkeys(concept.name for concept in self.concepts)
        return {
            name: np.array([m.cells for c in self.concepts if c.name == name for m in c.members])
            for name in names
        }

    def figures(self) -> Figures:
        figures: Figures = {}
        reliance = self.reliance
        if reliance.moves:
            figures |= {("reliance", "", name): share for name, share in reliance.shares().items()}
        for moves in reliance.moves if len(reliance.moves) > 1 else ():
            figures |= {
                ("reliance", moves.contrast.names[1], n): s for n, s in reliance.shares(moves).items()
            }
        figures |= {("robustness", "", name): trial.rate for name, trial in self.trials.items()}
        for name, maps in self.maps().items():
            rim, corners = bootstrap(shares_of_rim_and_corners, maps)
            figures |= {("location", name, "on the rim"): rim, ("location", name, "in the corners"): corners}
        for number, concept in enumerate(self.concepts, 1):
            of = f"{number}: {concept.name}"
            figures |= {
                ("concepts", of, "removing it"): concept.removing,
                ("concepts", of, "pasting it"): concept.pasting,
            }
        for group, scores in self.agreement.scores.items():
            figures |= {
                ("labels", group, f"{self.agreement.measure} of {who}"): s for who, s in scores.items()
            }
        figures |= {
            ("labels", group, "calibration error"): e for group, e in self.agreement.calibration.items()
        }
        for group in ["", *largest_groups(self.usable)]:
            figures |= {("answers", group, name): e for name, e in self._answers(group).items()}
        return figures

    def _answers(self, group: str) -> dict[str, Estimate]:
        head = self.cohort.head
        rows = [row for row in self.usable if group in ("", row.group)]
        logits = np.array([row.logits for row in rows])
        shown = sorted(np.argsort(-self.cohort.logits.mean(0))[:MOST_ANSWERS])
        if head.gives_probabilities:
            answers = {f"called {head.classes[k]}": proportion(head.margin(logits, k) > 0) for k in shown}
        else:
            answers = {f"mean {head.classes[k]}": mean(logits[:, k], ".4g") for k in shown}
        if self.has_domain:
            answers["outside the domain"] = proportion([row.is_outside for row in rows])
        return answers


def run_audit(model: Model, intake: Intake, is_quick: bool, rng: np.random.Generator) -> Steps[Audit]:
    effort, head = QUICK if is_quick else FULL, model.bundle.head
    sampled, images = intake.sample()
    cohort = Cohort(head, model.logits, images, np.array([intake.rows[row].logits for row in sampled]), rng)
    reliance = yield from measure_reliance(cohort, effort.pairs)
    weights = np.array([intake.weight(intake.rows[row]) for row in sampled])
    chosen = rng.choice(
        len(images), min(effort.disturbed, len(images)), replace=False, p=weights / weights.sum()
    )
    trials = yield from measure_robustness(cohort, chosen)
    concepts = (yield from find_concepts(cohort, effort.searched)) if effort.searched else []
    yield Progress(stage="Comparing with the labels")
    agreement = measure_agreement(head, [row for row in intake.rows if not row.problem])
    return Audit(
        intake.rows,
        cohort,
        sampled,
        reliance,
        [sampled[i] for i in chosen],
        trials,
        concepts,
        agreement,
        is_quick,
        model.bundle.has("domain"),
    )
