"""Numbers, durations and styled lines as text for people. No I/O."""
