"""This package formats numbers, durations and styled lines for people. It does no I/O."""
