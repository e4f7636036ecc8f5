"""An evaluation's findings, and how they are saved."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jinja2 import ChoiceLoader, PackageLoader

from alterscope.files import write_atomically
from alterscope.v1.orchestrator_pb2 import Provenance
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.estimates import Estimate, mean, proportion
from alterscope_services.core.imaging.jpeg import preview
from alterscope_services.core.imaging.pictures import sheet
from alterscope_services.core.reports.pages import PAGES

SHEET_IMAGES = 8  # the first of a fixed shuffle; nobody picks them


@dataclass
class Column:
    """The observations of one direction, class or method, by measure."""

    observed: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    computed: dict[str, Estimate] = field(default_factory=dict)
    pictures: list[Sequence[np.ndarray]] = field(default_factory=list)

    def add(self, measure: str, value: float | bool | np.bool_ | np.floating) -> None:
        self.observed[measure].append(bool(value) if isinstance(value, bool | np.bool_) else float(value))

    def show(self, *images: np.ndarray) -> None:
        if len(self.pictures) < SHEET_IMAGES:
            self.pictures.append(images)

    def estimates(self) -> dict[str, Estimate]:
        summarised = {
            measure: proportion(np.array(values)) if isinstance(values[0], bool) else mean(values)
            for measure, values in self.observed.items()
        }
        return summarised | self.computed


@dataclass
class Section:
    title: str
    note: str
    legend: str = ""  # of the sheets' rows
    synthetic: bool = True
    columns: dict[str, Column] = field(default_factory=lambda: defaultdict(Column))


def save_evaluation(
    folder: Path, bundle: Bundle, sections: list[Section], settings: dict[str, object]
) -> Path:
    """Write `evaluation.json` and `evaluation.html`, and return the latter."""
    tables = {s.title: {name: s.columns[name].estimates() for name in sorted(s.columns)} for s in sections}
    sheets = {
        s.title: {
            n: preview(sheet(list(zip(*c.pictures, strict=True))), 2048)
            for n, c in s.columns.items()
            if c.pictures
        }
        for s in sections
    }
    record = {
        "format_version": 1,
        "model": bundle.name,
        "model_hash": bundle.hash,
        **settings,
        "sections": tables,
    }
    write_atomically(folder / "evaluation.json", json.dumps(record, indent=2, default=_to_json).encode())
    loaders = [
        PackageLoader("alterscope_services.offline.evaluation"),
        PackageLoader("alterscope_services.core.reports"),
    ]
    page = (
        PAGES.overlay(loader=ChoiceLoader(loaders))
        .get_template("evaluation.html")
        .render(
            summary="Each figure has its 95% interval, which treats the n images as independent.",
            provenance=Provenance(model=bundle.version),
            parameters=settings,
            sections=sections,
            tables=tables,
            sheets=sheets,
        )
    )
    write_atomically(folder / "evaluation.html", page.encode())
    return folder / "evaluation.html"


def _to_json(estimate: Estimate) -> dict[str, float | None]:
    fields = {"value": estimate.value, "low": estimate.low, "high": estimate.high, "count": estimate.count}
    return {name: None if not math.isfinite(value) else value for name, value in fields.items()}
