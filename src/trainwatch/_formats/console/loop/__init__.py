"""A training loop that prints its own counters and values."""
