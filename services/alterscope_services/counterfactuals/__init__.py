"""Counterfactual searches. They use forward passes only, so they work on a black box."""
