"""The encoder service: an image in, its latent out."""
