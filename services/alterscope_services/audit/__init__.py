"""What a model relies on in a cohort. Every measure uses forward passes only."""
