"""This package holds all that is known of Hugging Face's Trainer, and of tools built on it."""
