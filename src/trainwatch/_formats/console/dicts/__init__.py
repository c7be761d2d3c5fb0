"""This package follows a trainer that prints dicts with no step, around a progress bar.

`follower.py` reads the lines, and `step_finder.py` gives each dict a step. Where the bar is
missing, `placing.py` gives them steps later, with what other logs of the run know.
"""
