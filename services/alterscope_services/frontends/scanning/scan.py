"""A scan from end to end: a slide in, and a heat map, a table and a few explanations out."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from alterscope import AlterscopeError, Client, Model, Reason
from alterscope.client import OnProgress
from alterscope.files import write_atomically
from alterscope.results import Tile, read_record
from alterscope.slides import Slide, open_slide
from alterscope.text import as_csv
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.common_pb2 import ModelVersion
from alterscope_services.core.imaging.jpeg import preview
from alterscope_services.core.imaging.pictures import OUTLINE, colourise
from alterscope_services.core.imaging.png import png
from alterscope_services.core.reports.pages import report
from alterscope_services.frontends.scanning.grid import Grid

Tiles = dict[tuple[int, int], Tile]


@dataclass(frozen=True)
class Scan:
    slide: Path
    output: Path
    slide_microns: float | None
    model_microns: float | None
    target: str | None
    top: int
    allow_out_of_domain: bool


def scan_slide(client: Client, model: Model, scan: Scan, progress: OnProgress) -> str:
    """Write the results, and return their summary."""
    target = scan.target or model.classes[-1]
    if target not in model.classes:
        raise AlterscopeError(
            Reason.UNKNOWN_CLASS, f"--target is {target!r}; choose from {', '.join(model.classes)}"
        )
    if not (slide := open_slide(scan.slide)):
        raise AlterscopeError(
            Reason.UNREADABLE_IMAGE, f"{scan.slide} is no DICOM whole-slide object, pyramid TIFF or SVS file"
        )
    with slide:
        grid, tiles = Grid(slide, _tile_side(scan, model, slide)), Tiles()
        overview = grid.overview(progress)
        places = grid.tissue(overview)
        for place, tile in zip(
            places, grid.classify(client, model, places, scan.allow_out_of_domain), strict=True
        ):
            progress("Classifying tiles", len(tiles) / len(places))
            tiles[place] = tile
        scores = {place: t.prediction.probabilities[target] for place, t in tiles.items() if t.prediction}
        explained = []
        for earlier in filter(read_record, scan.output.glob("tile-*")):
            shutil.rmtree(earlier)
        for rank, place in enumerate(sorted(scores, key=scores.__getitem__, reverse=True)[: scan.top], 1):
            region = grid.region(*place)
            result = client.explain(
                slide.read(region, (model.input_size,) * 2),
                model.name,
                method="scim" if model.has_gradients else "lime",
                target=target,
                allow_out_of_domain=scan.allow_out_of_domain,
                progress=progress,
            )
            result.save(scan.output / f"tile-{rank}", {"slide_region": list(region)})
            explained.append((region, scores[place], result.overlay_png))

    called = sum(bool(t.prediction and t.prediction.label == target) for t in tiles.values())
    summary = (
        f"Of {len(tiles)} tiles with tissue, the model calls {called} {target}, and "
        f"{len(tiles) - len(scores)} were not assessed. There is no slide-level diagnosis."
    )
    heat = _heat_map(overview, grid.cell, tiles, scores)
    outside = scan.allow_out_of_domain and any(tile.out_of_domain for tile in tiles.values())
    page = report(
        "scan",
        summary,
        pb.Provenance(model=ModelVersion(name=model.name, hash=model.hash), out_of_domain=outside),
        overview=preview(overview),
        heat=preview(heat, 2048),
        scale=png(colourise(np.linspace(0, 1, 256)[None])),
        target=target,
        explained=explained,
        parameters={"tile side in level-0 pixels": grid.side},
    )
    write_atomically(scan.output / "heatmap.png", png(heat))
    write_atomically(scan.output / "tiles.csv", _table(grid, model, tiles))
    write_atomically(scan.output / "report.html", page.html.encode())
    return page.summary


def _tile_side(scan: Scan, model: Model, slide: Slide) -> int:
    microns = {
        "slide": scan.slide_microns or slide.microns_per_pixel or 0,
        "model": scan.model_microns or model.microns_per_pixel or 0,
    }
    if unknown := [f"--{name}-mpp" for name, value in microns.items() if not value]:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"the microns per pixel aren't recorded; pass {' and '.join(unknown)}"
        )
    side = round(model.input_size * microns["model"] / microns["slide"])
    if not 8 <= side <= min(slide.size):
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"a tile would be {side} px, in a slide of {slide.size[0]} x {slide.size[1]}; check the scales",
        )
    return side


def _heat_map(
    overview: Image.Image, cell: int, tiles: Tiles, scores: dict[tuple[int, int], float]
) -> Image.Image:
    """Assessed tiles are coloured, and refused ones are hatched."""
    values, state = np.zeros((2, overview.height // cell, overview.width // cell))
    for place in tiles:
        values[place], state[place] = scores.get(place, 0), 1 if place in scores else -1
    grey, state = ImageOps.grayscale(overview).convert("RGB"), state.repeat(cell, 0).repeat(cell, 1)
    coloured = Image.blend(grey, colourise(values).resize(overview.size, Image.Resampling.NEAREST), 0.7)
    picture = Image.composite(coloured, grey, Image.fromarray(state > 0))
    stripes = (
        np.add.outer(np.arange(overview.height), np.arange(overview.width)) // max(2, cell // 6) % 2 == 0
    )
    picture.paste(OUTLINE, mask=Image.fromarray(stripes & (state < 0)))
    return picture


def _table(grid: Grid, model: Model, tiles: Tiles) -> bytes:
    header = ["x", "y", "width", "height", "label", "out_of_domain", *(f"p_{c}" for c in model.classes)]
    rows = []
    for place, (prediction, outside) in tiles.items():
        label = prediction.label if prediction else "not assessed"
        probabilities = [f"{prediction.probabilities[c]:.6f}" if prediction else "" for c in model.classes]
        rows.append([*grid.region(*place), label, str(outside).lower(), *probabilities])
    return as_csv([header, *rows]).encode()
