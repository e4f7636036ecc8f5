"""A scan's folder as layers to lay over its slide. A layer has one pixel for each cell of the scan's grid."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from alterscope.results import read_record
from alterscope_services.core.imaging.pictures import colourise
from alterscope_services.core.imaging.png import png
from alterscope_services.core.reports.pages import data_url

OPAQUE = 255
NOT_ASSESSED = (128, 128, 128)  # no class, and no heat, is grey


def scan_layers(folder: Path) -> dict[str, Any]:
    record = read_record(folder)
    size, tile = record["slide"]["size"], record["tile_size"]
    columns, rows = (math.ceil(length / side) for length, side in zip(size, tile, strict=True))
    scores = np.full((rows, columns, len(record["classes"])), np.nan)
    ground = np.zeros((rows, columns, 4), np.uint8)  # clear but for the tissue that wasn't assessed
    called = ground.copy()
    for feature in json.loads((folder / "tiles.geojson").read_bytes())["features"]:
        x, y = feature["geometry"]["coordinates"][0][0]
        # The last tile of a row may have moved back, and is still the last.
        place = math.ceil(y / tile[1]), math.ceil(x / tile[0])
        found = feature["properties"]
        if record["classes"][0] not in found["measurements"]:
            ground[place] = called[place] = (*NOT_ASSESSED, OPAQUE)
            continue
        scores[place] = [found["measurements"][name] for name in record["classes"]]
        if "classification" in found:
            called[place] = (*found["classification"]["color"], OPAQUE)

    layers = [_heat(record, name, scores[..., i], ground) for i, name in enumerate(record["classes"])]
    layers.sort(key=lambda layer: layer["target"] != record["target"])
    if record["task"] == "multiclass":
        swatches = [
            [f"{n}, {record['areas_mm2'][n]:.3g} mm²", record["colours"][n]] for n in record["classes"]
        ]
        layers.insert(0, {"title": "Classes", "picture": data_url(png(called)), "swatches": swatches})
    return {
        "summary": record["summary"],
        "report": (folder / "report.html").read_text("utf-8"),
        "tile": tile,
        "grid": [columns, rows],
        "layers": layers,
        "notAssessed": NOT_ASSESSED if record["tiles"]["assessed"] < record["tiles"]["tissue"] else None,
        "allowed": record["options"]["allow_out_of_domain"],
    }


def _heat(record: dict[str, Any], name: str, scores: np.ndarray, ground: np.ndarray) -> dict[str, Any]:
    assessed = ~np.isnan(scores)
    low, high, words = 0.0, 1.0, ["0%", "50%", "100%"]
    if record["task"] == "regression" and assessed.any():
        low, high = scores[assessed].min(), scores[assessed].max()
        words = [f"{low:.4g}", f"{high:.4g}"]
    colours = colourise((np.nan_to_num(scores) - low) / (high - low or 1)).convert("RGBA")
    return {
        "title": name if record["task"] == "regression" else f"Probability of {name}",
        "target": name,
        "picture": data_url(png(np.where(assessed[..., None], np.asarray(colours), ground))),
        "key": {"picture": data_url(png(colourise(np.linspace(0, 1, 256)[None]))), "words": words},
    }
