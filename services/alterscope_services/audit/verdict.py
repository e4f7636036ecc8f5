"""An audit's measurements as plain sentences, each with its pictures. Shortcuts come first."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from alterscope.results import Prediction
from alterscope_services.audit.cohort import FEWEST_ON_A_SIDE
from alterscope_services.audit.concepts import Concept
from alterscope_services.audit.evidence import shares_of_rim_and_corners
from alterscope_services.audit.labels import BASELINES, CONSTANT
from alterscope_services.audit.measurements import Audit
from alterscope_services.audit.reliance import LEANS, Swap

FEW_IMAGES = 30
FRAGILE = 0.1  # the share of decisions that a harmless change turns
MOSTLY = 0.75  # of the evidence, for saying where it lies; the rim is 56% of the picture
MANY_OUTSIDE = 0.2
SHOWN = 6  # pictures of a finding
STAMP = 0.15  # of a picture's height, from the top: where the page writes "synthetic"
ADVICE = {
    "colour": "That may be a real sign, such as pallor, or else the stain, camera or exposure.",
    "sharpness": "That is seldom the disease: the classes may differ in scanner, focus or compression.",
}


class Picture(NamedTuple):
    image: np.ndarray
    caption: str
    is_altered: bool = False


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str
    pictures: list[Picture] = field(default_factory=list)


def find_verdict(audit: Audit) -> list[Finding]:
    reliance = _reliance(audit) if audit.reliance.moves else [_no_contrast(audit)]
    return [*reliance, *_fragility(audit), *_confounders(audit), *_limits(audit)]


def concept_pictures(audit: Audit, concept: Concept) -> list[Picture]:
    """The whole pictures are of the strongest patch that the page's stamp on altered ones won't hide."""
    below_stamp = STAMP * audit.cohort.images.shape[1]
    first = next((m for m in concept.members if m.box[0].start >= below_stamp), concept.members[0])
    return [
        *(Picture(audit.cohort.images[m.index][m.box], "A patch") for m in concept.members[:SHOWN]),
        Picture(audit.cohort.images[first.index], f"An image called {concept.name}"),
        Picture(first.removed, "With its patch removed", True),
        Picture(first.pasted, "Another, with it pasted in", True),
    ]


def _reliance(audit: Audit) -> list[Finding]:
    shares = audit.reliance.shares()
    weighed = [
        (
            shares[name].value,
            Finding(
                name,
                f"The model leans on {name}: {shares[name]} of the gap between its answers. {advice}",
                _swaps(audit, audit.reliance.examples(name)),
            ),
        )
        for name, advice in ADVICE.items()
        if shares[name].value >= LEANS
    ]
    patterns = [concept for concept in audit.concepts if concept.is_decisive]
    # A patch can hold only what isn't colour or sharpness, so it can't outweigh the rest.
    weighed += [(min(c.strength, shares["structure"].value), _pattern(audit, c)) for c in patterns[:1]]
    findings = [finding for _, finding in sorted(weighed, key=lambda entry: -entry[0])]
    if shares["structure"].value - sum(concept.strength for concept in patterns[:1]) >= LEANS:
        marks = "That pattern is only a part of it." if patterns else "No one small pattern decides it."
        marks = "A quick audit doesn't look for marks." if audit.is_quick else marks
        text = (
            f"The model {'also ' if findings else ''}relies on structure: {shares['structure']} of the gap "
            f"between its answers is neither colour nor sharpness. {marks}"
        )
        findings.append(Finding("structure", text, _swaps(audit, audit.reliance.examples("colour"))))
    return findings


def _pattern(audit: Audit, concept: Concept) -> Finding:
    rim, corners = shares_of_rim_and_corners(np.array([member.cells for member in concept.members]))
    place = " in a corner" if corners >= MOSTLY else " on the rim" if rim >= MOSTLY else ""
    text = (
        f"One small pattern{place} carries {concept.name}. Pasting it into other images moves them "
        f"{concept.pasting} of the way there, and removing it takes {concept.removing} away. "
        "Look at it: a pen mark, a letter or a device is a shortcut, and a lesion is not."
    )
    return Finding("pattern", text, concept_pictures(audit, concept))


def _no_contrast(audit: Audit) -> Finding:
    head, count = audit.cohort.head, len(audit.usable)
    answers = {tuple(head.predict(logits).labels) for logits in audit.cohort.logits}
    if count >= 2 * FEWEST_ON_A_SIDE and len(answers) == 1 and head.gives_probabilities:
        cause = f"The model gives all {count} images one answer, {', '.join(*answers) or 'no finding'}"
    else:
        cause = f"There are too few images ({count}), or too few with each answer"
    return Finding(
        "limit",
        f"{cause}, so what it relies on can't be measured. That needs {FEWEST_ON_A_SIDE} or more images "
        f"with each of two answers, and {FEW_IMAGES} in all for narrow intervals.",
    )


def _fragility(audit: Audit) -> list[Finding]:
    ranked = sorted(audit.trials.items(), key=lambda item: -item[1].rate.value)
    fragile = {
        name: trial for name, trial in ranked if trial.rate.value >= FRAGILE and trial.turned.sum() > 1
    }
    rates = ", ".join(f"{name} {trial.rate}" for name, trial in fragile.items())
    pictures = _swaps(audit, [swap for trial in fragile.values() for swap in trial.examples])
    text = f"Changes that shouldn't matter turn its answer: {rates}."
    return [Finding("fragile", text, pictures[:SHOWN])] if fragile else []


def _confounders(audit: Audit) -> list[Finding]:
    agreement = audit.agreement
    if not (telling := list(filter(agreement.is_foretold_by, BASELINES))):
        return []
    scores = agreement.scores[""]
    text = (
        f"The labels can be told without seeing any structure. The {agreement.measure} of "
        f"{', of '.join(f'{name} is {scores[name]}' for name in telling)}; "
        f"that of {CONSTANT} is {scores[CONSTANT]}."
    )
    rows = [audit.rows[row] for row in audit.sampled]
    firsts = [
        i for i, row in enumerate(rows) if [other.label for other in rows[:i]].count(row.label) < SHOWN // 2
    ]
    pictures = [
        Picture(
            audit.cohort.images[i],
            ", ".join(filter(None, [rows[i].label, rows[i].group, "{} x {}".format(*rows[i].size)])),
        )
        for i in sorted(firsts[:SHOWN], key=lambda i: rows[i].label)
    ]
    return [Finding("confounded", text, pictures)]


def _limits(audit: Audit) -> list[Finding]:
    usable, texts = audit.usable, []
    if skipped := [row for row in audit.rows if row.problem]:
        texts.append(
            f"{len(skipped)} of {len(audit.rows)} files couldn't be used, such as {skipped[0].name}: "
            f"{skipped[0].problem}. The table lists them."
        )
    if (outside := sum(row.is_outside for row in usable)) >= MANY_OUTSIDE * len(usable):
        texts.append(
            f"{outside} of {len(usable)} images are outside the model's domain; they were audited too."
        )
    if audit.reliance.moves and len(usable) < FEW_IMAGES:
        texts.append(
            f"With only {len(usable)} images the intervals are wide; {FEW_IMAGES} or more would be better."
        )
    if unknown := audit.agreement.unknown:
        classes = ", ".join(audit.cohort.head.classes[:SHOWN])
        texts.append(
            f"Labels such as {unknown[0]!r} don't fit the model's outputs ({classes}), "
            "so those images count as unlabelled."
        )
    return [Finding("limit", text) for text in texts]


def _swaps(audit: Audit, swaps: list[Swap]) -> list[Picture]:
    pictures = []
    for swap in swaps:
        before, after = (Prediction.of(audit.cohort.head.predict(logits)) for logits in swap.logits)
        pictures += [
            Picture(swap.before, f"As it is: {before}"),
            Picture(swap.after, f"{swap.words[0].upper()}{swap.words[1:]}: {after}", True),
        ]
    return pictures
