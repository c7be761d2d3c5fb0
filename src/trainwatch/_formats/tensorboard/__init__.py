"""This package reads TensorBoard's event files, without TensorBoard."""
