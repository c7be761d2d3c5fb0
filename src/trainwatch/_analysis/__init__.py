"""What a run's curves mean: its best point, its checkpoints, and how it compares."""
