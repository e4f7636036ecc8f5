"""Turning models that were trained elsewhere into bundles. Nothing that serves imports this package."""
