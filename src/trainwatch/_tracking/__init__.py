"""Finds runs, follows their files, merges their sources and works out status and ETA."""
