"""Every feature, timed through every interface that users call, on a small and a large input."""
