"""Following a file: its bytes, its reader, and the source that holds both."""
