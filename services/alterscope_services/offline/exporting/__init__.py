"""Writing a bundle's networks in the formats that other engines run."""
