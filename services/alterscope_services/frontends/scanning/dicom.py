"""A scan as DICOM objects for the slide's study: a Segmentation, a report of the areas, and pictures."""

import json
import statistics
from collections.abc import Mapping, Sequence

from highdicom import sr
from PIL import Image, ImageDraw
from pydicom import Dataset
from pydicom.sr.coding import Code

from alterscope.v1.common_pb2 import ModelVersion
from alterscope.v1.orchestrator_pb2 import DicomObject
from alterscope_services.core.dicom.captures import SYNTHETIC, capture, font
from alterscope_services.core.dicom.objects import Analysis
from alterscope_services.core.dicom.report import MODELS_UNITS, SCHEME, class_code, measurement_report
from alterscope_services.core.dicom.slide_segmentation import Segment, slide_segmentation
from alterscope_services.core.dicom.source import Source
from alterscope_services.core.imaging.pictures import OUTLINE
from alterscope_services.frontends.scanning.findings import Colour, Findings, area
from alterscope_services.frontends.scanning.top import TopTile

SQUARE_MILLIMETRES = Code("mm2", "UCUM", "square millimeter")
ASSESSED = Code("ASSESSED", SCHEME, "Tissue that the AI model assessed")
NOT_ASSESSED = Code("NOTASSESSED", SCHEME, "Tissue outside the AI model's domain")
TISSUE_AREA = Code("TISSUEAREA", SCHEME, "Area of the tiles with tissue")
NOT_ASSESSED_AREA = Code("NOTASSESSEDAREA", SCHEME, "Area of the tiles that were not assessed")
GREY = (160, 160, 160)
LEGEND_WIDTH = 285  # a quarter of a picture's
LEGEND_LINE = 26


def scan_objects(
    findings: Findings,
    level: Dataset,
    summary: str,
    overview: Image.Image,
    maps: Mapping[str, Image.Image],
    top: Sequence[TopTile],
) -> list[DicomObject]:
    """`level` is the header of the slide's level 0."""
    model, grid = findings.model, findings.grid
    parameters = {"target": findings.target, "tile_size": grid.tile, "model_mpp": grid.model_microns}
    analysis = Analysis(
        Source.of(level, [overview.tobytes()]),
        ModelVersion(name=model.name, hash=model.hash),
        "Slide scan",
        json.dumps(parameters),
    )
    objects = [measurement_report(analysis, summary, _measurements(findings), [])]
    if segments := _segments(findings, overview.size):
        objects.append(slide_segmentation(analysis, level, grid.spacing, segments))
    panels = {"The slide": overview, f"{findings.target}: dark is low": maps["heatmap.png"]}
    lines = [summary]
    if "classes.png" in maps:
        panels["Each tile's class"] = maps["classes.png"]
        panels["Key"] = _legend(findings.colours)
    if findings.areas:
        lines.append(", ".join(f"{name} {area(value)}" for name, value in findings.areas.items()))
    objects.append(capture(analysis, 1, lines, panels))
    for rank, tile in enumerate(top, 1):
        x, y, width, height = tile.region
        place = f"Tile {rank}: {width} x {height} pixels at ({x}, {y}) of the slide's full resolution."
        panels = {"The tile": tile.image, "The model's evidence": tile.overlay}
        if tile.redrawn:
            panels[f"{SYNTHETIC}: {tile.redrawn_title.lower()}"] = tile.redrawn
        objects.append(capture(analysis, 1 + rank, [place, *tile.summaries], panels))
    return objects


def _legend(colours: Mapping[str, Colour]) -> Image.Image:
    """Each class's name beside its colour, for a picture that must carry its own key."""
    picture = Image.new("RGB", (LEGEND_WIDTH, LEGEND_LINE * len(colours)))
    draw, swatch = ImageDraw.Draw(picture), LEGEND_LINE * 3 // 4
    for row, (name, colour) in enumerate(colours.items()):
        draw.rectangle((0, row * LEGEND_LINE, swatch, row * LEGEND_LINE + swatch), colour)
        draw.text((LEGEND_LINE, row * LEGEND_LINE), name, "white", font(swatch))
    return picture


def _measurements(findings: Findings) -> list[sr.Measurement]:
    areas = [
        (class_code("A", name, f"Area that the model calls {name}"), value)
        for name, value in findings.areas.items()
    ]
    areas += [(TISSUE_AREA, findings.tissue_area), (NOT_ASSESSED_AREA, findings.unassessed_area)]
    measurements = [sr.Measurement(name, round(value, 6), SQUARE_MILLIMETRES) for name, value in areas]
    if findings.model.task == "regression" and findings.scores:
        name = class_code("M", findings.target, f"Median model estimate of {findings.target}")
        median = float(f"{statistics.median(findings.scores.values()):.6g}")
        measurements.append(sr.Measurement(name, median, MODELS_UNITS))
    return measurements


def _segments(findings: Findings, size: tuple[int, int]) -> list[Segment]:
    """One for each class that was found, and one for what wasn't assessed. A regression has no classes."""
    groups = [
        (
            name,
            class_code("C", name, name),
            findings.colours[name],
            [place for place, decision in findings.decisions.items() if name in decision.labels],
        )
        for name in findings.areas
    ]
    if not any(findings.areas.values()):
        groups.append(("assessed", ASSESSED, GREY, list(findings.scores)))
    groups.append(("not assessed", NOT_ASSESSED, OUTLINE, findings.refused))
    return [
        Segment(label, kind, colour, findings.grid.cover(places, size))
        for label, kind, colour, places in groups
        if places
    ]
