"""This package reads what a job prints.

`reader.py` follows the file, and `transcript.py` goes through its lines. `grammar/` parses each
line by itself. Two followers then make a log of the lines: `dicts/` for a trainer that prints dicts
around a progress bar, and `loop/` for any other training loop.
"""
