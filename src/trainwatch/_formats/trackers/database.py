"""Follows a tracker's SQLite database, which holds any number of runs.

What differs between trackers is in a `Schema`. This module fetches the new rows, routes them to
their runs, and reads a single run again when its rows call for that.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from typing import TYPE_CHECKING

from trainwatch._discovery.stamps import stamp_of
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.ingest import IngestHints
from trainwatch._formats.io.content import open_content
from trainwatch._formats.io.failures import GONE, READ_ERRORS, FailedReads, problem_of
from trainwatch._formats.io.file_source import sourced
from trainwatch._formats.io.reader import NotALogError
from trainwatch._formats.rereading import fits_the_reading, read_until_settled
from trainwatch._formats.source import Claim, ReadContext, SourceOfFiles
from trainwatch._formats.trackers.history import RunFacts, TrackedHistory
from trainwatch._formats.trackers.schema import ReplacedError, Row, RunRows, Schema, TableCursor
from trainwatch._model.curves import UnreadableError
from trainwatch._model.inference import FileNote
from trainwatch._model.log import Log, Provenance
from trainwatch._model.problem import Problem
from trainwatch._model.run import Tracking

if TYPE_CHECKING:
    from trainwatch._formats.trackers.sqlite_view import Database

FILE_NAMES = re.compile(r"\.(db|sqlite3?)$")
SIDE_FILES = re.compile(r".*-(wal|shm|journal)")
_SURELY_A_TRACKERS = re.compile(r"mlflow|mlruns|trackio/")
_MARK = b"SQLite format 3\0"
# File times are coarse, so a stamp this young may hide a later commit.
_TIME_GRAIN_SECONDS = 2.0


def source_key(path: str) -> str | None:
    """Maps a database and its write-ahead log to one key. A commit may touch only the log."""
    return own if FILE_NAMES.search(own := path.removesuffix("-wal")) else None


class _StoredRun:
    """What has been read of one run. Its `log` is None while that is out of date."""

    rows: RunRows

    def __init__(self, facts: RunFacts) -> None:
        self.facts = facts
        self.hints = IngestHints()
        self.history: TrackedHistory | None = None
        self.log: Log | None = None


class _Reading:
    """The state of reading one database. It is dropped if the database does more than grow."""

    def __init__(self, schema: Schema, dialects: Dialects, context: ReadContext) -> None:
        self._schema = schema
        self._dialects = dialects
        self._context = context
        self._cursors = [TableCursor(stream) for stream in schema.streams]
        self._runs: dict[str, _StoredRun] = {}
        self.unwanted: list[RunFacts] = []

    def catch_up(self, database: Database, is_outside: bool, wanted: Collection[str]) -> list[Log]:
        """Reads the new rows, and returns the logs. If `is_outside`, it reads only `wanted`."""
        previous = self._runs
        self._runs = {}
        self.unwanted = []
        for run_id, facts in self._schema.runs(database).items():
            if not is_outside or facts.tracking.id in wanted:
                self._runs[run_id] = run = previous.get(run_id) or _StoredRun(facts)
                self._update(database, run_id, run, facts)
            else:
                self.unwanted.append(facts)
        for cursor in self._cursors if self._runs else ():
            self._follow(database, cursor)
        for run_id, run in self._runs.items():
            run.log = run.log or self._sourced(run_id, run.rows.log(run.facts), is_outside)
        return [run.log for run in self._runs.values() if run.log]

    def _update(self, database: Database, run_id: str, run: _StoredRun, facts: RunFacts) -> None:
        """Applies a run's current facts, and reads it from its start if it needs that."""
        if run.history and facts == run.facts:
            return
        run.facts = facts
        run.log = None
        history, settings = run.history, facts.settings.values
        if not (history and fits_the_reading(partial(history.configure, settings))):
            self._refill(database, run_id, run)

    def _follow(self, database: Database, cursor: TableCursor) -> None:
        """Passes the new rows of one table to their runs."""
        stream = cursor.stream
        # The plus keeps SQLite on the table's end, and off an index of all of a run's rows.
        known = f"+{stream.run_column} IN (SELECT value FROM json_each(?))"
        [(last,)] = database.rows(f"SELECT max(rowid) FROM {stream.table}")
        unordered: set[str] = set()
        for rows in cursor.new_rows(database, known, json.dumps(list(self._runs))):
            by_run = defaultdict[str, list[Row]](list)
            for run_id, own in groupby(rows, itemgetter(1)):
                by_run[run_id] += own
            for run_id, own_rows in by_run.items():
                run = self._runs[run_id]
                run.log = None
                if run_id in unordered or fits_the_reading(partial(run.rows.add, stream, own_rows)):
                    continue
                if run.hints.is_out_of_order:
                    unordered.add(run_id)  # It is read again once, when all its rows are known.
                else:
                    self._refill(database, run_id, run)
            self._context.progress(self._schema.path, min(cursor.position / (last or 1), 1.0))
        for run_id in unordered:
            self._refill(database, run_id, self._runs[run_id])

    def _refill(self, database: Database, run_id: str, run: _StoredRun) -> None:
        """Reads one run from its start, as far as the others have been read."""

        def read() -> None:
            run.history = TrackedHistory(self._dialects, run.hints)
            run.history.configure(run.facts.settings.values)
            run.rows = self._schema.rows_for(run.history)
            for cursor in (cursor for cursor in self._cursors if cursor.position):
                own = TableCursor(cursor.stream)
                stream = cursor.stream
                condition = f"{stream.run_column} = ? AND rowid <= ?"
                batches = own.new_rows(database, condition, run_id, cursor.position)
                # Rows are sorted only within a batch.
                if run.hints.is_out_of_order:
                    batches = filter(None, [list(chain.from_iterable(batches))])
                for rows in batches:
                    run.rows.add(stream, rows)

        read_until_settled(read)

    def _sourced(self, run_id: str, log: Log, is_outside: bool) -> Log:
        """Gives a log its own key, folder and time. The file's time is only the newest run's."""
        schema = self._schema
        began = log.tracking.began if log.tracking else None
        key, modified = f"{schema.path}#{run_id}", log.launch.last_wall_time or began or 0.0
        provenance = Provenance(
            key=key,
            path=schema.path,
            folder=key,
            format=schema.format,
            label=schema.label,
            modified=modified,
        )
        return sourced(log, provenance._replace(is_outside=is_outside))


