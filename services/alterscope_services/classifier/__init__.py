"""The classifier service: images in, probabilities out."""
