"""Lists every format that can be read, and says how to add one.

Choose the smallest of these that does the job:

- A framework has its own names in CSV, JSON Lines or events, prints a line that the grammar
  misreads, or has its own checkpoints or settings files: declare those in a module of `frameworks`.
- One file has a new format: subclass `Reader` (`io/reader.py`), or `AppendReader` or `LineReader`
  (`io/appending.py`) if it grows at its end. Add its `module:Class` to `READERS`. The first reader
  that recognises a file gets it, so put a specific one before the general ones.
- A tracker has an SQLite database: subclass `Schema` (`trackers/schema.py`), and add it to
  `SCHEMAS`. One that is only to be named in a refusal goes in `trackers/unread.py`.
- A run is spread over several files: write a `SourceOfFiles` (`source.py`), and add it to
  `SOURCE_KINDS` before the last entry, which takes any file.

If the format's files have a typical name, add that to `FILE_RULES.logs` too. This module is
imported at every start, so anything that is slow to import belongs inside a function.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from trainwatch._discovery import path_rules
from trainwatch._discovery.path_rules import FileRules
from trainwatch._formats import settings, summaries
from trainwatch._formats.dialects import Dialects, LineDialect
from trainwatch._formats.frameworks import FRAMEWORKS, verl
from trainwatch._formats.huggingface import dialects as huggingface
from trainwatch._formats.huggingface import output_folder
from trainwatch._formats.huggingface.settings import ADAPTER_SETTINGS, ARGUMENTS, plan_of
from trainwatch._formats.huggingface.trainer_state import TrainerStateSource, state_source_key
from trainwatch._formats.io.content import Content, open_content
from trainwatch._formats.io.file_source import FileFormats, FileSource
from trainwatch._formats.pane.request import PaneRequest
from trainwatch._formats.source import ReadContext, Source, SourceKind
from trainwatch._formats.tensorboard import layout
from trainwatch._formats.trackers import (
    database,
    mlflow_files,
    mlflow_tables,
    optuna_tables,
    trackio,
    trackio_inbox,
    unread,
    wandb,
)
from trainwatch._hook import callback
from trainwatch._model.inference import ClosestLine, FileNote
from trainwatch._model.log import Log, Pace
from trainwatch._model.past_output import PastOutput
from trainwatch._model.scores import ScoreSheet

if TYPE_CHECKING:
    from trainwatch._formats.stream.source import StreamSource
    from trainwatch._formats.stream.stream import Stream

_CONSOLE_READER = "console.reader:ConsoleReader"
# Readers are tried on a file's content in this order. Each is imported when it is first tried.
READERS = (
    "tensorboard.reader:TensorBoardReader",
    "tables.own_report:OwnReportReader",
    "scores.lm_eval:LmEvalReader",
    "trackers.optuna_journal:OptunaJournalReader",
    "huggingface.callback_log:CallbackReader",
    "huggingface.trainer_state:TrainerStateReader",
    "tables.checkpoint_summary:CheckpointSummaryReader",
    *(reader for one in FRAMEWORKS for reader in one.readers),
    "tables.jsonl:JsonLinesReader",
    "tables.jsonl:JsonSequenceReader",
    "tables.json_history:JsonHistoryReader",
    "tables.number_lists:NumberListsReader",
    "tables.csv_reader:CsvReader",
    "scores.tables:ScoreTableReader",
    _CONSOLE_READER,
)


@cache
def _known_lines() -> tuple[LineDialect, ...]:
    lines = (line for one in FRAMEWORKS for line in one.lines)
    return tuple(LineDialect(re.compile(line.pattern), line.samples) for line in lines)


DIALECTS = Dialects(
    tables=(*huggingface.TABLES, *(table for one in FRAMEWORKS for table in one.tables)),
    envelope=verl.ENVELOPE,
    closing=huggingface.CLOSING,
    events=(huggingface.EVENT_TAGS, *(events for one in FRAMEWORKS for events in one.events)),
    console=huggingface.CONSOLE,
    lines=_known_lines,
)
CHECKPOINT_LAYOUTS = (output_folder.LAYOUT, *(c for one in FRAMEWORKS for c in one.checkpoints))
# These are worked out from a run's other metrics and its settings.
DERIVED_METRICS = tuple(derive for one in FRAMEWORKS for derive in one.derived)
# A later kind of file overrides an earlier one.
SETTINGS_FILES = (
    *summaries.FILES,
    ADAPTER_SETTINGS,
    *settings.USUAL_FILES,
    *(files for one in FRAMEWORKS for files in one.settings),
    ARGUMENTS,
)
PLAN_OF = plan_of
# A schema is chosen by a database's tables.
SCHEMAS = (mlflow_tables.MlflowTables, trackio.TrackioTables, optuna_tables.OptunaTables)
# These say where trackers write, which may be outside the user's paths.
STORE_KINDS = (wandb.STORES, mlflow_files.STORES, mlflow_tables.STORES, trackio.STORES)

FILE_RULES = FileRules(
    logs=(
        output_folder.LOGS,
        wandb.FILE_NAMES,
        database.FILE_NAMES,
        *(names for one in FRAMEWORKS for names in one.logs),
        re.compile(layout.FILE_MARK),
        re.compile(f"^{re.escape(callback.FILE_NAME)}$"),
    ),
    not_logs=(
        output_folder.NOT_LOGS,
        path_rules.NOT_LOGS,
        settings.NOT_LOGS,
        database.SIDE_FILES,
        *(names for one in FRAMEWORKS for names in one.not_logs),
    ),
    saves=((output_folder.CHECKPOINT, output_folder.STATE),),
    stores=(wandb.store_in, mlflow_files.store_in, *(s for one in FRAMEWORKS for s in one.stores)),
    # lm-eval puts the time in a file's name, and makes a folder of the model's path.
    scores_in_saves=re.compile(r".*_\d{4}-\d\d-\d\dT[\d.-]+\.json"),
    folders_in_saves=re.compile(r"(?i)[^.]*(eval|result)[^.]*|.*__.*"),
    whole_folders=(trackio.WRITERS_FOLDER,),
)


def closest_line(text: bytes) -> ClosestLine | None:
    """Returns the line of some unread output that is most like a record."""
    from trainwatch._formats.console import closest

    return closest.closest_line(text)


def _sheet_in(path: str, content: Content) -> ScoreSheet | None:
    from trainwatch._formats.scores.tables import sheet_in

    return sheet_in(path, content)


_FILE_FORMATS = FileFormats(
    READERS, _CONSOLE_READER, DIALECTS, FILE_RULES.is_likely_log, closest_line, _sheet_in
)
_NOTEBOOK_FORMATS = _FILE_FORMATS._replace(readers=("notebooks.reader:NotebookReader",))

# These are tried on a file's path in this order.
SOURCE_KINDS = (
    SourceKind(state_source_key, partial(TrainerStateSource, DIALECTS)),
    SourceKind(wandb.source_key, partial(wandb.WandbSource, DIALECTS)),
    SourceKind(mlflow_files.source_key, partial(mlflow_files.MlflowRunSource, DIALECTS)),
    SourceKind(trackio_inbox.source_key, partial(trackio_inbox.InboxSource, DIALECTS)),
    SourceKind(unread.source_key, unread.UnreadSource),
    SourceKind(database.source_key, partial(database.DatabaseSource, SCHEMAS, DIALECTS)),
    SourceKind(
        lambda path: path if path.endswith(".ipynb") else None,
        partial(FileSource, _NOTEBOOK_FORMATS),
    ),
    SourceKind(lambda path: path, partial(FileSource, _FILE_FORMATS)),
)


def note_on_unread_tracker(path: str) -> FileNote | None:
    """Names the tracker whose file or folder this is, if it is one that is not read."""
    return unread.note_on(path)


def shows_training(path: str) -> bool:
    """Whether a process's output, in this file, proves it a trainer."""
    from trainwatch._formats.console.reader import prints_metrics

    with open_content(path) as content:
        return prints_metrics(content, DIALECTS)