class DatabaseSource(SourceOfFiles):
    """Yields a log for each run in a database that one of the schemas recognises."""

    def __init__(
        self,
        schemas: Sequence[type[Schema]],
        dialects: Dialects,
        path: str,
        root: str,
        context: ReadContext,
    ) -> None:
        self.folder = os.path.dirname(path)
        self._schemas = schemas
        self._path = path
        self._context = context
        self._dialects = dialects.corrected(context.corrections)
        self._wanted: set[str] = set()
        self._unreported = ""
        self._claim = Claim(0)
        self._database: Database | None = None
        self._reading: _Reading | None = None
        self._layout: object = None
        self._state: object = None
        self._logs: Sequence[Log] = ()
        self._failures = FailedReads(context)

    def set_files(self, files: Mapping[str, Claim]) -> None:
        before = self._claim
        self._claim = files.get(self._path, Claim(0))
        if before != self._claim:
            self._reading = None

    def changed(self, thorough: bool) -> bool:
        if not (thorough or self._reading or self._logs or self._state is None or self._is_young()):
            return False
        return self._state_now() != self._state or self._failures.need_a_poll

    def logs(self) -> Sequence[Log]:
        return self._logs

    def problems(self) -> Sequence[Problem]:
        return self._failures.problems()

    def watch_paths(self) -> Sequence[str]:
        return (self.folder,)

    def previews(self) -> Sequence[Tracking]:
        unwanted = self._reading.unwanted if self._reading else ()
        return [facts.with_output_folder for facts in unwanted]

    def want(self, ids: Collection[str]) -> None:
        self._wanted.update(ids)

    def refusal(self) -> FileNote | None:
        return FileNote(self._path, False, self._unreported) if self._unreported else None

    def read(self) -> None:
        self._state = None if self._is_young() else self._state_now()
        try:
            if not self._claim:
                raise FileNotFoundError
            self._read()
            self._failures.clear(self._path)
        except GONE:
            self._reading, self._logs = None, ()
            self._failures.clear(self._path)
        except READ_ERRORS as error:
            self._unreported = problem_of(self._path, error).cause
            is_known = Claim.NAMED in self._claim or bool(_SURELY_A_TRACKERS.search(self._path))
            is_known |= bool(self._layout) and not isinstance(error, NotALogError)
            if self._logs or (is_known and self._claim is not Claim.NEARBY):
                self._failures.add(self._path, error)

    def _read(self) -> None:
        with open_content(self._path) as content:
            if not (content.size or self._logs):
                return
            if content.read(0, len(_MARK)) != _MARK:
                raise NotALogError("is not an SQLite database, or its start is damaged")
        from trainwatch._formats.trackers.sqlite_view import Database

        self._database = database = Database(self._path)
        with contextlib.closing(database):
            try:
                self._logs = self._catch_up(database)
            except ReplacedError:
                self._logs = self._catch_up(database)
            database.check_lock()

    def _catch_up(self, database: Database) -> Sequence[Log]:
        layout = database.rows("SELECT name, sql FROM sqlite_master WHERE type = 'table'")
        reading = self._reading if layout == self._layout else None
        self._reading = None  # If this read fails, the next one starts over.
        self._layout = layout
        if not layout and not self._logs:
            return ()
        reading = reading or _Reading(self._schema_of(database), self._dialects, self._context)
        try:
            logs = reading.catch_up(database, self._claim is Claim.NEARBY, self._wanted)
        except (TypeError, ValueError, OverflowError):
            raise UnreadableError("has a row whose values are not of its schema's types") from None
        self._reading = reading
        return logs

    def _schema_of(self, database: Database) -> Schema:
        def columns(table: str) -> set[str]:
            return {row[0] for row in database.rows("SELECT name FROM pragma_table_info(?)", table)}

        kind = next((kind for kind in self._schemas if kind.recognises(columns)), None)
        if kind is None:
            raise NotALogError("has a schema that is neither MLflow's nor trackio's")
        for table, needed in kind.tables:
            if missing := sorted(set(needed.split()) - columns(table)):
                lack = f"`{table}` has no column `{missing[0]}`"
                raise UnreadableError(f"has an unknown schema: {lack}")
        return kind(self._path, columns)

    def _is_young(self) -> bool:
        """Whether the files were written so lately that their times may hide a commit."""
        stamps = filter(None, map(stamp_of, (self._path, f"{self._path}-wal")))
        return any(abs(time.time() - stamp.modified) < _TIME_GRAIN_SECONDS for stamp in stamps)

    def _state_now(self) -> object:
        is_locked = False
        with contextlib.suppress(OSError):
            is_locked = bool(self._logs and self._database and self._database.is_locked())
        return [stamp_of(f"{self._path}{end}") for end in ("", "-wal", "-journal")], is_locked
