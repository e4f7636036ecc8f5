"""A slide as levels of pixels, whatever its format."""

import contextlib
import functools
import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Protocol, Self

from PIL import Image

from alterscope.errors import AlterscopeError, Reason
from alterscope.pixels.refusals import check_pixels, reading
from alterscope.results import Region

TILE_SIDE = 4096  # a larger region is shrunk to this before it is sent
COARSEST_MICRONS = 50  # 72 or 300 dpi is no measurement
CACHED_PIXELS = 16_000_000  # of decoded tiles, for each level in use: 64 MB
LEVEL_SLACK = 1.02  # a level this much coarser than was asked for still serves


class Level(Protocol):
    size: tuple[int, int]
    factor: float | None  # by how much it is smaller than level 0, if the file says

    def read(self, box: Region) -> Image.Image:
        """A part, in the level's own pixels, as RGB. What was never scanned is white."""


class Slide:
    """Regions are in level-0 pixels. Threads may share a slide."""

    def __init__(
        self,
        levels: Sequence[Level],
        spacing: tuple[float, float] | None,
        files: Sequence[Path],
        closing: contextlib.ExitStack,
        is_picture: bool = False,
        is_fluorescent: bool = False,
    ) -> None:
        """`spacing` is microns across and down a pixel. A slide that `is_picture` needs no region."""
        self._levels = sorted(levels, key=lambda level: level.size, reverse=True)
        self.size = self._levels[0].size
        self._factors = [_factor(self.size, level) for level in self._levels]
        measured = spacing and all(0 < microns < COARSEST_MICRONS for microns in spacing)
        self.spacing = spacing if measured else None
        self.microns_per_pixel = self.spacing[0] if self.spacing else None
        self.files = files
        self.is_fluorescent = is_fluorescent
        self._is_picture = is_picture
        self._closing = closing.pop_all()

    @property
    def fingerprint(self) -> str:
        """It changes when any of the slide's files does, and reads none of them."""
        states = sorted((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in self.files)
        return hashlib.sha256(repr(states).encode()).hexdigest()

    def read(self, region: Region, size: tuple[int, int]) -> Image.Image:
        """The region as an RGB image of that size, from the coarsest level that has enough pixels."""
        x, y, width, height = region
        if min(x, y) < 0 or min(width, height) < 1 or x + width > self.size[0] or y + height > self.size[1]:
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT,
                f"region (x, y, width, height) = {tuple(region)} must be a non-empty part "
                f"of the {self.size[0]} x {self.size[1]} slide",
            )
        factor = self.shrinking(min(width / size[0], height / size[1]))
        level = self._levels[self._factors.index(factor)]
        # The region's edges fall between a coarse level's pixels. Resampling from them keeps it in place.
        right, bottom = min((x + width) / factor, level.size[0]), min((y + height) / factor, level.size[1])
        left, top = min(x / factor, level.size[0] - 1), min(y / factor, level.size[1] - 1)
        box = Region(int(left), int(top), math.ceil(right) - int(left), math.ceil(bottom) - int(top))
        check_pixels(box.width, box.height, "the region")
        with reading("the slide's pixel data"):
            stored = level.read(box)
        exact = left - box.x, top - box.y, right - box.x, bottom - box.y
        return stored.resize(size, Image.Resampling.BILINEAR, exact)

    def tile(self, region: Region | None) -> Image.Image:
        """What is sent to a server for a region."""
        if region is None and self._is_picture:
            return self.read(Region(0, 0, *self.size), self.size)
        if region is None:
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT,
                f"the image is a slide of {self.size[0]} x {self.size[1]}; give a region, or scan it",
            )
        scale = min(1, TILE_SIDE / max(1, region.width, region.height))
        return self.read(region, (math.ceil(region.width * scale), math.ceil(region.height * scale)))

    def shrinking(self, wanted: float) -> float:
        """By how much the level that is read for this reduction is smaller than level 0."""
        return max((factor for factor in self._factors if factor <= wanted * LEVEL_SLACK), default=1)

    def close(self) -> None:
        self._closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def mosaic(box: Region, tiles: Iterable[tuple[int, int, Image.Image | None]]) -> Image.Image:
    """The box, from the tiles that touch it, each with its left and top edges."""
    image = Image.new("RGB", (box.width, box.height), "white")
    for x, y, tile in tiles:
        if tile:
            image.paste(tile, (x - box.x, y - box.y))
    return image


def cached(
    decode: Callable[..., Image.Image | None], tile_size: tuple[int, int]
) -> Callable[..., Image.Image | None]:
    """Neighbouring regions share stored tiles, which are dear to decode."""
    return functools.lru_cache(max(1, CACHED_PIXELS // math.prod(tile_size)))(decode)


def _factor(full: tuple[int, int], level: Level) -> float:
    """A level's size is rounded, so the ratio of sizes only approaches its true, whole factor."""
    ratio = max(full) / level.size[full.index(max(full))]
    for factor in (2 ** round(math.log2(ratio)), round(ratio)):
        if all(abs(length / factor - small) <= 1 for length, small in zip(full, level.size, strict=True)):
            return factor
    return level.factor or ratio
