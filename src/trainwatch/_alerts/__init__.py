"""A run's history to alerts. Pure: no files, and no clock but the run's own."""
