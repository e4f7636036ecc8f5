"""Explanations of medical image classifiers: the client. For research use only."""

from alterscope import aio
from alterscope.client import Client, connect
from alterscope.connection import Credentials
from alterscope.dicomweb import fetch_instance
from alterscope.errors import AlterscopeError, Reason
from alterscope.launch import local
from alterscope.results import (
    Atlas,
    Audit,
    Classification,
    Counterfactual,
    Explanation,
    Factor,
    Frame,
    Model,
    Prediction,
    Reconstruction,
    Region,
    Sample,
    StyleMixing,
)
from alterscope.wrapping import WrappedModel, wrap

__all__ = [
    "AlterscopeError",
    "Atlas",
    "Audit",
    "Classification",
    "Client",
    "Counterfactual",
    "Credentials",
    "Explanation",
    "Factor",
    "Frame",
    "Model",
    "Prediction",
    "Reason",
    "Reconstruction",
    "Region",
    "Sample",
    "StyleMixing",
    "WrappedModel",
    "aio",
    "connect",
    "fetch_instance",
    "local",
    "wrap",
]
