"""XGBoost saves a model as JSON. `console/grammar/evaluation_sets.py` reads what it prints."""

from __future__ import annotations

from trainwatch._formats.checkpoints.layouts import CheckpointLayout, ending
from trainwatch._formats.frameworks.framework import Framework

_MODEL = CheckpointLayout(ending(r"(?i:model|xgb|booster)[^/]*\.json"), begins=b'{"learner":')

FRAMEWORK = Framework(checkpoints=(_MODEL,))
