"""Drawing edits of one image."""

from dataclasses import dataclass, replace

import numpy as np

from alterscope.v1.common_pb2 import Layout
from alterscope.wire import pack, unpack
from alterscope_services.classifier.decision import log_odds
from alterscope_services.orchestrator.backends import Model


@dataclass(frozen=True)
class Edit:
    """A way to redraw the image: a style in W, a layout, and where it applies."""

    w: np.ndarray
    layout: Layout
    mask: np.ndarray | None = None  # float [H, W] in 0..1; None is everywhere


@dataclass(frozen=True)
class Attempt:
    edit: Edit
    image: np.ndarray
    logits: np.ndarray
    lead: float  # the target's log-odds; above 0 the decision has turned


class Editor:
    """An image that the classifier calls `source`, encoded and ready to be redrawn towards `target`."""

    def __init__(self, model: Model, original: np.ndarray, source: int, target: int) -> None:
        self.model, self.original, self.source, self.target = model, original, source, target
        self.z, self.layout = model.encode(original)
        (self.w,) = model.map_latents(self.z[None], source)
        (self.reconstruction,) = model.render(self.layout, self.w[None])

    def loosen(self, freedom: float, rng: np.random.Generator) -> Layout:
        """The image's layout without its fine detail, moved this freely towards the target's layouts."""
        return self.model.sample_layout(self.target, int(rng.integers(2**62)), self.layout, freedom)

    def random_styles(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.model.map_latents(rng.standard_normal((count, len(self.z))), self.target)

    def random_edits(self, count: int, rng: np.random.Generator) -> list[Edit]:
        """Random styles with the target's label, all on the image's own coarse layout and the same noise."""
        layout = self.loosen(0, rng)
        return [Edit(w, layout) for w in self.random_styles(count, rng)]

    def draw(self, edit: Edit, position: float = 1) -> np.ndarray:
        """The image at a position on the straight path from the original (0) to the edit (1)."""
        pairs = zip(map(unpack, self.layout.maps), map(unpack, edit.layout.maps), strict=True)
        maps = [pack((1 - position) * own + position * new) for own, new in pairs]
        w = (1 - position) * self.w + position * edit.w
        (drawn,) = self.model.render(Layout(palette=self.layout.palette, maps=maps), w[None])
        # What the reconstruction misses is added back and fades out, so the path starts at the original.
        missed = self.original.astype(np.float32) - self.reconstruction
        return self.paste(drawn + (1 - position) * missed, edit.mask)

    def paste(self, drawn: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if mask is not None:
            drawn = self.original + mask[:, :, None] * (drawn.astype(np.float32) - self.original)
        return np.rint(drawn).clip(0, 255).astype(np.uint8)

    def judge(self, edit: Edit, image: np.ndarray) -> Attempt:
        (logits,) = self.model.logits(image[None])
        return Attempt(edit, image, logits, float(log_odds(logits, self.target)))

    def attempt(self, edit: Edit) -> Attempt:
        return self.judge(edit, self.draw(edit))

    def confine(self, whole: Attempt, mask: np.ndarray) -> Attempt:
        """The same edit, applied only under the mask."""
        return self.judge(replace(whole.edit, mask=mask), self.paste(whole.image, mask))
