"""An audit request, from its stream of images to its page and its table."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import numpy as np
from PIL import Image

from alterscope.errors import AlterscopeError, Reason
from alterscope.results import spell_parameters
from alterscope.text import as_csv
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.common_pb2 import Progress
from alterscope.wire import MAX_COHORT
from alterscope_services.audit.intake import Intake, Row, tones
from alterscope_services.audit.measurements import Audit, Figures, run_audit
from alterscope_services.audit.verdict import concept_pictures, find_verdict
from alterscope_services.classifier.admission import is_outside
from alterscope_services.core.estimates import Estimate
from alterscope_services.core.imaging.arrays import resize_map
from alterscope_services.core.imaging.jpeg import preview
from alterscope_services.core.imaging.pictures import heat
from alterscope_services.core.reports.pages import report
from alterscope_services.core.serving.rpc import within
from alterscope_services.core.steps import Steps
from alterscope_services.orchestrator.backends import Model
from alterscope_services.orchestrator.messages import with_defaults
from alterscope_services.orchestrator.subject import LONGEST_NAME, Subject

# One file's own faults. Any other failure would be the same for every file, and ends the audit.
OF_THE_FILE = (Reason.UNREADABLE_IMAGE, Reason.LIMIT_EXCEEDED, Reason.NOT_LOCATED)
LONGEST_TEXT = 4 * LONGEST_NAME  # of a path, a label or a group
SHOWN_CONCEPTS = 8

type Opener = Callable[[pb.Subject], AbstractContextManager[Subject]]


def audit_cohort(
    model: Model, start: pb.AuditStart, images: Iterator[pb.CohortImage], open_subject: Opener
) -> Steps[pb.CohortAudit]:
    parameters = with_defaults(start.parameters, quick=False, seed=0)
    within("seed", parameters.seed, 0)
    rng = np.random.default_rng(parameters.seed)
    intake = Intake(model.bundle.head, rng)
    for count, image in enumerate(images, 1):
        within("the number of images", max(count, start.count), 1, MAX_COHORT)
        yield Progress(stage="Classifying", fraction=count / max(count, start.count))
        _take_in(intake, image, start.model, open_subject)
    if all(row.problem for row in intake.rows):
        first = "".join(f"; {row.name}: {row.problem}" for row in intake.rows[:1])
        raise AlterscopeError(Reason.BAD_DATA, f"none of the {len(intake.rows)} files could be used{first}")

    audit = yield from run_audit(model, intake, parameters.quick, rng)
    findings, figures = find_verdict(audit), audit.figures()
    provenance = pb.Provenance(model=model.bundle.version)
    page = report(
        "audit",
        " ".join(finding.text for finding in findings),
        provenance,
        findings=findings,
        images=len(audit.usable),
        tables=_by_section(figures),
        by=parameters.by,
        maps=_mean_maps(audit),
        concepts=[(concept, concept_pictures(audit, concept)) for concept in audit.concepts[:SHOWN_CONCEPTS]],
        preview=preview,
        parameters=spell_parameters(parameters),
    )
    return pb.CohortAudit(
        findings=[pb.AuditFinding(kind=finding.kind, text=finding.text) for finding in findings],
        figures=[_figure(*key, estimate) for key, estimate in figures.items()],
        table=_table(audit, parameters.by),
        parameters=parameters,
        provenance=provenance,
        report=page,
        images=len(audit.usable),
        skipped=len(audit.rows) - len(audit.usable),
    )


def _take_in(intake: Intake, image: pb.CohortImage, model: str, open_subject: Opener) -> None:
    name, label, group, problem = (
        text[:LONGEST_TEXT] for text in (image.name, image.label, image.group, image.problem)
    )
    if problem:
        return intake.add(Row(name, label, group, problem))
    try:
        with open_subject(pb.Subject(model=model, image=image.image)) as subject:
            pixels, size = subject.view.pixels, subject.source.size
            (scores,) = subject.model.score(pixels[None])
    except AlterscopeError as error:
        if error.reason not in OF_THE_FILE:
            raise
        return intake.add(Row(name, label, group, error.message))
    intake.add(
        Row(name, label, group, "", np.array(scores.logits), is_outside(scores), size, tones(pixels)), pixels
    )


def _figure(section: str, of: str, measure: str, estimate: Estimate) -> pb.AuditFigure:
    """One image gives no interval, and JSON has no NaN."""
    low, high = (estimate.value if math.isnan(end) else end for end in (estimate.low, estimate.high))
    return pb.AuditFigure(
        section=section,
        of=of,
        measure=measure,
        value=estimate.value,
        low=low,
        high=high,
        count=estimate.count,
    )


def _by_section(figures: Figures) -> dict[str, dict[str, dict[str, Estimate]]]:
    tables: dict[str, dict[str, dict[str, Estimate]]] = defaultdict(lambda: defaultdict(dict))
    for (section, of, measure), estimate in figures.items():
        tables[section][of][measure] = estimate
    return tables


def _mean_maps(audit: Audit) -> dict[str, bytes]:
    """Each class's mean evidence, over the cohort's mean picture."""
    ground = Image.fromarray(audit.cohort.images.mean(0, np.float32).astype(np.uint8))
    means = {name: maps.clip(min=0).mean(0) for name, maps in audit.maps().items()}
    return {
        name: preview(heat(ground, resize_map(cells, *ground.size), False)) for name, cells in means.items()
    }


def _table(audit: Audit, by: str) -> str:
    head = audit.cohort.head
    turned_by = {
        row: " | ".join(name for name, trial in audit.trials.items() if trial.turned[place]) or "none"
        for place, row in enumerate(audit.disturbed)
    }
    outputs = [f"p_{name}" if head.gives_probabilities else name for name in head.classes]
    header = ["file", "label", by or "group", "problem", "prediction", *outputs, "out_of_domain", "turned_by"]

    def cells(number: int, row: Row) -> list[object]:
        known: list[object] = [row.name, row.label, row.group, row.problem]
        if row.logits is None:
            return known
        values = head.probabilities(row.logits) if head.gives_probabilities else row.logits
        answer = " | ".join(head.predict(row.logits).labels)
        return [
            *known,
            answer,
            *values.round(6).tolist(),
            str(row.is_outside).lower() if audit.has_domain else "",
            turned_by.get(number, ""),
        ]

    return as_csv(itertools.chain([header], itertools.starmap(cells, enumerate(audit.rows))))
