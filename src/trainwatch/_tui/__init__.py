"""This package is the screen. Only it imports Textual, and it reads no logs.

`launch` starts the `app`, which sends each key to a view. A view reads the shared `session` and
returns styled lines, which a `canvas` widget puts on the terminal.
"""
