"""Hydra gives each job a folder, and writes the settings that it composed into `.hydra` there."""

from __future__ import annotations

import re

from trainwatch._formats.frameworks.framework import Framework
from trainwatch._formats.settings import SettingsFiles, parse_yaml

_SETTINGS = SettingsFiles(re.compile(r"config\.yaml"), parse_yaml, subfolder=re.compile(r"\.hydra"))

FRAMEWORK = Framework(settings=(_SETTINGS,), launch_folder=re.compile(r"\d\d-\d\d-\d\d"))
