"""PyTorch prints the shape of a tensor much as its tutorial prints an epoch and a batch."""

from __future__ import annotations

from trainwatch._formats.frameworks.framework import Framework, printed

_SHAPE = printed(r"torch\.Size\(\[[\d, ]*\]\)", "head.weight - torch.Size([512, 2]):")

FRAMEWORK = Framework(lines=(_SHAPE,))
