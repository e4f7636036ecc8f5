"""Scanning every slide under a folder."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from alterscope import AlterscopeError, Client, Model, Reason
from alterscope.client import OnProgress
from alterscope.files import write_atomically
from alterscope.slides import find_slides
from alterscope.text import as_csv, printable
from alterscope_services.frontends.scanning.outputs import HEAT_PYRAMID
from alterscope_services.frontends.scanning.scan import Scan, scan_slide

# These are one slide's own. Any other would fail for every slide alike, and ends the run.
SLIDE_FAULTS = (
    Reason.UNREADABLE_IMAGE,
    Reason.LIMIT_EXCEEDED,
    Reason.INVALID_ARGUMENT,
    Reason.ALREADY_EXISTS,
    Reason.OUT_OF_DOMAIN,
)
TOTALS = ("tissue_mm2", "not_assessed_mm2")


def list_slides(path: Path) -> list[Path]:
    """The path itself if it is one slide. An earlier scan's heat map is no slide."""
    slides = [slide for slide in find_slides(path) if slide.name != HEAT_PYRAMID] if path.is_dir() else [path]
    if not slides:
        raise AlterscopeError(Reason.UNREADABLE_IMAGE, f"there is no slide in {path}")
    return slides


def scan_folder(
    client: Client, model: Model, scan: Scan, slides: list[Path], progress: OnProgress
) -> Iterator[tuple[Scan, dict[str, Any] | AlterscopeError]]:
    """Each slide's record or error. `scan` names the folders; `slides.csv` gets a row for each slide."""
    classes = model.classes if model.task != "regression" else []
    rows: list[list[object]] = [["slide", "error", "out_of_domain", *TOTALS, *(f"{c}_mm2" for c in classes)]]
    for slide in slides:
        relative = slide.relative_to(scan.slide) if slide != scan.slide else Path(slide.absolute().name)
        one = dataclasses.replace(scan, slide=slide, output=scan.output / f"{relative}.scan")
        outcome: dict[str, Any] | AlterscopeError
        try:
            outcome = scan_slide(client, model, one, progress)
            areas = [*(outcome[total] for total in TOTALS), *outcome["areas_mm2"].values()]
            rows.append([printable(str(relative)), "", str(outcome["out_of_domain"]).lower(), *areas])
        except AlterscopeError as error:
            if error.reason not in SLIDE_FAULTS:
                raise
            outcome = error
            rows.append([printable(str(relative)), printable(error.message), *[""] * (len(rows[0]) - 2)])
        write_atomically(scan.output / "slides.csv", as_csv(rows).encode())
        yield one, outcome
