"""gRPC plumbing and metrics."""
