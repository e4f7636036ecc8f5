"""Filling in the messages that every pipeline uses."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from google.protobuf.message import Message

from alterscope.v1 import orchestrator_pb2 as pb
from alterscope_services.bundles.bundle import Bundle
from alterscope_services.classifier.decision import softmax

Parameters = TypeVar("Parameters", bound=Message)


def predict(bundle: Bundle, logits: Sequence[float] | np.ndarray) -> pb.Prediction:
    probabilities = softmax(np.array(logits))
    pairs = zip(bundle.classes, probabilities.tolist(), strict=True)
    return pb.Prediction(
        label=bundle.classes[probabilities.argmax()],
        probabilities=[pb.ClassProbability(label=label, probability=p) for label, p in pairs],
    )


def with_defaults(given: Parameters, **defaults: object) -> Parameters:
    """The caller's parameters, with defaults for those that are left out."""
    filled = type(given)(**defaults)
    filled.MergeFrom(given)
    return filled
