"""This package reads logs that are rows of named values: CSV, JSON Lines and JSON histories."""
