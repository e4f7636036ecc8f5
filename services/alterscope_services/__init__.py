"""Alterscope's services and offline tools. docs/architecture.md explains the layout."""

import os

# Both libraries report usage by default, and read these variables when they are first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
