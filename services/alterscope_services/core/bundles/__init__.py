"""Model folders: their manifest, and how they are found, read and written."""
