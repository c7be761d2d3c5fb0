"""What one checkpoint file or folder says of itself: its name, its contents and its writer."""
