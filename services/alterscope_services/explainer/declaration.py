"""What an attribution method needs, and how its map is shown. Everything else lists these declarations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from alterscope.v1 import common_pb2
from alterscope_services.classifier.scoring import PIXELS
from alterscope_services.core.steps import Steps

if TYPE_CHECKING:
    from alterscope_services.explainer.probe import Probe

type Compute = Callable[[Probe, int, np.random.Generator], Steps[np.ndarray]]


@dataclass(frozen=True)
class Method:
    compute: Compute
    title: str
    layer: str = PIXELS  # the default one
    any_layer: bool = False  # the caller may choose another
    after_norm: bool = False  # its map can vanish before a norm, so in a transformer "last" is that norm
    samples: int | None = None  # the default number, if it draws any
    needs_gradients: bool = True
    needs_background: bool = False  # without the bundle's, it makes do with a blurred copy of the image
    one_pass: bool = False  # it needs only the gradient at the pixels, which comes with the prediction
    signed: bool = False  # it shows evidence against the class as well
    fine: bool = False  # it has detail down to single pixels

    @property
    def legend(self) -> str:
        return "red for, blue against" if self.signed else "brighter is more"


type Methods = dict[common_pb2.Method.ValueType, Method]
