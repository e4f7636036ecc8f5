"""The public service: searches and SCIM, composed from the other four. It imports no torch."""
