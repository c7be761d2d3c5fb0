"""This package reads images and text in the forms that several formats share."""
