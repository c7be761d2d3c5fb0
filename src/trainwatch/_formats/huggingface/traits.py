"""What holds for every log of a Trainer job."""

from __future__ import annotations

from trainwatch._model.traits import Traits

NAME = "huggingface"
# A log that may have been copied or redirected anywhere, so that its place proves nothing.
LOOSE = Traits(counts_training=True, framework=NAME)
# One that Trainer itself put in its output folder.
IN_OUTPUT_FOLDER = LOOSE._replace(family=NAME)
