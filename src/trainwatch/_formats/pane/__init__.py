"""This package reads a tmux pane as a console log."""
