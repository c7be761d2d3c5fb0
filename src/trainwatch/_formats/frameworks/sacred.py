"""Sacred's file observer writes a numbered folder for each run."""

from __future__ import annotations

from trainwatch._formats.frameworks.framework import Framework, printed

# This is whatever the script returned, which `run.json` has too.
_RESULT = printed(r"^INFO - \S+ - Result: .*", "INFO - main - Result: 0.82, loss: 0.18")

FRAMEWORK = Framework(
    lines=(_RESULT,), readers=("frameworks.sacred_run:SacredRunReader",), console_file="cout.txt"
)
