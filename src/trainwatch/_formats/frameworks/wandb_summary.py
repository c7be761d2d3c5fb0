"""As a job ends, W&B prints the last value of each metric once more."""

from __future__ import annotations

from trainwatch._formats.frameworks.framework import Framework, printed

_LAST_VALUE = printed(
    r"^wandb: +\S+(?: [^\d\s]+){0,5} -?[\d.]+(?:e[-+]?\d+)?$", "wandb:        loss 460.37732"
)

FRAMEWORK = Framework(lines=(_LAST_VALUE,))
