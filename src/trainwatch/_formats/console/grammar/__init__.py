"""This package parses one line into a `Layout`, whatever came before it.

`shapes.py` caches the results. `line.py` does the parsing, with the help of the other modules.
"""
