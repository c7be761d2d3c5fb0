"""All that is known of Hugging Face's Trainer, and of the tools that are built on it."""
