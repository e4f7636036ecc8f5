"""Stored samples to 8-bit RGB, for slides on the caller's machine and for images in the services alike.

These modules need the libraries of the [cpu] extra, so the rest of the SDK imports them only on use.
"""
