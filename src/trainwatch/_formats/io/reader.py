"""Defines `Reader`, which turns the bytes of one file into logs."""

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
    """The writer may be in the middle of the file. This is reported only if it lasts."""


class NotALogError(UnreadableError):
    """The file is not a training log. This is reported only if the user named the file."""


class Sample:
    """The start of a file, by which readers recognise it.

    `head` is its first 16 kB as UTF-8, and `content` gives the raw bytes. `named` is true if the
    user asked for this very file, so that a reader may be less strict.
    """

    # This is set if the file was no log when it was this many bytes shorter.
    grown_by: int | None = None

    def __init__(self, path: str, content: Content, named: bool, dialects: Dialects) -> None:
        self.path = Path(path)
        self.content = content
        self.named = named
        self.dialects = dialects
        self.head = content.text_head(SAMPLE)

    @cached_property
    def lines(self) -> list[bytes]:
        """The lines of `head` that are not blank. The last may be cut short."""
        return _lines(self.head)

    def lines_within(self, most_bytes: int) -> Iterator[bytes]:
        """Yields the lines that are not blank, reading beyond `head` only as more are taken."""
        lines = self.lines
        length = SAMPLE
        given = 0
        while length < min(most_bytes, self.content.size):
            yield from lines[given:-1]
            given = max(len(lines) - 1, 0)
            length = length * 4
            lines = _lines(self.content.text_head(length))
        yield from lines[given:]


class Reader(ABC):
    """Reads one file of one format. `FileSource` creates it, and calls it after each change.

    Subclass this for a file that is rewritten whole, and `AppendReader` or `LineReader` for one
    that grows. Set `format` and `label`, write `recognises` and `read`, and list the class in
    `registry.READERS`. A reader only parses. `Ingest` chooses the steps and builds the log:

        class RecordsReader(Reader):
            format = "records"
            label = "list of records"

            @classmethod
            def recognises(cls, sample):
                return sample.head.startswith(b"RECORDS")

            def read(self, content):
                records = jsontext.loads(content.text.whole().removeprefix(b"RECORDS"))
                hints = IngestHints()

                def attempt():
                    ingest = Ingest(self.dialects, hints)
                    ingest.add(tabulate(records))
                    return [ingest.log(Traits())]

                return read_until_settled(attempt)

    An ingest may ask to start over, which `read_until_settled` obeys (see `rereading.py`).
    """

    # The format's name in the JSON report, and its name for people.
    format: str
    label: str

    def __init__(self, path: str, root: str, dialects: Dialects) -> None:
        self.path = path
        self.root = root
        self.dialects = dialects

    @classmethod
    @abstractmethod
    def recognises(cls, sample: Sample) -> bool:
        """Whether a file has this format. This is asked of many files, so it must be quick."""

    @abstractmethod
    def read(self, content: Content) -> Sequence[Log]:
        """Returns a log for each run in the file as it now is. The source adds their provenance.

        It raises IncompleteError if the file may be half written, NotALogError if it proves to be
        no log, and UnreadableError for other damage. A message follows the file's name, so it reads
        like "is not valid JSON". Count a single bad record in `Ingest.skips`, and go on.
        """

    def glimpse(self, content: Content) -> Sequence[Log]:
        """Returns logs of just the end of a large file, if the format allows that."""
        return ()

    def folder(self) -> str:
        """Returns the folder of the run that wrote the file. It is never above `root`."""
        return path_rules.run_folder(str(Path(self.path).parent), self.root)


def reader_called(name: str) -> type[Reader]:
    """Imports a reader by its `module:Class` name, which is relative to `_formats`."""
    found: type[Reader] = resolve_name(f"trainwatch._formats.{name}")
    return found


def _lines(data: bytes) -> list[bytes]:
    return [line for line in data.replace(b"\0", b"").splitlines() if line.strip()]
