"""A run's checkpoints: which files belong together, whether they are whole, and their steps."""
