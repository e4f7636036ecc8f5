"""A scan from end to end: a slide in, and maps, areas, tables and a few explanations out."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from alterscope import AlterscopeError, Client, Model, Reason
from alterscope.client import OnProgress
from alterscope.files import write_atomically
from alterscope.pixels.refusals import fluorescence
from alterscope.results import RECORD, Tile, read_record
from alterscope.slides import Slide, dicom_series, require_slide
from alterscope.text import printable
from alterscope_services.frontends.scanning.findings import Findings
from alterscope_services.frontends.scanning.grid import Grid, Place, read_overview
from alterscope_services.frontends.scanning.outputs import draw_files, make_record
from alterscope_services.frontends.scanning.tiles import JOURNAL, classify_places, open_journal
from alterscope_services.frontends.scanning.tissue import find_tissue
from alterscope_services.frontends.scanning.top import TileExplainer

if TYPE_CHECKING:
    from pydicom import Dataset

LOCAL_CALLERS = 3  # one batch is classified while the next ones are read
SMALLEST_TILE = 8  # level-0 pixels; below that a scale is surely wrong


@dataclass(frozen=True)
class Scan:
    slide: Path
    output: Path
    slide_microns: float | None = None
    model_microns: float | None = None
    target: str | None = None
    top: int = 5
    allow_out_of_domain: bool = False
    counterfactuals: bool = True
    dicom: bool = False
    force: bool = False
    callers: int = LOCAL_CALLERS  # batches that are under way at once


def scan_slide(client: Client, model: Model, scan: Scan, progress: OnProgress) -> dict[str, Any]:
    """Write the results, and return their record. An interrupted scan goes on, and a finished one stays."""
    target = check_model(model, scan.target)
    with require_slide(scan.slide) as slide:
        if slide.is_fluorescent:
            raise fluorescence("its optical path is epifluorescence")
        level = _full_level(scan.slide) if scan.dicom else None
        grid = _make_grid(scan, model, slide)
        name = printable(scan.slide.absolute().name)
        # The first decides each tile's answer, and the second all the rest.
        tiling = {
            "slide": slide.fingerprint,
            "model": model.hash,
            "tile_size": list(grid.tile),
            "allow_out_of_domain": scan.allow_out_of_domain,
        }
        options = tiling | {
            "spacing": list(grid.spacing),
            "target": target,
            "top": scan.top,
            "counterfactuals": scan.counterfactuals,
            "dicom": scan.dicom,
        }
        if not scan.force and (record := _finished(scan.output, options)):
            return record

        def read(place: Place) -> Image.Image:
            return slide.read(grid.region(place), model.input_shape[::-1])

        def classify(places: Sequence[Place]) -> list[Tile]:
            tiles = np.stack([np.asarray(read(place)) for place in places])
            return client.classify_tiles(tiles, model, allow_out_of_domain=scan.allow_out_of_domain)

        with open_journal(scan.output, tiling) as journal:
            overview = read_overview(slide, grid, progress)
            decisions = classify_places(
                find_tissue(grid, overview), classify, journal, scan.callers, progress
            )
            findings = Findings(model, target, grid, decisions)
            _clear(scan.output, options)
            explainer = TileExplainer(
                client,
                findings,
                read,
                name,
                options,
                scan.allow_out_of_domain,
                scan.counterfactuals,
                progress,
            )
            top = explainer.explain_top(scan.top, scan.output)
            files, summary = draw_files(findings, name, overview, top, level)
            for file, content in files.items():
                write_atomically(scan.output / file, content)
            record = make_record(findings, scan.slide, name, summary, top)
            record |= {"options": options, "files": sorted(files)}
            write_atomically(scan.output / RECORD, (json.dumps(record, indent=2) + "\n").encode())
    return read_record(scan.output)


def check_model(model: Model, target: str | None) -> str:
    """Refuse what would fail on any slide, and return the target."""
    if not model.classifies or model.locator:
        why = "looks for one structure in a photograph" if model.locator else "has no classifier"
        raise AlterscopeError(Reason.UNSUPPORTED_BY_MODEL, f"{model.name} {why}, so it can't scan a slide")
    if target and target not in model.classes:
        raise AlterscopeError(
            Reason.UNKNOWN_CLASS, f"--target is {target!r}; choose from {', '.join(model.classes)}"
        )
    return target or model.classes[-1]


def _full_level(slide: Path) -> Dataset:
    from alterscope.slides.dicom import find_levels

    if not (series := dicom_series(slide)):
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, "DICOM results go into their slide's study, and this slide isn't DICOM"
        )
    return find_levels(series)[0][0].header


def _make_grid(scan: Scan, model: Model, slide: Slide) -> Grid:
    spacing = (scan.slide_microns, scan.slide_microns) if scan.slide_microns else slide.spacing
    microns = scan.model_microns or model.microns_per_pixel
    if not (spacing and microns):
        unknown = [flag for flag, value in (("--slide-mpp", spacing), ("--model-mpp", microns)) if not value]
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"the microns per pixel aren't recorded; pass {' and '.join(unknown)}"
        )
    width, height = np.multiply(model.input_shape[::-1], microns) / spacing
    if not all(
        SMALLEST_TILE <= side < length + 0.5 for side, length in zip((width, height), slide.size, strict=True)
    ):
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"a tile would be {width:.0f} x {height:.0f} px, "
            f"in a slide of {slide.size[0]} x {slide.size[1]}; check the scales",
        )
    return Grid(slide.size, (round(width), round(height)), spacing, microns)


def _finished(output: Path, options: dict[str, Any]) -> dict[str, Any] | None:
    """The record of this very scan, if all of it is there. Any other result is left alone."""
    record = read_record(output)
    if record.get("options") == options:
        return record if all((output / name).is_file() for name in record["files"]) else None
    if record or ((output / "report.html").exists() and not (output / JOURNAL).exists()):
        raise AlterscopeError(
            Reason.ALREADY_EXISTS, f"{output} holds another result; choose another -o or pass --force"
        )
    return None


def _clear(output: Path, options: dict[str, Any]) -> None:
    """Remove an earlier result, but for the tiles that this scan explained before it was interrupted."""
    earlier = read_record(output)
    (output / RECORD).unlink(missing_ok=True)
    for name in earlier.get("files", ()):
        (output / Path(name).name).unlink(missing_ok=True)
    for folder in output.glob("tile-*"):
        if (record := read_record(folder)) and (earlier or record.get("scan") != options):
            shutil.rmtree(folder)
