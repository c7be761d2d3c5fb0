"""This package follows a training loop that prints its own counters and values.

`follower.py` routes each line. `blocks.py` turns text into entries (`entries.py`), and `bars.py`
filters those of progress bars. `recorder.py` gives each entry a step, by the counters in
`counters.py`, and stores its values through `points.py`.

The kind of entry that sets the steps is said to *lead*. All others are placed beside those.
"""
