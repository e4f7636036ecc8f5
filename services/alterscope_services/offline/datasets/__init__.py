"""Labelled images on disk, for training, importing and evaluation. Nothing that serves imports this."""
