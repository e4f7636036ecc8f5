"""The one place that assembles services into a server."""
