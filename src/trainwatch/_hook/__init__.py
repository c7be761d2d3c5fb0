"""Code that runs inside the training process: standard library only, Python 3.8 and up.

`trainwatch-run` loads this package by its path under another name, so imports stay relative.
"""
