"""The reader study: building it, asking the readers, and reporting."""
