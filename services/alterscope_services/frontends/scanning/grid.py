"""A slide cut into tiles, and the model's decision on those that hold tissue."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from PIL import Image

from alterscope import Client, Model, Region
from alterscope.client import OnProgress
from alterscope.prefetch import prefetch
from alterscope.results import Tile
from alterscope.slides import Slide

OVERVIEW_SIDE = 2048
READ_SIDE = 2048  # the most stored pixels along one read
STAINED = 12  # the least spread of a pixel's three colours that isn't glass
TISSUE = 0.15  # the least stained share of a tile that is classified
BATCH = 16
READERS = 3


@dataclass(frozen=True)
class Grid:
    """Tiles of `side` level-0 pixels. The last of a row or column moves back to lie within the slide."""

    slide: Slide
    side: int

    @property
    def shape(self) -> tuple[int, int]:
        return -(-self.slide.size[1] // self.side), -(-self.slide.size[0] // self.side)

    @property
    def cell(self) -> int:
        """The side of a tile in the overview."""
        return min(self.side, 64, max(4, OVERVIEW_SIDE // max(self.shape)))

    def region(self, row: int, column: int) -> Region:
        x, y = (
            min(i * self.side, length - self.side)
            for i, length in zip((column, row), self.slide.size, strict=True)
        )
        return Region(x, y, self.side, self.side)

    def overview(self, progress: OnProgress) -> Image.Image:
        """The slide at `cell` pixels to a tile, read in blocks: it may have no small level."""
        (width, height), scale = self.slide.size, self.cell / self.side
        picture = Image.new("RGB", (self.shape[1] * self.cell, self.shape[0] * self.cell), "white")
        step = max(1, int(READ_SIDE * self.slide.shrinking(1 / scale) / self.side)) * self.side
        for y, x in itertools.product(range(0, height, step), range(0, width, step)):
            progress("Finding tissue", y / height)
            block = Region(x, y, min(step, width - x), min(step, height - y))
            size = max(1, round(block.width * scale)), max(1, round(block.height * scale))
            picture.paste(self.slide.read(block, size), (round(x * scale), round(y * scale)))
        return picture

    def tissue(self, overview: Image.Image) -> list[tuple[int, int]]:
        """The row and column of each tile that holds tissue."""
        stained = np.ptp(np.array(overview.split()), axis=0) >= STAINED
        shares = stained.reshape(self.shape[0], self.cell, self.shape[1], self.cell).mean((1, 3))
        return [(row, column) for row, column in np.argwhere(shares >= TISSUE).tolist()]

    def classify(
        self, client: Client, model: Model, places: list[tuple[int, int]], allow_out_of_domain: bool
    ) -> Iterator[Tile]:
        """Some batches are read while others are classified."""

        def work(batch: list[tuple[int, int]]) -> list[Tile]:
            tiles = np.array(
                [self.slide.read(self.region(*place), (model.input_size,) * 2) for place in batch]
            )
            return client.classify_tiles(tiles, model, allow_out_of_domain=allow_out_of_domain)

        batches = (places[start : start + BATCH] for start in range(0, len(places), BATCH))
        with ThreadPoolExecutor(READERS) as pool:
            for future in prefetch(pool, work, batches, READERS + 1):
                yield from future.result()
