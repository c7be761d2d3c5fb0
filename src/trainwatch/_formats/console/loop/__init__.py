"""This package follows a training loop that prints its own counters and values.

`follower.py` routes each line. `blocks.py` turns text into entries (`entries.py`), and `bars.py`
filters those of progress bars. `recorder.py` gives each entry a step, by the counters in
`counters.py`, and stores its values through `points.py`. `asides.py` places the entries that set no
step, with `short_epochs.py`, and `side_values.py` the numbers with unknown names. `going_back.py`
tells what it means when counters go back, with `restarts.py` and `workers.py`. `phases.py` notices
a new phase, and `last_words.py` a closing line in unknown words. `saves.py` notes when the job
saves. `progress.py` and `reasons.py` complete the log.

The kind of entry that sets the steps is said to *lead*. All others are placed beside those.
"""
