"""KerasTuner keeps only each trial's best result in its files, and so no history."""

from __future__ import annotations

import re

from trainwatch._formats.frameworks.framework import Framework

FRAMEWORK = Framework(not_logs=(re.compile(r"(trial|oracle|tuner\d+)\.json"),))
