"""A slide cut into tiles at a model's scale."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from alterscope import Region
from alterscope.client import OnProgress
from alterscope.slides import Slide

OVERVIEW_SIDE = 2048  # unless that would leave a tile fewer than CELL pixels
CELL = 4
READ_SIDE = 2048  # the most stored pixels along one read

type Place = tuple[int, int]  # a tile's row and column


@dataclass(frozen=True)
class Grid:
    """Each tile has a *cell*, and the cells cover the slide once.

    The last tile of a row or column moves back to lie within the slide, so its cell is only a part of it.
    """

    size: tuple[int, int]  # the slide's width and height, in level-0 pixels
    tile: tuple[int, int]  # a tile's
    spacing: tuple[float, float]  # microns across and down a level-0 pixel
    model_microns: float  # of a pixel that the model is given

    @property
    def shape(self) -> tuple[int, int]:
        return math.ceil(self.size[1] / self.tile[1]), math.ceil(self.size[0] / self.tile[0])

    def region(self, place: Place) -> Region:
        """What the model is given."""
        x, y, _, _ = self.cell(place)
        return Region(min(x, self.size[0] - self.tile[0]), min(y, self.size[1] - self.tile[1]), *self.tile)

    def cell(self, place: Place) -> Region:
        x, y = place[1] * self.tile[0], place[0] * self.tile[1]
        return Region(x, y, min(self.tile[0], self.size[0] - x), min(self.tile[1], self.size[1] - y))

    def area(self, place: Place) -> float:
        """Of the cell, in mm²."""
        return math.prod((*self.cell(place)[2:], *self.spacing)) / 1e6

    def spread(self, cells: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """A value for each cell, as a picture of that size that covers exactly the slide."""
        columns, rows = (
            ((np.arange(pixels) + 0.5) * length / pixels // side).astype(int)
            for pixels, length, side in zip(size, self.size, self.tile, strict=True)
        )
        return cells[np.ix_(rows, columns)]

    def cover(self, places: Iterable[Place], size: tuple[int, int]) -> np.ndarray:
        """Those cells, as a mask of that size."""
        cells = np.zeros(self.shape, bool)
        for place in places:
            cells[place] = True
        return self.spread(cells, size)

    def gather(self, picture: Image.Image, side: int) -> np.ndarray:
        """A picture of the slide as [rows, columns, side, side, 3]. Its edge fills the last tiles."""
        rows, columns = self.shape
        width = picture.width * columns * self.tile[0] / self.size[0]
        height = picture.height * rows * self.tile[1] / self.size[1]
        margins = (0, math.ceil(height) - picture.height), (0, math.ceil(width) - picture.width), (0, 0)
        padded = Image.fromarray(np.pad(np.asarray(picture), margins, "edge"))
        cells = padded.resize((columns * side, rows * side), Image.Resampling.BOX, (0, 0, width, height))
        return np.asarray(cells).reshape(rows, side, columns, side, 3).swapaxes(1, 2)


def read_overview(slide: Slide, grid: Grid, progress: OnProgress) -> Image.Image:
    """Exactly the slide, read in blocks: it may have no small level."""
    scale = min(1, max(OVERVIEW_SIDE / max(slide.size), CELL / min(grid.tile)))
    width, height = (max(1, round(length * scale)) for length in slide.size)
    across, down = slide.size[0] / width, slide.size[1] / height
    step = max(1, int(READ_SIDE * slide.shrinking(min(across, down)) * scale))
    picture = Image.new("RGB", (width, height))
    for top, left in itertools.product(range(0, height, step), range(0, width, step)):
        progress("Finding tissue", top / height)
        right, bottom = min(left + step, width), min(top + step, height)
        x, y = round(left * across), round(top * down)
        block = Region(x, y, round(right * across) - x, round(bottom * down) - y)
        picture.paste(slide.read(block, (right - left, bottom - top)), (left, top))
    return picture
