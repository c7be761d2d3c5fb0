"""Stores what the monitor remembers about one set of paths, in the user's state folder."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import platformdirs

VERSION = 1


class VisitFile:
    """One JSON file of saved state. Errors are ignored, since the monitor works without it."""

    def __init__(self, paths: Sequence[str], remote_paths: Sequence[str] = ()) -> None:
        self._paths = sorted({*map(os.path.abspath, paths), *remote_paths})
        name = hashlib.sha256(os.fsencode("\0".join(self._paths))).hexdigest()[:24]
        self.path = Path(platformdirs.user_state_dir("trainwatch"), "visits", f"{name}.json")
        self._is_ours = self.path.is_absolute()

    def read(self) -> dict[str, Any]:
        """Returns the saved fields, if any. A file of another version is never overwritten."""
        with contextlib.suppress(OSError, ValueError, RecursionError, AttributeError):
            found = json.loads(self.path.read_bytes())
            if found.get("version") == VERSION:
                return dict(found)
            self._is_ours &= not isinstance(found.get("version"), int)
        return {}

    def write(self, fields: dict[str, Any]) -> None:
        """Replaces the file atomically, so that another monitor never reads half of it."""
        if not self._is_ours:
            return
        with contextlib.suppress(OSError):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(".tmp", dir=self.path.parent)
            try:
                with open(descriptor, "w", encoding="ascii") as file:
                    json.dump({"version": VERSION, "paths": self._paths, **fields}, file, indent=1)
                os.replace(draft, self.path)
            finally:
                Path(draft).unlink(missing_ok=True)
