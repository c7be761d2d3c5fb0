"""Which files there are, and which have changed. It opens none."""
