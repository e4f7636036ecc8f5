"""Counterfactual searches. They use forward passes only, so they work with any engine."""
