"""A tmux pane as a console log."""
