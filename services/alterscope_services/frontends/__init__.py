"""Clients of the orchestrator, through the SDK: for a PACS, a browser, a slide and readers."""
