"""Explanations of medical image classifiers: the client. For research use only."""

from alterscope import aio
from alterscope.client import Client, connect
from alterscope.errors import AlterscopeError, Reason
from alterscope.launch import local
from alterscope.results import (
    Classification,
    Counterfactual,
    Explanation,
    Frame,
    Model,
    Prediction,
    Reconstruction,
    Region,
    Sample,
)

__all__ = [
    "AlterscopeError",
    "Classification",
    "Client",
    "Counterfactual",
    "Explanation",
    "Frame",
    "Model",
    "Prediction",
    "Reason",
    "Reconstruction",
    "Region",
    "Sample",
    "aio",
    "connect",
    "local",
]
