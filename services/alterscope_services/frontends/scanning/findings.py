"""What the tiles of a slide add up to."""

import colorsys
from dataclasses import dataclass
from functools import cached_property

from PIL import ImageColor

from alterscope import Model
from alterscope_services.frontends.scanning.grid import Grid, Place
from alterscope_services.frontends.scanning.tiles import Decision

NOT_ASSESSED = "not assessed"
MUCH = 0.2  # the share of the tissue outside the model's domain from which the report opens with that
# Okabe and Ito's colours for colour-blind readers, with purple for their orange, which over tissue looks
# like the first. That one is the target's.
COLOURS = ("#d55e00", "#f0e442", "#cc79a7", "#5b2c8f", "#0072b2", "#009e73", "#56b4e9")
GOLDEN_TURN = 0.381966  # hues this far apart never crowd, however many there are

type Colour = tuple[int, ...]


@dataclass(frozen=True)
class Findings:
    model: Model
    target: str
    grid: Grid
    decisions: dict[Place, Decision]  # on every tile that holds tissue

    @cached_property
    def scores(self) -> dict[Place, float]:
        """The target's probability or value in each tile that was assessed."""
        index = self.model.classes.index(self.target)
        return {
            place: decision.scores[index] for place, decision in self.decisions.items() if decision.scores
        }

    @property
    def refused(self) -> list[Place]:
        return [place for place in self.decisions if place not in self.scores]

    @cached_property
    def range(self) -> tuple[float, float]:
        """The scores at the two ends of the heat map's colours."""
        if self.model.task != "regression" or not self.scores:
            return 0, 1
        return min(self.scores.values()), max(self.scores.values())

    @cached_property
    def areas(self) -> dict[str, float]:
        """The mm² of the tiles that are given each class. A regression has none."""
        areas = dict.fromkeys(self.model.classes if self.model.task != "regression" else (), 0.0)
        for place, decision in self.decisions.items():
            for label in decision.labels:
                areas[label] += self.grid.area(place)
        return areas

    @cached_property
    def tissue_area(self) -> float:
        return sum(map(self.grid.area, self.decisions))

    @cached_property
    def unassessed_area(self) -> float:
        return sum(map(self.grid.area, self.refused))

    @cached_property
    def outside(self) -> int:
        """How many tiles are outside the model's domain, whether or not they were assessed."""
        return len([decision for decision in self.decisions.values() if decision.out_of_domain])

    @property
    def is_out_of_domain(self) -> bool:
        return self.outside > 0 and self.outside >= MUCH * len(self.decisions)

    @cached_property
    def colours(self) -> dict[str, Colour]:
        ordered = sorted(self.model.classes, key=lambda name: name != self.target)
        if len(ordered) == 2:  # vermilion against blue
            return {ordered[0]: _colour(0), ordered[1]: _colour(4)}
        return {name: _colour(index) for index, name in enumerate(ordered)}

    @property
    def summary(self) -> str:
        return " ".join(filter(None, [self._warning(), self._answer(), "There is no slide-level diagnosis."]))

    def _warning(self) -> str:
        if not self.is_out_of_domain:
            return ""
        return (
            f"{self.outside / len(self.decisions):.0%} of the tissue is outside the model's domain, "
            "so this scan may mean nothing."
        )

    def _answer(self) -> str:
        if not self.decisions:
            return "No tissue was found."
        if self.model.task != "regression":
            called = len([decision for decision in self.decisions.values() if self.target in decision.labels])
            answer = f"the model calls {called} {self.target}"
        elif self.scores:
            answer = f"the model's {self.target} runs from {self.range[0]:.4g} to {self.range[1]:.4g}"
        else:
            answer = f"the model gives none a {self.target}"
        refused = len(self.refused)
        text = f"Of {len(self.decisions)} tiles with tissue, {answer}, and {refused} were not assessed."
        if self.areas:
            text += f" That is {area(self.areas[self.target])} of {self.target} in {area(self.tissue_area)}."
        if self.outside > refused and not self.is_out_of_domain:
            text += f" {self.outside} tiles outside the model's domain are counted in."
        return text


def area(square_millimetres: float) -> str:
    return f"{square_millimetres:.3g} mm²" if square_millimetres < 100 else f"{square_millimetres:.0f} mm²"


def _colour(index: int) -> Colour:
    if index < len(COLOURS):
        return ImageColor.getrgb(COLOURS[index])
    return tuple(round(255 * share) for share in colorsys.hsv_to_rgb(index * GOLDEN_TURN % 1, 0.7, 0.6))
