"""Detectron2 writes `metrics.json`, which is JSON Lines."""

from __future__ import annotations

from trainwatch._formats.dialects import TableDialect
from trainwatch._formats.frameworks.framework import Framework, printed

_TABLE = TableDialect("Detectron2", ("iteration", "total_loss"))
_LAST_WORD = printed(
    r"(?P<finish>Total training time): [\d:, days]+ \([\d:]+ on hooks\)",
    "[06/07 07:58:09 d2.engine.hooks]: Total training time: 6:04:38 (0:11:25 on hooks)",
)
# This counts the batches of `PRECISE_BN`, and is no total of the run.
_OWN_COUNT = printed(r"(?i)^ {4,}num_iter\b.*", "    NUM_ITER: 200")

FRAMEWORK = Framework(tables=(_TABLE,), lines=(_LAST_WORD, _OWN_COUNT))
