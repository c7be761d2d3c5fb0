"""gpt-2-simple, like the scripts that it comes from, prints its step beside the seconds so far."""

from __future__ import annotations

from trainwatch._formats.frameworks.framework import Framework, printed

_LINE = printed(
    r"^\[(?P<step>\d+) \| \d+\.\d\d\](?= (?:validation )?loss)",
    "[6102 | 1683.24] loss=0.12 avg=0.15",
    "[500 | 123.45] validation loss = 3.10",
)

FRAMEWORK = Framework(lines=(_LINE,))
