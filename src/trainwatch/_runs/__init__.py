"""Logs to runs: ownership, launches, merging, checkpoints and status. It names no format."""
