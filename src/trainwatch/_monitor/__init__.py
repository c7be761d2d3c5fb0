"""Turns the runs that were read into judged snapshots: once, or live on a thread."""
