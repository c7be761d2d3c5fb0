"""Turns logs into runs, with their launches, checkpoints and status. It names no format.

`index.py` has the entry point, and an overview.
"""
