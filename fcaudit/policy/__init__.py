"""The checks that depend on stored state: ownership, keys and caps. The gate and the workers both use them."""
