"""Draws conclusions from runs that have been read. Nothing here touches a file.

- For one run: its `best` point, `timeline` and `verdict`, and the `advisor` on its checkpoints.
- For several: `compare`, `settings`, `groups` of seeds, and the `ranking` of `contenders`.
- For the disk: `retention` decides which checkpoints can go, with the help of `scoring`.
"""
