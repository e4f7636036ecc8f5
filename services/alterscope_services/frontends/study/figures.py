"""A study's figures, from its finished answers."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    Design,
    Features,
)
from alterscope_services.frontends.study.store import Answer, Item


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
    for stage in STAGES:
        chosen = [
            a for a in answers if items[a.item].stage == stage and items[a.item].questions[a.question][1]
        ]
        if not chosen:
            continue
        if stage == "turing":
            named = turing([(items[a.item].truth, a.answer) for a in chosen])
        elif stage == "features" and design.features:
            named = _features(design.features, items, chosen)
        else:
            named = _ratings(items, chosen)
        yield from (
            Figure(stage, name, estimate) for name, estimate in (named | _agreement(items, chosen)).items()
        )


def turing(pairs: Sequence[tuple[str, str]]) -> dict[str, Estimate]:
    """From each answer's truth and what was said. "Can't tell" is never correct."""
    return {
        "accuracy": proportion([truth == said for truth, said in pairs]),
        "fool rate": proportion([said != SYNTHETIC for truth, said in pairs if truth == SYNTHETIC]),
        "real images called real": proportion([said == REAL for truth, said in pairs if truth == REAL]),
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

    def disagreement(values: Sequence[str]) -> float:
        counts = Counter(values)
        pairs = (
            m * n * ((int(a) - int(b)) ** 2 if numeric else a != b)
            for a, m in counts.items()
            for b, n in counts.items()
        )
        return sum(pairs) / max(1, len(values) - 1)

    units = [unit for unit in units if len(unit) > 1]
    expected = disagreement([value for unit in units for value in unit])
    return 1 - sum(map(disagreement, units)) / expected if expected else math.nan


def _features(design: Features, items: Mapping[int, Item], answers: Sequence[Answer]) -> dict[str, Estimate]:
    weights = np.array(list(design.weights.values()))
    shares: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for answer in answers:
        shares[answer.item][answer.reader] += (
            weights[answer.question] / weights.sum() * (answer.answer == PRESENT)
        )
    indices = {item: mean(list(shares[item].values()), ".1%").within(0, 1) for item in sorted(shares)}
    named = {f"S of item {item}, drawn as {items[item].truth}": index for item, index in indices.items()}
    return (
        diagnosis(
            [(items[item].truth == design.positive, s.value) for item, s in indices.items()], design.threshold
        )
        | named
    )


def _ratings(items: Mapping[int, Item], answers: Sequence[Answer]) -> dict[str, Estimate]:
    groups, named = defaultdict(list), {}
    for answer in answers:
        item = items[answer.item]
        groups[item.truth or item.questions[answer.question][0]].append(answer.answer)
    for name, values in groups.items():
        if values[0] in PATTERNS:
            named["pattern kept"] = proportion([value == PATTERNS[0] for value in values])
        else:
            named[f"mean: {name}"] = mean([int(value) for value in values], ".2f").within(1, 5)
            named[f"rated 4 or 5: {name}"] = proportion([value in SCALE[3:] for value in values])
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
                for _ in range(300)
            ]
            low, high = np.nanquantile(again, [0.025, 0.975])
            named[f"agreement between readers on {kind}, alpha"] = Estimate(
                value, low, high, len(units), ".2f"
            )
    return named
