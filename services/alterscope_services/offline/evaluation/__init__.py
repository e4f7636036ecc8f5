"""Offline measurement. Nothing that serves imports this package."""
