"""A trainer that prints dicts with no step, around a progress bar."""
