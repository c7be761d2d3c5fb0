"""Reads a small table of scores, in which each row has a step or a checkpoint's name.

Its rows may be in any order, and any cell may be empty. Such a table may also be a run's only log,
so it is read in the ordinary way too, and matching decides which of the two readings counts.
"""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from trainwatch._formats.checkpoints.names import parse_name
from trainwatch._formats.fields import number, whole_number
from trainwatch._formats.frameworks import is_a_trainers_table
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import Content, decode
from trainwatch._formats.io.reader import NotALogError, Reader, Sample
from trainwatch._model import metrics
from trainwatch._model.log import Log
from trainwatch._model.metrics import Kind
from trainwatch._model.scores import LateScore, ScoreSheet, Subject

_Row = Mapping[str, object]
_LARGEST = 256 * 1024
_HEAD = 2048
_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")
_DELIMITERS = ",\t;"
_KEY = re.compile(r'"([^"\\]{1,200})"\s*:')
_STEP = re.compile(r"(?i)((global|train(ing)?|checkpoint|ckpt)[ _]?)?(steps?|iter(ation)?s?)")
_MODEL = re.compile(
    r"(?i)(checkpoint|ckpt|model|weights|run)([ _]?(name|path|dir|file))?|path|name"
)
_NUMBERED = re.compile(r"(?i)checkpoint|ckpt")
# In a long table, these columns say what a row's numbers measure.
_LABEL = re.compile(r"(?i)task|benchmark|dataset|subset|split|metric")
_NO_SCORE = re.compile(
    r"(?i)|epoch|seed|n|index|idx?|unnamed: 0|.*(stderr|timestamp)|date|(wall.)?time"
)
_FILE_WORDS = metrics.word_set("evals evaluations scores results bench benchmark benchmarks")


class ScoreTableReader(Reader):
    """Takes a table of scores that no other reader does, since it has no step."""

    format = "score_table"
    label = "scores of checkpoints"

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        sheet = sheet_in(str(sample.path), sample.content)
        return sheet is not None and sheet.names_models

    def read(self, content: Content) -> Sequence[Log]:
        if (sheet := sheet_in(self.path, content)) is None:
            raise NotALogError("is no longer a table of scores")
        return [Log(sheet=sheet)]


def sheet_in(path: str, content: Content) -> ScoreSheet | None:
    """Returns the scores in a file, or None if it is no such table. It is asked of every log."""
    if content.size > _LARGEST or not path.lower().endswith(_SUFFIXES):
        return None
    head = content.text_head(_HEAD).decode(errors="replace").lstrip()
    is_json = head.startswith(("{", "["))
    first_line = head.partition("\n")[0]
    delimiter = max(_DELIMITERS, key=first_line.count)
    names = _KEY.findall(head) if is_json else first_line.split(delimiter)
    place = "/".join(path.split(os.sep)[-2:])
    if not _may_be_scores([name.strip(' "\r') for name in names], place):
        return None
    text = content.text.whole().rstrip(b"\0")
    try:
        rows = _json_rows(text) if is_json else _csv_rows(text, delimiter)
    except (ValueError, csv.Error):
        return None
    columns = {name for row in rows for name in row}
    columns |= {str(row[name]) for row in rows for name in row if name.lower() == "metric"}
    if not _may_be_scores(list(columns), place):
        return None
    found = [list(_scores_in(row)) if row else None for row in rows]
    scores = tuple(score for row in found for score in row or ())
    skipped = sum(
        not own and (not row or any(_numbers(row))) for row, own in zip(rows, found, strict=True)
    )
    # Without steps, a table of models may as well be a leaderboard of other people's.
    is_placed = any(s.subject.step is not None or _is_checkpoint(s.subject.model) for s in scores)
    return ScoreSheet(scores, skipped) if is_placed else None


