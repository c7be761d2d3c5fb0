"""LightGBM prints notes on its data, which have a `score` that is no result."""

from __future__ import annotations

from trainwatch._formats.frameworks.framework import Framework, printed

_NOTE = printed(
    r"\[LightGBM\] \[Info\] (?:Start training from score|\[\w+:BoostFromScore\]).*",
    "[LightGBM] [Info] Start training from score -1.006805",
)

FRAMEWORK = Framework(lines=(_NOTE,))
