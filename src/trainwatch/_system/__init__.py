"""This machine's processes and GPUs."""
