"""Series, run snapshots and what metric names mean. No I/O."""
