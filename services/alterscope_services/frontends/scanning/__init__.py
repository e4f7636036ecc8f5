"""Scanning a whole slide, as a client of the orchestrator."""
