"""The formats, in the order in which they are tried."""

from __future__ import annotations

from pathlib import Path

from trainwatch._formats.console.reader import ConsoleReader
from trainwatch._formats.huggingface.callback_log import CallbackReader
from trainwatch._formats.huggingface.trainer_state import TrainerStateReader
from trainwatch._formats.io.content import Content
from trainwatch._formats.io.reader import Reader, Sample
from trainwatch._formats.tables.checkpoint_summary import CheckpointSummaryReader
from trainwatch._formats.tables.csv_reader import CsvReader
from trainwatch._formats.tables.json_history import JsonHistoryReader
from trainwatch._formats.tables.jsonl import JsonLinesReader
from trainwatch._formats.tensorboard.reader import TensorBoardReader

READERS: tuple[type[Reader], ...] = (
    TensorBoardReader,
    CallbackReader,
    TrainerStateReader,
    CheckpointSummaryReader,
    JsonLinesReader,
    JsonHistoryReader,
    CsvReader,
    ConsoleReader,
)


def reader_for(path: Path, content: Content, named: bool = False) -> Reader | None:
    sample = Sample(path, content, named)
    return next((reader(path) for reader in READERS if reader.recognises(sample)), None)
