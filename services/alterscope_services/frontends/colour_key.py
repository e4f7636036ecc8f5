"""The colour key of an attribution map, drawn by the functions that draw the map."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from alterscope.v1.common_pb2 import Method
from alterscope.wire import spellings
from alterscope_services.core.imaging import pictures
from alterscope_services.explainer.methods import METHODS

WIDTH, HEIGHT = 240, 20


class ColourKey(NamedTuple):
    picture: np.ndarray
    words: list[str]  # to be spread along it


def colour_key(method: str) -> ColourKey:
    ground = Image.new("RGB", (WIDTH, HEIGHT), "grey")
    declared = METHODS.get(spellings(Method)[method])
    if declared is None:  # it is composed of others, and drawn as an outline
        inside = np.tile(np.arange(WIDTH) >= WIDTH / 2, (HEIGHT, 1))
        return ColourKey(np.asarray(pictures.outline(ground, inside)), ["the rest", "evidence"])
    ramp = np.tile(np.linspace(-1 if declared.signed else 0, 1, WIDTH, dtype=np.float32), (HEIGHT, 1))
    words = ["against", "none", "for"] if declared.signed else ["no evidence", "most"]
    return ColourKey(np.asarray(pictures.heat(ground, ramp, declared.signed)), words)
