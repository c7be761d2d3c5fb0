"""This package runs inside the training process, on Python 3.8 and up, with no dependencies.

`trainwatch-run` loads it by its path and under another name, so its imports must stay relative.
"""
