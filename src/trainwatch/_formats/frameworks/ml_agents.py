"""Unity's ML-Agents logs events, and keeps its bookkeeping in `run_logs`."""

from __future__ import annotations

import re

from trainwatch._formats.frameworks.framework import Framework

# The first lists the checkpoints that are kept, each with a reward. The second is a profile.
_BOOKKEEPING = re.compile(r"^(training_status|timers)\.json$")

FRAMEWORK = Framework(not_logs=(_BOOKKEEPING,))
