"""Filling in a request's parameters."""

from typing import TypeVar

from google.protobuf.message import Message

Parameters = TypeVar("Parameters", bound=Message)


def with_defaults(given: Parameters, **defaults: object) -> Parameters:
    """The caller's parameters, with defaults for those that are left out."""
    filled = type(given)(**defaults)
    filled.MergeFrom(given)
    return filled
