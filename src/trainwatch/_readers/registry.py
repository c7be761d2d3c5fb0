"""The formats, in the order in which they are tried."""

from __future__ import annotations

from pathlib import Path

from trainwatch._readers.base import Reader, Sample
from trainwatch._readers.callback_log import CallbackReader
from trainwatch._readers.checkpoint_summary import CheckpointSummaryReader
from trainwatch._readers.console import ConsoleReader
from trainwatch._readers.content import Content
from trainwatch._readers.delimited import CsvReader
from trainwatch._readers.json_history import JsonHistoryReader
from trainwatch._readers.jsonl import JsonLinesReader
from trainwatch._readers.tensorboard import TensorBoardReader
from trainwatch._readers.trainer_state import TrainerStateReader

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
