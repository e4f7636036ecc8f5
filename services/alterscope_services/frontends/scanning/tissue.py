"""Telling tissue from glass, on an overview of the slide."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from alterscope_services.frontends.scanning.grid import CELL, Grid, Place

FINEST = 16  # samples along a tile; more would only add the scanner's noise
STAINED = 12  # the least spread of a pixel's three colours that isn't glass
STAINED_SHARE = 0.15  # of a tile that is classified for its stain alone
TEXTURED = 2.5  # the least deviation of brightness among a tile's CELL x CELL blocks that isn't glass
GLASS_DARKEST = 190  # in any colour
GLASS_CAST = 25  # the most by which a scanner's white balance spreads the colours of glass


def find_tissue(grid: Grid, overview: Image.Image) -> list[Place]:
    """The tiles that are stained, and those of fat, which is only thin membranes round empty cells.

    One faint tile is dust, or the rim of a section. Fat is a field of them.
    """
    blocks = grid.gather(overview, CELL)
    textured = blocks.mean(-1).std((2, 3)) >= TEXTURED
    side = min(FINEST, max(CELL, overview.width * grid.tile[0] // grid.size[0]))
    balanced = grid.gather(overview, side).astype(np.int16) - _cast(blocks[~textured])
    stained = (np.ptp(balanced, axis=-1) >= STAINED).mean((2, 3)) >= STAINED_SHARE
    faint = textured & ~stained
    enclosed = faint & _neighbours(faint | stained).all((2, 3))
    fat = faint & _neighbours(enclosed).any((2, 3))
    return [(row, column) for row, column in np.argwhere(stained | fat).tolist()]


def _cast(flat_tiles: np.ndarray) -> np.ndarray:
    """How much of each colour the glass has beyond grey. Pure white was never scanned, and doesn't count."""
    colours = flat_tiles.mean((1, 2))
    darkest = colours.min(1)
    glass = colours[(darkest >= GLASS_DARKEST) & (darkest < 255) & (np.ptp(colours, axis=1) <= GLASS_CAST)]
    typical = np.median(glass, axis=0) if len(glass) else np.zeros(3)
    return np.rint(typical - typical.min()).astype(np.int16)


def _neighbours(cells: np.ndarray) -> np.ndarray:
    """[rows, columns, 3, 3]"""
    return sliding_window_view(np.pad(cells, 1, "edge"), (3, 3))
