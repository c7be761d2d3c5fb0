"""This package works out a run's checkpoints from the files on disk and from its logs.

`index` follows the disk, and calls the others. `grouping` sorts files into checkpoints and series,
`integrity` judges whether each is whole, `steps` finds its step, and `provenance` asks whether this
job wrote it. Whatever stays unproved becomes the checkpoint's `doubt`, which keeps it from being
called spare. `needs` searches for other things that depend on one.
"""
