"""Finds the jobs that are running, and what each of them writes to. Matching builds on that."""
