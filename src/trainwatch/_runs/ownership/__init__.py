"""Which run a log belongs to."""
