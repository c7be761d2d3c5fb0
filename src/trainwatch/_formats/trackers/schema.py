"""This module defines how a tracker declares its SQLite tables, and how new rows are fetched."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from trainwatch._formats.trackers.history import RunFacts, TrackedHistory
from trainwatch._model.log import Log

if TYPE_CHECKING:  # It imports apsw, which is loaded only when there is a database to read.
    from trainwatch._formats.trackers.sqlite_view import Database

Row = tuple[Any, ...]
_ROWS_AT_ONCE = 20_000


class GrowingTable(NamedTuple):
    """A table that grows at its end. Each row is given as its id, its run, and `columns`."""

    table: str
    run_column: str
    columns: str


class ReplacedError(Exception):
    """The rows that were read are no longer there."""


class TableCursor:
    """Remembers how far a growing table has been read."""

    def __init__(self, stream: GrowingTable) -> None:
        self.stream = stream
        self._last: Row | None = None

    @property
    def position(self) -> int:
        return int(self._last[0]) if self._last else 0

    def new_rows(
        self, database: Database, condition: str = "1", *values: object
    ) -> Iterator[Sequence[Row]]:
        """Yields batches of the rows that have been added since the last call.

        It raises ReplacedError if the last row that was read has changed or gone.
        """
        table, run_column, columns = self.stream
        select = f"SELECT rowid, {run_column}, {columns} FROM {table} WHERE"
        if self._last and database.rows(f"{select} rowid = ?", self.position) != [self._last]:
            raise ReplacedError
        query = f"{select} rowid > ? AND {condition} ORDER BY rowid LIMIT {_ROWS_AT_ONCE}"
        while rows := database.rows(query, self.position, *values):
            self._last = rows[-1]
            yield rows
            if len(rows) < _ROWS_AT_ONCE:
                return


class RunRows(Protocol):
    """Takes in the rows of one run."""

    def add(self, stream: GrowingTable, rows: Sequence[Row]) -> None: ...

    def log(self, facts: RunFacts) -> Log: ...


class Schema(ABC):
    """One tracker's database: how to recognise it, and how to turn its rows into runs."""

    format: str
    label: str
    # Each table, with the columns that it must have.
    tables: Sequence[tuple[str, str]]
    streams: Sequence[GrowingTable]

    def __init__(self, path: str, columns: Callable[[str], Collection[str]]) -> None:
        self.path = path

    @classmethod
    @abstractmethod
    def recognises(cls, columns: Callable[[str], Collection[str]]) -> bool:
        """Whether a database is this tracker's, in any of its versions."""

    @abstractmethod
    def runs(self, database: Database) -> Mapping[str, RunFacts]:
        """Returns the runs by their ids, without those that have been deleted."""

    @abstractmethod
    def rows_for(self, history: TrackedHistory) -> RunRows:
        """Returns an object that adds one run's rows to its history."""
