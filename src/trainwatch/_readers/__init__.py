"""New bytes to records: one module a format, one small interface, one registry."""
