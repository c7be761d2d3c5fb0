"""What W&B, MLflow and trackio keep on disk."""
