"""This package follows one file: its bytes, its reader, and the source that holds both."""
