"""What one line of a job's console output says."""

from __future__ import annotations

import re
from datetime import datetime, timezone
from typing import NamedTuple

from trainwatch._formats.console.counts import STEP_TOTAL
from trainwatch._formats.dialects import ConsoleDialect
from trainwatch._formats.tables.columns import AXIS_KEYS, EPOCH_TOTAL, EVALUATING
from trainwatch._formats.tables.values import number
from trainwatch._model import metrics
from trainwatch._text.durations import parse_duration

_EVALUATION_WORDS = "|".join(sorted(metrics.EVALUATION_WORDS))
_ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)?)|\0")
_BAR = re.compile(
    r"(?<!\d)\d{1,3}%\|[^|]{0,400}\| *(\d{1,15})/(\d{1,15}) \[([\d:]+)<([\d:?]+), *"
    r"[\d.?]+ ?(?:\w+/s|s/\w+)(?:, ([^\]]*))?\]"
)
_TRAINING_LABELS = ("", "steps", "step", "train", "training", "training steps")
_DICT = re.compile(r"\{'[^{}]*\}")
_DICT_ITEM = re.compile(r"'([^']+)': (?:np\.float\d+\(|tensor\()?'?([^,'})]+)")
_GROUPED = r"\d{1,3}(?:,\d{3})+(?![\d.])"
_NUMBER = rf"(?:{_GROUPED}|[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|-?nan|-?inf)"
_COUNTER = re.compile(
    r"(?i)(?<![\w/])(global[_ ]step|step|iteration|iter|epoch)[ :=\[]{1,12}"
    rf"({_GROUPED}|\d{{1,15}}(?:\.\d+)?)(?: ?/ *({_GROUPED}|\d{{1,15}}))?\]?"
)
_FIRST_WORD = rf"(?:(?:train|training|{_EVALUATION_WORDS}|grad|learning) |loss (?=scale))?"
_NAME = rf"(?<![\w/.@-])({_FIRST_WORD}[a-z][\w/.@-]{{0,80}})"
_PAIR = re.compile(
    rf"(?i){_NAME}(?: ?[:=] *| )(?:tensor\()?({_NUMBER})(?![\d:/]|\.\d|-\d)(?:ms|s)?(?![a-z])"
)
_REMARK = re.compile(r"(?i)\b(best|sav(ed|ing)|improved|resum|load(ed|ing))")
_EVALUATION = re.compile(rf"(?i)(?<![\w/.-])({_EVALUATION_WORDS})(?![\w/.-])")
_TIME = re.compile(r"(20\d\d)[-/](\d\d)[-/](\d\d)[ T](\d\d):(\d\d):(\d\d)")
_LONGEST_LINE = 1024 * 1024
_LONGEST_WITH_PAIRS = 4096


class Bar(NamedTuple):
    done: int
    total: int
    elapsed: float
    remaining: float | None
    postfix: str
    may_be_training: bool


def clean(line: str) -> str:
    line = line[:_LONGEST_LINE]
    return _ESCAPES.sub("", line) if "\x1b" in line or "\0" in line else line


def find_bar(line: str) -> tuple[Bar | None, str]:
    """A tqdm bar, and whatever was printed after it on the same line."""
    found = _BAR.search(line) if "%|" in line else None
    if not found:
        return None, line
    label = line[: found.start()].rpartition("]")[2].strip(" :").lower()
    training = label in _TRAINING_LABELS or label.isdigit()  # srun --label
    elapsed, remaining = parse_duration(found[3]) or 0.0, parse_duration(found[4])
    bar = Bar(int(found[1]), int(found[2]), elapsed, remaining, found[5] or "", training)
    return bar, line[found.end() :]


def find_dicts(line: str, dialect: ConsoleDialect) -> list[dict[str, float]]:
    """Logs that are printed as Python dicts. They are matched, never evaluated."""
    records = []
    for text in _DICT.findall(line) if "{'" in line else ():
        items = ((name, number(value)) for name, value in _DICT_ITEM.findall(text))
        record = {name: value for name, value in items if value is not None}
        placed = not record.keys().isdisjoint(("epoch", "step"))
        measured = any(metrics.kind(name) <= metrics.Kind.TASK for name in record)
        if (placed and measured) or dialect.printed(record):
            records.append(record)
    return records


def find_time(line: str) -> float | None:
    """Of the date and time that a logger put near the start of a line."""
    found = _TIME.search(line, 0, 60)
    try:
        year, month, day, hour, minute, second = map(int, found.groups() if found else ())
        return datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc).timestamp()
    except ValueError:
        return None


def find_pairs(text: str) -> dict[str, float]:
    """`loss: 1.8`, `loss=1.8`, and `loss 1.8` where the name is that of a metric."""
    return {
        found[1].replace(" ", "_"): float(found[2].replace(",", ""))
        for found in _PAIR.finditer(text)
        if text[found.end(1) : found.start(2)] != " "
        or metrics.kind(found[1]) != metrics.Kind.OTHER
    }


def find_counted_pairs(line: str) -> dict[str, float] | None:
    """The values on a line that carries a step or an epoch."""
    counters = list(_COUNTER.finditer(line)) if len(line) < _LONGEST_WITH_PAIRS else []
    # "Saving the best model at step 100, loss 0.3" is about a point, and is none itself.
    if not counters or _REMARK.search(line, 0, counters[0].start()):
        return None
    rest = _COUNTER.sub("|", line)
    record = {n: value for n, value in find_pairs(rest).items() if n not in AXIS_KEYS}
    measured = [n for n in record if metrics.is_telling(n) and metrics.kind(n) <= metrics.Kind.TASK]
    if not measured:
        return None
    # A total on an evaluation's line counts its batches, so its step is not the run's.
    unplaced = any(counter[3] for counter in counters) or not any(
        map(metrics.is_evaluation, measured)
    )
    if unplaced and _EVALUATION.search(_before_pairs(rest)):
        record[EVALUATING] = 1.0
    for word, count, total in (counter.groups() for counter in reversed(counters)):
        key, total_key = ("epoch", EPOCH_TOTAL) if word.lower() == "epoch" else ("step", STEP_TOTAL)
        record[key] = float(count.replace(",", ""))
        record |= {total_key: float(total.replace(",", ""))} if total else {}
    return record


def _before_pairs(text: str) -> str:
    """Without the logger's own prefix, which may name a file such as eval.py or test."""
    starts = (found.start() for found in _PAIR.finditer(text) if metrics.is_telling(found[1]))
    return text[: next(starts, 0)][-40:]
