"""Results as matplotlib figures, for papers and notebooks."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from alterscope.errors import not_installed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PANEL_INCHES = 3.6
CHARACTERS_PER_PANEL = 44
STRONGEST_TINT = 0.7  # of a map over its image, whose own colours must stay visible
BRIGHTEST = 0.995  # the quantile at a colour bar's end; a few extreme pixels would leave the rest dark


@dataclass(frozen=True)
class Heat:
    values: np.ndarray
    label: str
    outline: np.ndarray | None = None

    def draw(self, axes: Axes) -> None:
        sizes = np.abs(self.values)
        top = float(np.quantile(sizes, BRIGHTEST) or sizes.max() or 1)
        signed = bool((self.values < 0).any())
        layer = axes.imshow(
            self.values,
            cmap="RdBu_r" if signed else "viridis",
            vmin=-top if signed else 0,
            vmax=top,
            alpha=STRONGEST_TINT * np.sqrt((sizes / top).clip(0, 1)),
        )
        axes.figure.colorbar(layer, axes.inset_axes((1.03, 0, 0.05, 1))).set_label(
            self.label, parse_math=False
        )
        if self.outline is not None and 0 < self.outline.mean() < 1:
            axes.contour(self.outline, [0.5], colors="white", linewidths=1)


@dataclass(frozen=True)
class Picture:
    image: np.ndarray
    title: str
    synthetic: bool = False
    microns_across: float | None = None
    heat: Heat | None = None

    def draw(self, axes: Axes) -> None:
        axes.imshow(self.image)
        axes.set_axis_off()
        axes.set_title(textwrap.fill(self.title, CHARACTERS_PER_PANEL), fontsize=9, parse_math=False)
        if self.heat:
            self.heat.draw(axes)
        if self.synthetic:
            box = {"facecolor": "black", "pad": 2}
            axes.text(
                0.02, 0.98, "SYNTHETIC", transform=axes.transAxes, va="top", color="gold", size=8, bbox=box
            )
        if self.microns_across:
            self._draw_scale_bar(axes, self.microns_across)

    def _draw_scale_bar(self, axes: Axes, across: float) -> None:
        """Of the longest round length that fits in a third of the width."""
        from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

        decade = 10 ** math.floor(math.log10(across / 3))
        microns = max(step * decade for step in (1, 2, 5) if step * decade <= across / 3)
        length = microns / across * self.image.shape[1]
        axes.add_artist(
            AnchoredSizeBar(axes.transData, length, f"{microns:g} µm", "lower right", size_vertical=2)
        )


@dataclass(frozen=True)
class Bars:
    values: Mapping[str, float]
    label: str

    def draw(self, axes: Axes) -> None:
        bars = axes.barh(range(len(self.values)), list(self.values.values()))
        axes.bar_label(bars, fmt="%.3g", padding=2, fontsize=8)
        axes.set_yticks(range(len(self.values)), list(self.values), parse_math=False)
        axes.set_xlabel(self.label)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)


Panel = Picture | Bars


def figure(panels: Sequence[Panel], summary: str) -> Figure:
    try:
        from matplotlib import pyplot
    except ModuleNotFoundError as error:
        raise not_installed(error) from None

    size = (PANEL_INCHES * len(panels) + 1, PANEL_INCHES + 0.8)
    made, axes = pyplot.subplots(1, len(panels), figsize=size, layout="constrained", squeeze=False)
    pyplot.close(made)  # or a notebook would show it twice, and a loop would keep every figure
    for panel, place in zip(panels, axes[0], strict=True):
        panel.draw(place)
    made.suptitle(textwrap.fill(summary, CHARACTERS_PER_PANEL * len(panels)), fontsize=10, parse_math=False)
    return made
