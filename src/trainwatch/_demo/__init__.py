"""This package simulates jobs for `--demo`.

They write real files, which the real readers follow.
"""
