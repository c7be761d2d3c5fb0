"""Lists a folder that may be huge, or gone."""

from __future__ import annotations

import os
from itertools import islice

_MOST_ENTRIES = 20_000


def entries_of(folder: str) -> list[os.DirEntry[str]]:
    """Returns a folder's entries up to a limit, or none if it cannot be listed."""
    try:
        with os.scandir(folder) as entries:
            return list(islice(entries, _MOST_ENTRIES))
    except OSError:
        return []
