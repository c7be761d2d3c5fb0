"""Names for runs, from their paths."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

_SAYS_LITTLE = re.compile(r"version_\d+|v\d+-\d{8}-\d{6}|\d{8}_\d{6}")


def names(paths: Sequence[str], roots: Sequence[str]) -> list[str]:
    """Each run's path beneath its root, lengthened until no two are alike."""
    parts = [_parts(path) for path in paths]
    lengths = [_natural_length(path, tuple(roots)) for path in paths]
    while True:
        found = ["/".join(p[-length:]) or os.sep for p, length in zip(parts, lengths, strict=True)]
        counts = Counter(found)
        alike = [
            i for i, name in enumerate(found) if counts[name] > 1 and lengths[i] < len(parts[i])
        ]
        if not alike:
            return found
        for index in alike:
            lengths[index] += 1


@lru_cache(maxsize=8192)
def order(name: str) -> tuple[tuple[str, int], ...]:
    """So that run-2 comes before run-10."""
    return tuple((text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,30})", name))


def _parts(path: str) -> list[str]:
    return path.strip(os.sep).split(os.sep)


@lru_cache(maxsize=8192)
def _natural_length(path: str, roots: tuple[str, ...]) -> int:
    above = [root for root in roots if path.startswith(root.rstrip(os.sep) + os.sep)]
    if above:
        return len(_parts(os.path.relpath(path, max(above, key=len))))
    return 2 if _SAYS_LITTLE.fullmatch(os.path.basename(path)) else 1
