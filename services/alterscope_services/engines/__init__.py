"""Running a network forward."""
