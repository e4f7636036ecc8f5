"""Work on bundles and data sets. Nothing that serves imports it."""
