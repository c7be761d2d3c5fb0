"""Joins tracking, analysis and alerts into snapshots: once, or live on a thread."""
