"""Sacred's file observer writes a numbered folder for each run."""

from __future__ import annotations

from trainwatch._formats.frameworks.framework import Framework

FRAMEWORK = Framework(readers=("frameworks.sacred_run:SacredRunReader",), console_file="cout.txt")
