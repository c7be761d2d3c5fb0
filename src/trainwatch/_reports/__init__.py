"""This package turns runs into text, JSON, tables and figures, and sends notifications."""
