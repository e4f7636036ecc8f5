"""A scan's pictures. Each covers exactly the slide, so stretching it over the slide puts it in place."""

import io

import numpy as np
import tifffile
from PIL import Image, ImageOps

from alterscope_services.core.imaging.pictures import OUTLINE, colourise
from alterscope_services.frontends.scanning.findings import Findings
from alterscope_services.frontends.scanning.grid import Grid

OPACITY = 0.7  # of the colours, over the slide in grey
STRIPES = 6  # across a refused tile
PYRAMID_TILE = 256


def heat_map(findings: Findings, overview: Image.Image) -> Image.Image:
    low, high = findings.range
    shares = np.zeros(findings.grid.shape)
    for place, score in findings.scores.items():
        shares[place] = (score - low) / (high - low or 1)
    return _paint(findings, overview, np.asarray(colourise(shares)))


def class_map(findings: Findings, overview: Image.Image) -> Image.Image:
    """For a multiclass model, which gives each tile one class."""
    colours = np.zeros((*findings.grid.shape, 3), np.uint8)
    for place in findings.scores:
        colours[place] = findings.colours[findings.decisions[place].labels[0]]
    return _paint(findings, overview, colours)


def pyramid(picture: Image.Image, grid: Grid) -> bytes:
    """A tiled TIFF whose resolution gives it the slide's width and height in microns."""
    levels = [picture, picture.reduce(2)]
    while max(levels[-1].size) > PYRAMID_TILE:
        levels.append(levels[-1].reduce(2))
    centimetres = np.multiply(grid.size, grid.spacing) / 10_000
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for level in levels:
            across, down = level.size / centimetres
            writer.write(
                np.asarray(level),
                photometric="rgb",
                tile=(PYRAMID_TILE, PYRAMID_TILE),
                compression="zlib",
                compressionargs={"level": 1},
                subfiletype=0 if level is picture else tifffile.FILETYPE.REDUCEDIMAGE,
                resolution=(across, down),
                resolutionunit="CENTIMETER",
                metadata=None,
            )
    return file.getvalue()


def _paint(findings: Findings, overview: Image.Image, colours: np.ndarray) -> Image.Image:
    """Assessed tiles take their colours, and refused ones are hatched."""
    grid = findings.grid
    picture = ImageOps.grayscale(overview).convert("RGB")
    coloured = Image.blend(picture, Image.fromarray(grid.spread(colours, overview.size)), OPACITY)
    picture.paste(coloured, mask=Image.fromarray(grid.cover(findings.scores, overview.size)))
    period = max(4, 2 * overview.width // grid.shape[1] // STRIPES)
    y, x = np.ogrid[: overview.height, : overview.width]
    stripes = (x.astype(np.int32) + y.astype(np.int32)) % period < max(1, period // 4)
    refused = grid.cover(findings.refused, overview.size)
    picture.paste(OUTLINE, mask=Image.fromarray(stripes & refused))
    return picture
