"""The explainer service: an image in, an attribution map out."""
