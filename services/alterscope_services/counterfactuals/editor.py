"""Drawing edits of one image."""

from dataclasses import dataclass

import numpy as np

from alterscope.v1.common_pb2 import Layout
from alterscope.wire import pack, unpack
from alterscope_services.counterfactuals.compositor import Compositor, as_drawing
from alterscope_services.counterfactuals.model import Model


@dataclass(frozen=True)
class Edit:
    """A way to redraw the image: a style in W, a layout, and where it applies."""

    w: np.ndarray
    layout: Layout
    grain: float = 0  # how much of the original's finest texture stays in the redrawn part, 0..1
    mask: np.ndarray | None = None  # float [H, W] in 0..1; None is everywhere


@dataclass(frozen=True)
class Attempt:
    edit: Edit
    image: np.ndarray
    logits: np.ndarray
    margin: float  # the target's log-odds; above 0 the decision has turned


class Editor:
    """An image that the classifier calls `source`, encoded and ready to be redrawn towards `target`."""

    def __init__(self, model: Model, original: np.ndarray, source: int, target: int) -> None:
        self.model, self.original, self.source, self.target = model, original, source, target
        self.compositor = Compositor(original)
        self.z, self.layout = model.encode(original)
        (self.w,) = model.map_latents(self.z[None], source)
        (self.reconstruction,) = model.render(self.layout, self.w[None])
        self._missed = self.compositor.original - as_drawing(self.reconstruction)

    def loosen(self, noise_level: float, rng: np.random.Generator) -> Layout:
        """The image's layout without its fine detail, moved this freely towards the target's layouts."""
        return self.model.sample_layout(self.target, int(rng.integers(2**62)), self.layout, noise_level)

    def random_styles(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.model.map_latents(rng.standard_normal((count, len(self.z))), self.target)

    def random_edits(self, count: int, rng: np.random.Generator) -> list[Edit]:
        """Random styles with the target's label, all on the image's own coarse layout and the same noise."""
        layout = self.loosen(0, rng)
        return [Edit(w, layout) for w in self.random_styles(count, rng)]

    def render(self, edit: Edit, position: float = 1) -> np.ndarray:
        """The generator's picture at a position on the line from the original (0) to the edit (1)."""
        if position == 1:
            return self.compositor.restain(as_drawing(self.model.render(edit.layout, edit.w[None])[0]))
        pairs = zip(map(unpack, self.layout.maps), map(unpack, edit.layout.maps), strict=True)
        maps = [pack((1 - position) * own + position * new) for own, new in pairs]
        w = (1 - position) * self.w + position * edit.w
        (drawn,) = self.model.render(Layout(palette=self.layout.palette, maps=maps), w[None])
        # What the reconstruction misses is added back and fades out, so the path starts at the original.
        return self.compositor.restain(as_drawing(drawn) + (1 - position) * self._missed)

    def draw(self, edit: Edit, position: float = 1) -> np.ndarray:
        """The finished picture at that position, with what the edit keeps of the original."""
        drawn = self.render(edit, position)
        if edit.grain:
            drawn = drawn + position * edit.grain * self.compositor.grain(drawn)
        return self.compositor.paste(drawn, edit.mask)

    def judge(self, edit: Edit, image: np.ndarray) -> Attempt:
        (logits,) = self.model.logits(image[None])
        return Attempt(edit, image, logits, float(self.model.bundle.head.margin(logits, self.target)))

    def attempt(self, edit: Edit) -> Attempt:
        return self.judge(edit, self.draw(edit))
