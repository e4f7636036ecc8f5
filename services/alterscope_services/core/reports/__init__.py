"""Results as people read them: their words and their pages."""
