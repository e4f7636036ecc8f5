"""Filling in a request's parameters."""

from google.protobuf.message import Message


def with_defaults[Parameters: Message](given: Parameters, **defaults: object) -> Parameters:
    """The caller's parameters, with defaults for those that are left out."""
    filled = type(given)(**defaults)
    filled.MergeFrom(given)
    return filled
