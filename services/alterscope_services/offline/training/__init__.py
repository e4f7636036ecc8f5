"""Offline training. Nothing that serves imports this package."""
