"""A study's figures, from its finished answers."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from alterscope_services.core.estimates import Estimate, mean, proportion
from alterscope_services.frontends.study.design import (
    PATTERNS,
    PRESENT,
    REAL,
    SCALE,
    STAGES,
    SYNTHETIC,
    UNSURE,
    Design,
    Features,
)
from alterscope_services.frontends.study.store import METHOD_JOINER, Answer, Item

FEWEST_UNITS = 5  # for an interval: fewer say too little of their own spread, and often give it no width
RESAMPLES = 300


class Figure(NamedTuple):
    stage: str
    name: str
    estimate: Estimate


class Tally(NamedTuple):
    """How often each choice was made, over the items that share a truth."""

    stage: str
    question: str
    truth: str
    counts: dict[str, int]


def tally(items: Mapping[int, Item], answers: Sequence[Answer]) -> list[Tally]:
    counts: dict[tuple[str, str, str], dict[str, int]] = {}
    for answer in sorted(
        answers, key=lambda a: (list(STAGES).index(items[a.item].stage), a.question, items[a.item].truth)
    ):
        item = items[answer.item]
        question, choices = item.questions[answer.question]
        if choices:
            counts.setdefault((item.stage, question, item.truth), dict.fromkeys(choices, 0))[
                answer.answer
            ] += 1
    return [Tally(*key, value) for key, value in counts.items()]


def figures(design: Design, items: Mapping[int, Item], answers: Sequence[Answer]) -> Iterator[Figure]:
    # A page opens with this many questions that its stage scores in a way of its own.
    scored = {"turing": 1, "planted": 1, "features": len(design.features.weights) if design.features else 0}
    for stage in STAGES:
        chosen = [
            a for a in answers if items[a.item].stage == stage and items[a.item].questions[a.question][1]
        ]
        own = [a for a in chosen if a.question < scored.get(stage, 0)]
        pairs = [(items[a.item].truth, a.answer) for a in own]
        named = {}
        if own and stage == "turing":
            named = turing(pairs)
        elif own and stage == "planted":
            named = detection(pairs)
        elif own and design.features:
            named = _features(design.features, items, own)
        named |= _ratings(items, [a for a in chosen if a.question >= scored.get(stage, 0)])
        for name, estimate in (named | _agreement(items, own or chosen)).items():
            if estimate.count < FEWEST_UNITS:
                estimate = replace(estimate, low=math.nan, high=math.nan)
            yield Figure(stage, name, estimate)


def turing(pairs: Sequence[tuple[str, str]]) -> dict[str, Estimate]:
    """From each answer's truth and what was said. "Can't tell" is never correct."""
    return {
        "accuracy": proportion([truth == said for truth, said in pairs]),
        "fool rate": proportion([said != SYNTHETIC for truth, said in pairs if truth == SYNTHETIC]),
        "real images called real": proportion([said == REAL for truth, said in pairs if truth == REAL]),
    }


def detection(pairs: Sequence[tuple[str, str]]) -> dict[str, Estimate]:
    """From the side of the planted model, and the side that was picked."""
    return {
        "planted model picked": proportion([truth == said for truth, said in pairs]),
        "planted model picked, when either was": proportion(
            [t == said for t, said in pairs if said != UNSURE]
        ),
    }


def diagnosis(indices: Sequence[tuple[bool, float]], threshold: float) -> dict[str, Estimate]:
    """From whether each counterfactual was drawn as the positive class, and its index S."""
    reads = [(positive, index >= threshold - 1e-9) for positive, index in indices]
    return {
        "sensitivity": proportion([read for positive, read in reads if positive]),
        "specificity": proportion([not read for positive, read in reads if not positive]),
    }


def alpha(units: Iterable[Sequence[str]], numeric: bool) -> float:
    """Krippendorff's alpha of each unit's answers: 1 is full agreement, and 0 is chance's."""

    def distance(a: str, b: str) -> int:
        if numeric:
            return (int(a) - int(b)) ** 2
        return 0 if a == b else 1

    def disagreement(values: Sequence[str]) -> float:
        counts = Counter(values)
        pairs = (m * n * distance(a, b) for a, m in counts.items() for b, n in counts.items())
        return sum(pairs) / max(1, len(values) - 1)

    units = [unit for unit in units if len(unit) > 1]
    expected = disagreement([value for unit in units for value in unit])
    return 1 - sum(map(disagreement, units)) / expected if expected else math.nan


def _features(design: Features, items: Mapping[int, Item], answers: Sequence[Answer]) -> dict[str, Estimate]:
    weights = np.array(list(design.weights.values()))
    shares: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for answer in answers:
        weight = weights[answer.question] if answer.answer == PRESENT else 0
        shares[answer.item][answer.reader] += weight / weights.sum()
    indices = {item: mean(list(shares[item].values()), ".1%").within(0, 1) for item in sorted(shares)}
    named = {f"S of item {item}, drawn as {items[item].truth}": index for item, index in indices.items()}
    return (
        diagnosis(
            [(items[item].truth == design.positive, s.value) for item, s in indices.items()], design.threshold
        )
        | named
    )


def _ratings(items: Mapping[int, Item], answers: Sequence[Answer]) -> dict[str, Estimate]:
    """For each question and, if its pages show maps, each method. One map rates every method that gave it."""
    groups = defaultdict(list)
    for answer in sorted(answers, key=lambda a: (a.question, a.item)):
        item = items[answer.item]
        question, choices = item.questions[answer.question]
        names = [question]
        if item.stage == "attribution":
            names = [f"{m}, {question}" if answer.question else m for m in item.truth.split(METHOD_JOINER)]
        for name in names:
            groups[name, tuple(choices)].append(answer.answer)
    named = {}
    for (name, offered), values in groups.items():
        if all(choice.isdecimal() for choice in offered):
            ends = min(map(int, offered)), max(map(int, offered))
            named[f"mean: {name}"] = mean([int(value) for value in values], ".2f").within(*ends)
        if list(offered) == SCALE:
            named[f"rated 4 or 5: {name}"] = proportion([value in SCALE[3:] for value in values])
        elif list(offered) == PATTERNS:
            named["pattern kept"] = proportion([value == PATTERNS[0] for value in values])
        else:
            named |= {f"{choice}: {name}": proportion([v == choice for v in values]) for choice in offered}
    return named


def _agreement(items: Mapping[int, Item], answers: Sequence[Answer]) -> dict[str, Estimate]:
    """For choices and for ratings apart, with a bootstrap over the units."""
    named, rng = {}, np.random.default_rng(0)
    for numeric, kind in ((False, "choices"), (True, "ratings")):
        by_unit = defaultdict(list)
        for answer in answers:
            if (items[answer.item].questions[answer.question][1] == SCALE) == numeric:
                by_unit[answer.item, answer.question].append(answer.answer)
        units = list(by_unit.values())
        if math.isfinite(value := alpha(units, numeric)):
            again = [
                alpha([units[i] for i in rng.integers(len(units), size=len(units))], numeric)
                for _ in range(RESAMPLES)
            ]
            low, high = np.nanquantile(again, [0.025, 0.975])
            named[f"agreement between readers on {kind}, alpha"] = Estimate(
                value, low, high, len(units), ".2f"
            )
    return named
