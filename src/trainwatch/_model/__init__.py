"""Defines series, logs, runs and snapshots, and what metric names mean. It does no I/O."""
