"""The web viewer, a client of the orchestrator."""