def record_placer() -> Callable[[Log, Pace], Log]:
    """Returns a function that gives steps to the unplaced records of one growing console."""
    from trainwatch._formats.console.dicts.placing import RecordPlacer

    return RecordPlacer(DIALECTS).placed


def pane_source(request: PaneRequest, context: ReadContext) -> Source:
    """Returns a source that follows one tmux pane."""
    from trainwatch._formats.pane.source import PaneSource

    return PaneSource(DIALECTS.corrected(context.corrections), request, context)


def last_training_in_pane(lines: Sequence[str]) -> PastOutput | None:
    """Returns what the last job to exit has left among a pane's lines."""
    from trainwatch._formats.pane.past import last_training_in

    return last_training_in(lines, DIALECTS)


def past_pane_source(key: str, output: PastOutput, context: ReadContext) -> Source:
    from trainwatch._formats.pane.past import PastPaneSource

    return PastPaneSource(DIALECTS.corrected(context.corrections), key, output)


def stream_source(stream: Stream, folder: str, context: ReadContext) -> StreamSource:
    """Returns a source that reads standard input, or a command's output."""
    from trainwatch._formats.stream.source import StreamSource

    return StreamSource(_FILE_FORMATS, stream, folder, context)


def pane_shows_training(request: PaneRequest) -> bool:
    """Whether a job has printed training metrics to its pane."""
    from trainwatch._formats.pane.source import pane_prints_metrics

    return pane_prints_metrics(request, DIALECTS)


def is_metrics_file(path: str) -> bool:
    """Whether a file's name suggests that a process which keeps it open is training."""
    name = os.path.basename(path)
    is_anyones = path_rules.OUTPUT_NAME.search(name) or database.FILE_NAMES.search(name)
    return FILE_RULES.is_likely_log(name) and not is_anyones
