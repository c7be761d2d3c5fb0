"""The interface of a reader."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path

from trainwatch._formats.io.content import Content
from trainwatch._model.log import Log, UnreadableError

SAMPLE = 16 * 1024


class IncompleteError(UnreadableError):
    """The writer may be in the middle of the file. Worth a message only if that lasts."""


class NotALogError(UnreadableError):
    """It looked like a log from its first bytes, and is none."""


class RereadError(Exception):
    """What came later changes how the start must be read."""


class Sample:
    """The first few kB of a file. `named` is true if the user asked for this very file."""

    def __init__(self, path: Path, content: Content, named: bool) -> None:
        self.path, self.content, self.named = path, content, named
        self.head = content.read(0, SAMPLE)

    @cached_property
    def lines(self) -> list[bytes]:
        """Its lines that are not blank. The last may be cut short."""
        return [line for line in self.head.replace(b"\0", b"").splitlines() if line.strip()]


class Reader(ABC):
    """Follows one file. After a failed read, `log` still holds the last good data."""

    format: str
    label: str
    # Where two sources hold the same point, the more exact one wins.
    exactness = 3
    saves_only = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = Log()

    @classmethod
    @abstractmethod
    def recognises(cls, sample: Sample) -> bool: ...

    @abstractmethod
    def read(self, content: Content) -> None:
        """Bring `log` up to date."""
