"""The generator service: latents in, images out."""
