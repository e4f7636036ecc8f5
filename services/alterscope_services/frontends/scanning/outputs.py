"""The files that a scan leaves."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from alterscope.results import RECORD_VERSION
from alterscope.results.parts import percent
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.common_pb2 import ModelVersion
from alterscope_services.core.imaging.jpeg import preview
from alterscope_services.core.imaging.pictures import colourise
from alterscope_services.core.imaging.png import png
from alterscope_services.core.reports.pages import report
from alterscope_services.frontends.scanning.findings import Findings, area
from alterscope_services.frontends.scanning.maps import class_map, heat_map, pyramid
from alterscope_services.frontends.scanning.tables import tiles_csv, tiles_geojson
from alterscope_services.frontends.scanning.top import TopTile

if TYPE_CHECKING:
    from pydicom import Dataset

HEAT_PYRAMID = "heatmap.tif"
PREVIEW_SIDE = 1200


def draw_files(
    findings: Findings, name: str, overview: Image.Image, top: Sequence[TopTile], level: Dataset | None
) -> tuple[dict[str, bytes], str]:
    """The files by name, and the report's summary. With the header of a DICOM `level`, its objects too."""
    model = findings.model
    maps = {"heatmap.png": heat_map(findings, overview)}
    if model.task == "multiclass":
        maps["classes.png"] = class_map(findings, overview)
    page = report(
        "scan",
        findings.summary,
        pb.Provenance(
            model=ModelVersion(name=model.name, hash=model.hash), image_name=name, caution=model.caution
        ),
        findings=findings,
        overview=preview(overview, PREVIEW_SIDE),
        maps={file: preview(picture, PREVIEW_SIDE) for file, picture in maps.items()},
        scale=png(colourise(np.linspace(0, 1, 256)[None])),
        top=top,
        preview=preview,
        area=area,
        score="{:.4g}".format if model.task == "regression" else percent,
    )
    files = {file: png(picture) for file, picture in maps.items()} | {
        HEAT_PYRAMID: pyramid(maps["heatmap.png"], findings.grid),
        "tiles.csv": tiles_csv(findings),
        "tiles.geojson": tiles_geojson(findings),
        "report.html": page.html.encode(),
    }
    if level is not None:
        from alterscope_services.frontends.scanning.dicom import scan_objects

        objects = scan_objects(findings, level, page.summary, overview, maps, top)
        files |= {item.name: item.content for item in objects}
    return files, page.summary


def make_record(
    findings: Findings, slide: Path, name: str, summary: str, top: Sequence[TopTile]
) -> dict[str, Any]:
    model, grid = findings.model, findings.grid
    return {
        "format_version": RECORD_VERSION,
        "kind": "scan",
        "summary": summary,
        "model": model.name,
        "model_hash": model.hash,
        "task": model.task,
        "classes": model.classes,
        "target": findings.target,
        "slide": {
            "name": name,
            "path": str(slide.absolute()),
            "size": grid.size,
            "microns_per_pixel": grid.spacing[0],
        },
        "model_microns_per_pixel": grid.model_microns,
        "tile_size": grid.tile,
        "tiles": {
            "tissue": len(findings.decisions),
            "assessed": len(findings.scores),
            "out_of_domain": findings.outside,
        },
        "out_of_domain": findings.is_out_of_domain,
        "areas_mm2": {label: round(value, 6) for label, value in findings.areas.items()},
        "tissue_mm2": round(findings.tissue_area, 6),
        "not_assessed_mm2": round(findings.unassessed_area, 6),
        "colours": findings.colours,
        "range": findings.range,
        "top": [
            {
                "region": tile.region,
                "score": tile.score,
                "explanation": tile.explanation.name,
                "counterfactual": tile.counterfactual
                and f"{tile.explanation.name}/{tile.counterfactual.name}",
            }
            for tile in top
        ],
    }
