"""This package turns files, databases and panes into logs. Start with `registry.py`."""
