"""Drawing edits of one image."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from alterscope.v1.common_pb2 import Layout
from alterscope.wire import pack, unpack
from alterscope_services.core.imaging.detail import Degradation
from alterscope_services.counterfactuals.compositor import Compositor, as_drawing
from alterscope_services.counterfactuals.model import Model
from alterscope_services.generator.layouts import read_palettes


@dataclass(frozen=True)
class Edit:
    """A way to redraw the image: a label, a style, a layout, and what is kept of the original."""

    w: np.ndarray
    layout: Layout
    z: np.ndarray  # of which `w` is the style under some label
    layout_seed: int
    noise_level: float = 0  # how far the layout may have moved from the image's own, 0..1
    degradation: Degradation | None = None  # which gives a drawing the original's sharpness
    grain: float = 0  # how much of the original's finest texture stays in the redrawn part, 0..1
    mask: np.ndarray | None = None  # float [H, W] in 0..1; None is everywhere
    shift: np.ndarray | None = None  # of the palette, from the source's usual one to the target's


class Editor:
    """An image of the generator's label `source`, encoded and ready to be redrawn with the label `target`."""

    def __init__(
        self, model: Model, original: np.ndarray, source: int, target: int, is_close_up: bool = False
    ) -> None:
        self.model = model
        self.original = original
        self.source = source
        self.target = target
        self.compositor = Compositor(original)
        self.is_close_up = is_close_up and model.bundle.generator.close_ups
        self.shift = self._usual_shift()  # which edits to the target get
        self.z, self.layout = model.encode(original)
        (self.w,) = model.map_latents(self.z[None], self._condition(source))
        (self.reconstruction,) = model.render(self.layout, self.w[None])
        self._missed = self.compositor.original - as_drawing(self.reconstruction)

    def edit(self, label: int, z: np.ndarray, layout_seed: int, noise_level: float = 0) -> Edit:
        """The image's layout without its fine detail, moved this freely towards the label's layouts."""
        layout = self.model.sample_layout(self._condition(label), layout_seed, self.layout, noise_level)
        (w,) = self.model.map_latents(z[None], self._condition(label))
        return Edit(w, layout, z, layout_seed, noise_level)

    def random_edit(self, noise_level: float, rng: np.random.Generator) -> Callable[[], Edit]:
        """What makes the edit. Its numbers are drawn now, so several may be made in any order."""
        z, seed = rng.standard_normal(len(self.z)), random_seed(rng)
        return lambda: replace(self.edit(self.target, z, seed, noise_level), shift=self.shift)

    def random_edits(self, count: int, rng: np.random.Generator) -> list[Edit]:
        """Random styles with the target's label, all on the image's own coarse layout and the same noise."""
        seed = random_seed(rng)
        layout = self.model.sample_layout(self._condition(self.target), seed, self.layout)
        latents = rng.standard_normal((count, len(self.z)))
        styles = self.model.map_latents(latents, self._condition(self.target))
        return [Edit(w, layout, z, seed, shift=self.shift) for w, z in zip(styles, latents, strict=True)]

    def render(self, edit: Edit, position: float = 1) -> np.ndarray:
        """The generator's picture at a position on the line from the original (0) to the edit (1)."""
        drawn = self.compositor.restain(self._synthesise(edit, position))
        if edit.shift is not None:
            drawn += position * (self.compositor.shade(drawn, edit.shift) - drawn)
        if edit.degradation:
            drawn += position * (as_drawing(edit.degradation(self.compositor.paste(drawn, None))) - drawn)
        return drawn

    def draw(self, edit: Edit, position: float = 1) -> np.ndarray:
        """The finished picture at that position."""
        return self.finish(edit, self.render(edit, position), position)

    def finish(self, edit: Edit, drawn: np.ndarray, position: float = 1) -> np.ndarray:
        """Add to a picture from `render` what the edit keeps of the original."""
        if edit.grain:
            drawn = drawn + position * edit.grain * self.compositor.grain(drawn)
        return self.compositor.paste(drawn, edit.mask)

    def _condition(self, label: int) -> int:
        return label + (self.model.bundle.generator.labels if self.is_close_up else 0)

    def _usual_shift(self) -> np.ndarray | None:
        bundle = self.model.bundle
        if not (bundle.manifest.prior and bundle.prior.shades):
            return None
        means, _ = read_palettes(bundle)
        return means[self._condition(self.target)] - means[self._condition(self.source)]

    def _synthesise(self, edit: Edit, position: float) -> np.ndarray:
        if position == 1:
            return as_drawing(self.model.render(edit.layout, edit.w[None])[0])
        pairs = zip(map(unpack, self.layout.maps), map(unpack, edit.layout.maps), strict=True)
        maps = [pack((1 - position) * own + position * new) for own, new in pairs]
        w = (1 - position) * self.w + position * edit.w
        (drawn,) = self.model.render(Layout(palette=self.layout.palette, maps=maps), w[None])
        # What the reconstruction misses is added back and fades out, so the path starts at the original.
        return as_drawing(drawn) + (1 - position) * self._missed


def random_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62))
