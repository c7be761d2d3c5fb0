"""Every format, dialect and layout. Adding one is a module, and a line here."""

from __future__ import annotations

import os
from functools import partial

from trainwatch._discovery import path_rules
from trainwatch._discovery.path_rules import FileRules
from trainwatch._formats import mmengine, named_saves, settings, ultralytics
from trainwatch._formats.console import known_lines
from trainwatch._formats.console.reader import ConsoleReader, prints_metrics
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.huggingface import dialects as huggingface
from trainwatch._formats.huggingface import output_folder
from trainwatch._formats.huggingface.callback_log import CallbackReader
from trainwatch._formats.huggingface.settings import ADAPTER_SETTINGS, ARGUMENTS, plan_of
from trainwatch._formats.huggingface.state_source import TrainerStateSource, state_source_key
from trainwatch._formats.huggingface.trainer_state import TrainerStateReader
from trainwatch._formats.io.content import open_content
from trainwatch._formats.io.file_source import FileFormats, FileSource
from trainwatch._formats.io.reader import Reader
from trainwatch._formats.pane.source import PaneRequest, PaneSource, pane_prints_metrics
from trainwatch._formats.source import ReadContext, Source, SourceKind
from trainwatch._formats.tables import known_trainers
from trainwatch._formats.tables.checkpoint_summary import CheckpointSummaryReader
from trainwatch._formats.tables.csv_reader import CsvReader
from trainwatch._formats.tables.json_history import JsonHistoryReader
from trainwatch._formats.tables.json_sequence import JsonSequenceReader
from trainwatch._formats.tables.jsonl import JsonLinesReader
from trainwatch._formats.tables.own_report import OwnReportReader
from trainwatch._formats.tensorboard.reader import TensorBoardReader
from trainwatch._formats.trackers import database, mlflow_files, mlflow_tables, trackio, wandb

# Chosen by a file's content, and tried in this order.
READERS: tuple[type[Reader], ...] = (
    TensorBoardReader,
    OwnReportReader,
    CallbackReader,
    TrainerStateReader,
    CheckpointSummaryReader,
    JsonLinesReader,
    JsonSequenceReader,
    JsonHistoryReader,
    CsvReader,
    ConsoleReader,
)
DIALECTS = Dialects(
    tables=(*huggingface.TABLES, *known_trainers.TABLES, mmengine.TABLE),
    closing=huggingface.CLOSING,
    events=(huggingface.EVENT_TAGS, mmengine.EVENT_TAGS),
    console=huggingface.CONSOLE,
    lines=known_lines.LINES,
)
SAVE_LAYOUTS = (output_folder.SAVES, named_saves.SAVES)
# Worked out from a run's other metrics and its settings.
DERIVED_METRICS = (ultralytics.fitness,)
# In rising order of authority.
SETTINGS_FILES = (ADAPTER_SETTINGS, settings.YAML_FILES, settings.JSON_FILES, ARGUMENTS)
PLAN_OF = plan_of
# Chosen by a database's tables.
SCHEMAS = (mlflow_tables.MlflowTables, trackio.TrackioTables)
# Where trackers write, which may be outside the user's paths.
STORE_KINDS = (wandb.STORES, mlflow_files.STORES, mlflow_tables.STORES, trackio.STORES)

FILE_RULES = FileRules(
    logs=(
        output_folder.LOGS,
        wandb.FILE_NAMES,
        database.FILE_NAMES,
        *(reader.file_names for reader in READERS if reader.file_names),
    ),
    not_logs=(output_folder.NOT_LOGS, path_rules.NOT_LOGS, database.SIDE_FILES),
    saves=tuple((layout.name, layout.last_file) for layout in SAVE_LAYOUTS if layout.last_file),
    stores=(wandb.store_in, mlflow_files.store_in),
)
_FILE_FORMATS = FileFormats(READERS, ConsoleReader, DIALECTS, FILE_RULES.is_likely_log)

# Chosen by a file's path, and tried in this order.
SOURCE_KINDS = (
    SourceKind(state_source_key, partial(TrainerStateSource, DIALECTS)),
    SourceKind(wandb.source_key, partial(wandb.WandbSource, DIALECTS)),
    SourceKind(mlflow_files.source_key, partial(mlflow_files.MlflowRunSource, DIALECTS)),
    SourceKind(database.source_key, partial(database.DatabaseSource, SCHEMAS, DIALECTS)),
    SourceKind(lambda path: path, partial(FileSource, _FILE_FORMATS)),
)


def shows_training(path: str) -> bool:
    """Whether a process's output, in this file, proves it a trainer."""
    with open_content(path) as content:
        return prints_metrics(content, DIALECTS)


def pane_source(request: PaneRequest, context: ReadContext) -> Source:
    return PaneSource(DIALECTS, request, context)


def pane_shows_training(request: PaneRequest) -> bool:
    return pane_prints_metrics(request, DIALECTS)


def is_metrics_file(path: str) -> bool:
    """By its name: whether a process that keeps it open is likely to train."""
    name = os.path.basename(path)
    is_anyones = path_rules.OUTPUT_NAME.search(name) or database.FILE_NAMES.search(name)
    return FILE_RULES.is_likely_log(name) and not is_anyones
