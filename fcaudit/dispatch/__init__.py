"""Runs the core's operations in batches, and tells workers and waiting requests what came of them."""
