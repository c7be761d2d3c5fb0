"""Runs as text, JSON and tables, and notifications about them."""
