"""Decides which logs make one run. `match.py` has the entry point, and an overview."""
