"""Explaining the tiles with the highest scores."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from alterscope import Client, Region
from alterscope.client import OnProgress
from alterscope.results import Result, read_record
from alterscope_services.frontends.scanning.findings import Findings
from alterscope_services.frontends.scanning.grid import Place


@dataclass(frozen=True)
class TopTile:
    region: Region
    score: float
    image: Image.Image
    explanation: Path  # the folder of a saved result
    counterfactual: Path | None

    @property
    def overlay(self) -> Image.Image:
        return _load(self.explanation / "overlay.png")

    @property
    def redrawn(self) -> Image.Image | None:
        return _load(self.counterfactual / "synthetic-counterfactual.png") if self.counterfactual else None

    @property
    def redrawn_title(self) -> str:
        found = self.counterfactual and read_record(self.counterfactual)["found"]
        return "Counterfactual" if found else "No counterfactual; the closest try"

    @property
    def summaries(self) -> list[str]:
        return [
            read_record(folder)["summary"] for folder in (self.explanation, self.counterfactual) if folder
        ]


@dataclass(frozen=True)
class TileExplainer:
    client: Client
    findings: Findings
    read: Callable[[Place], Image.Image]
    slide_name: str
    identity: dict[str, Any]  # of the scan; a saved result that has it is kept
    allow_out_of_domain: bool
    counterfactuals: bool
    progress: OnProgress

    def explain_top(self, count: int, output: Path) -> list[TopTile]:
        scores = self.findings.scores
        places = sorted(scores, key=scores.__getitem__, reverse=True)[:count]
        return [self._explain(place, output / f"tile-{rank}") for rank, place in enumerate(places, 1)]

    def _explain(self, place: Place, folder: Path) -> TopTile:
        model, region, image = self.findings.model, self.findings.grid.region(place), self.read(place)

        def save(call: Callable[..., Result], folder: Path) -> Path:
            notes = {"slide_region": list(region), "scan": self.identity}
            if not notes.items() <= read_record(folder).items():
                name = f"{self.slide_name} at ({region.x}, {region.y})"
                options = {"allow_out_of_domain": self.allow_out_of_domain, "progress": self.progress}
                call(image, model.name, name=name, **options).save(folder, notes)
            return folder

        save(partial(self.client.explain, method=model.methods[0].name, target=self.findings.target), folder)
        turned = None
        if self.counterfactuals and model.counterfactuals and (aim := self._aim(place)) is not None:
            turned = save(partial(self.client.counterfactual, **aim), folder / "counterfactual")
        return TopTile(region, self.findings.scores[place], image, folder, turned)

    def _aim(self, place: Place) -> dict[str, Any] | None:
        """Across the target's boundary or, for a regression, to the slide's median if that is elsewhere."""
        findings = self.findings
        if findings.model.task == "regression":
            median = statistics.median(findings.scores.values())
            return {"target": findings.target, "value": median} if median != findings.scores[place] else None
        if findings.model.task == "multiclass" and findings.target in findings.decisions[place].labels:
            return {}  # to the runner-up
        return {"target": findings.target}


def _load(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGB")
