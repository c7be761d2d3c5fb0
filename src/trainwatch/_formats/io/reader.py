"""The interface of a reader: one file's bytes to logs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name

from trainwatch._discovery import path_rules
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.io.content import Content
from trainwatch._model.curves import UnreadableError
from trainwatch._model.log import Log

SAMPLE = 16 * 1024


class IncompleteError(UnreadableError):
    """The writer may be in the middle of the file. Worth a message only if that lasts."""


class NotALogError(UnreadableError):
    """Worth a message only if the user named the file."""


class Sample:
    """The first few kB of a file's text. `named` is true if the user asked for this very file."""

    # If the file was no log when it was this many bytes shorter.
    grown_by: int | None = None

    def __init__(self, path: str, content: Content, named: bool, dialects: Dialects) -> None:
        self.path, self.content, self.named, self.dialects = Path(path), content, named, dialects
        self.head = content.text_head(SAMPLE)

    @cached_property
    def lines(self) -> list[bytes]:
        """Its lines that are not blank. The last may be cut short."""
        return _lines(self.head)

    def lines_within(self, most_bytes: int) -> Iterator[bytes]:
        """As `lines`, but reading on for as long as more are taken."""
        lines, length, given = self.lines, SAMPLE, 0
        while length < min(most_bytes, self.content.size):
            yield from lines[given:-1]
            given, length = max(len(lines) - 1, 0), length * 4
            lines = _lines(self.content.text_head(length))
        yield from lines[given:]


class Reader(ABC):
    """Follows one file."""

    format: str
    label: str

    def __init__(self, path: str, root: str, dialects: Dialects) -> None:
        self.path, self.root, self.dialects = path, root, dialects

    @classmethod
    @abstractmethod
    def recognises(cls, sample: Sample) -> bool: ...

    @abstractmethod
    def read(self, content: Content) -> Sequence[Log]:
        """The logs in the file as it now is."""

    def glimpse(self, content: Content) -> Sequence[Log]:
        """The end of a large file, if that can be read without all that comes before."""
        return ()

    def folder(self) -> str:
        """Of the run that wrote the file. It is never above `root`."""
        return path_rules.run_folder(str(Path(self.path).parent), self.root)


def reader_called(name: str) -> type[Reader]:
    """By its `module:Class` among the formats."""
    found: type[Reader] = resolve_name(f"trainwatch._formats.{name}")
    return found


def _lines(data: bytes) -> list[bytes]:
    return [line for line in data.replace(b"\0", b"").splitlines() if line.strip()]
