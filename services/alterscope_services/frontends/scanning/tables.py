"""A scan's tiles for other programs, in level-0 pixels: a table, and objects for QuPath."""

import json
from typing import Any

from alterscope.text import as_csv
from alterscope_services.core.imaging.pictures import OUTLINE
from alterscope_services.frontends.scanning.findings import NOT_ASSESSED, Findings
from alterscope_services.frontends.scanning.grid import Place

DIGITS = 6


def tiles_csv(findings: Findings) -> bytes:
    classes = findings.model.classes
    prefix = "value" if findings.model.task == "regression" else "p"
    rows: list[list[object]] = [
        ["x", "y", "width", "height", "label", "out_of_domain", *(f"{prefix}_{name}" for name in classes)]
    ]
    for place, (labels, scores, outside) in findings.decisions.items():
        label = "; ".join(labels) if scores else NOT_ASSESSED
        # A value stays a number: as text, a minus sign would be escaped like the start of a formula.
        cells = [f"{score:.{DIGITS}f}" if prefix == "p" else score for score in scores] or [""] * len(classes)
        rows.append([*findings.grid.region(place), label, str(outside).lower(), *cells])
    return as_csv(rows).encode()


def tiles_geojson(findings: Findings) -> bytes:
    """One feature to a line, in the form that QuPath 0.4 and later export."""
    features = ",\n".join(json.dumps(_feature(findings, place)) for place in findings.decisions)
    return f'{{"type": "FeatureCollection", "features": [\n{features}\n]}}\n'.encode()


def _feature(findings: Findings, place: Place) -> dict[str, Any]:
    labels, scores, outside = findings.decisions[place]
    measurements = {name: round(s, DIGITS) for name, s in zip(findings.model.classes, scores, strict=False)}
    properties: dict[str, Any] = {
        "objectType": "tile",
        "measurements": measurements | {"Out of domain": int(outside)},
    }
    shown = [name for name in labels if findings.model.task == "multiclass" or name == findings.target]
    if shown:
        properties["classification"] = {"name": shown[0], "color": findings.colours[shown[0]]}
    elif not scores:
        properties["classification"] = {"name": NOT_ASSESSED, "color": OUTLINE}
    x, y, width, height = findings.grid.region(place)
    ring = [[x, y], [x + width, y], [x + width, y + height], [x, y + height], [x, y]]
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": properties,
    }