def _may_be_scores(names: Sequence[str], place: str) -> bool:
    """Judges a table by its columns, and by its own name and that of its folder."""
    file_name = os.path.basename(place)
    folder_words = set(metrics.words_of(os.path.dirname(place)))
    is_called_so = metrics.is_evaluation(file_name) or (
        bool(folder_words) and folder_words <= _FILE_WORDS | metrics.EVALUATION_WORDS | {"lm"}
    )
    names_checkpoints = any(_NUMBERED.match(name) or _is_checkpoint(name) for name in names)
    has_steps = any(map(_STEP.fullmatch, names))
    if is_a_trainers_table(names):
        return False
    if metrics.names_a_split(file_name) and not metrics.is_evaluation(file_name):
        return False
    if folder_words in ({"train"}, {"training"}) and not is_called_so:
        return False
    # A training log may name the checkpoint that it has just saved.
    may_have_loss = is_called_so or (names_checkpoints and not has_steps and "epoch" not in names)
    measured = [name for name in names if not _is_about_the_row(name)]
    for name in measured:
        is_of_training = metrics.kind(name) in (Kind.LEARNING_RATE, Kind.GRAD_NORM) or (
            metrics.kind(name) is Kind.TRAIN_LOSS and not may_have_loss
        )
        if is_of_training or (metrics.names_a_split(name) and not metrics.is_evaluation(name)):
            return False
    if names_checkpoints:
        return True
    has_word = not _FILE_WORDS.isdisjoint(metrics.words_of(file_name))
    says_so = any(
        metrics.is_evaluation(n) or metrics.is_benchmark(n) for n in (*measured, file_name)
    )
    is_named = is_called_so or has_word or metrics.direction(file_name) is not None
    if any(map(_MODEL.fullmatch, names)):
        return is_named or says_so or any(map(metrics.direction, measured))
    return has_steps and (is_named or says_so)


def _is_about_the_row(name: str) -> bool:
    return any(names.fullmatch(name) for names in (_STEP, _MODEL, _LABEL, _NO_SCORE))


def _is_checkpoint(path: str) -> bool:
    names = map(parse_name, path.replace("\\", "/").rstrip("/").split("/")[-3:])
    return any(name and name.numbers for name in names)


def _csv_rows(text: bytes, delimiter: str) -> list[_Row]:
    """A row that does not fit the header comes back empty."""
    lines = csv.reader(io.StringIO(decode(text), newline=""), delimiter=delimiter)
    header, *rows = ([cell.strip() for cell in line] for line in lines if line)
    return [
        dict(zip(header, row, strict=False)) if len(row) <= len(header) else {}
        for row in rows
        if row != header
    ]


def _json_rows(text: bytes) -> list[_Row]:
    """Takes a list of records, JSON Lines, or an object with a record for each checkpoint."""
    try:
        document = jsontext.loads(text)
    except ValueError:
        document = [jsontext.parse_object(line) for line in text.splitlines() if line.strip()]
    if isinstance(document, dict):
        is_keyed = all(_is_checkpoint(k) and isinstance(v, dict) for k, v in document.items())
        document = [{"checkpoint": k, **v} for k, v in document.items()] if is_keyed else [document]
    if not isinstance(document, list):
        raise ValueError("no records")
    return [dict(_flat(row, "")) if isinstance(row, dict) else {} for row in document]


def _flat(record: _Row, prefix: str) -> Iterator[tuple[str, object]]:
    for name, value in record.items():
        if isinstance(value, dict) and prefix.count("/") < 3:
            is_wrapper = name in ("results", "scores", "metrics")
            yield from _flat(value, prefix if is_wrapper else f"{prefix}{name}/")
        else:
            yield prefix + name, value


def _number(cell: object) -> float | None:
    if not isinstance(cell, str):
        return number(cell)
    try:
        # A comma survives in a cell only where another character parts the cells.
        return float(cell.removesuffix("%").replace(",", ".") if cell.count(",") < 2 else cell)
    except ValueError:
        return None


def _numbers(row: _Row) -> Iterator[tuple[str, float]]:
    for name, cell in row.items():
        if not _is_about_the_row(name) and (value := _number(cell)) is not None:
            yield name, value


def _subject_of(row: _Row) -> Subject | None:
    steps = (cell for name, cell in row.items() if _STEP.fullmatch(name))
    texts = {name: str(row[name]) for name in row if _MODEL.fullmatch(name) and row[name]}
    models = [text for text in texts.values() if not text.isdigit()]
    numbers = (text for name, text in texts.items() if text.isdigit() and _NUMBERED.match(name))
    step = whole_number(_number(str(next(steps, "")).replace(",", "")))
    runs = [text for text in models if not _is_checkpoint(text)]
    checkpoints = [text for text in models if _is_checkpoint(text)]
    if step is None:
        checkpoints += (f"checkpoint-{text}" for text in numbers)
    if checkpoints and "/" not in checkpoints[0]:
        return Subject("/".join([*runs[:1], checkpoints[0]]), step)
    model = next(iter(checkpoints or runs), "")
    return Subject(model, step) if model or step is not None else None


def _scores_in(row: _Row) -> Iterator[LateScore]:
    if (subject := _subject_of(row)) is None:
        return
    labels = [str(cell) for name, cell in row.items() if _LABEL.fullmatch(name) and cell]
    for name, value in _numbers(row):
        metric = "/".join(labels if labels and name.lower() == "value" else [*labels, name])
        yield LateScore(
            subject, metric if metrics.is_evaluation(metric) else f"eval_{metric}", value
        )
