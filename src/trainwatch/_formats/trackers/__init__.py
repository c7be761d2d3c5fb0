"""This package reads what W&B, MLflow and trackio keep on disk."""
