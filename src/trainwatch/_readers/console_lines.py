"""What one line of a job's console output says."""

from __future__ import annotations

import re
from typing import NamedTuple

from trainwatch._model import metrics
from trainwatch._readers.cells import EPOCH_KEYS, STEP_KEYS, number, seconds

_ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)?)|\0")
_BAR = re.compile(
    r"(?<!\d)\d{1,3}%\|[^|]{0,400}\| *(\d{1,15})/(\d{1,15}) \[([\d:]+)<([\d:?]+), *"
    r"[\d.?]+ ?(?:\w+/s|s/\w+)(?:, ([^\]]*))?\]"
)
_TRAINING_LABELS = ("", "steps", "step", "train", "training", "training steps")
_DICT = re.compile(r"\{'[^{}]*\}")
_DICT_ITEM = re.compile(r"'([^']+)': (?:np\.float\d+\(|tensor\()?'?([^,'})]+)")
_NUMBER = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|-?nan|-?inf)"
_COUNTER = re.compile(
    r"(?i)(?<![\w/])(global[_ ]step|step|iteration|iter|epoch)[ :=\[]{1,12}"
    r"(\d{1,3}(?:,\d{3})+(?!\d)|\d{1,15}(?:\.\d+)?)(?: ?/ ?(\d{1,15}))?\]?"
)
_SIDE = r"(?:(?:train|training|val|valid|validation|eval|test|grad) )?"
_NAME = rf"(?<![\w/.@-])({_SIDE}[a-z][\w/.@-]{{0,80}})"
_PAIR = re.compile(rf"(?i){_NAME}(?: ?[:=] *| )({_NUMBER})(?![\d:/]|\.\d|-\d)(?:ms|s)?(?![a-z])")
_LONGEST_LINE = 1024 * 1024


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
    elapsed, remaining = seconds(found[3]) or 0.0, seconds(found[4])
    bar = Bar(int(found[1]), int(found[2]), elapsed, remaining, found[5] or "", training)
    return bar, line[found.end() :]


def find_dicts(line: str) -> list[dict[str, float]]:
    """Trainer's logs, which it prints as Python dicts. They are matched, never evaluated."""
    records = []
    for text in _DICT.findall(line) if "{'" in line else ():
        items = ((name, number(value)) for name, value in _DICT_ITEM.findall(text))
        record = {name: value for name, value in items if value is not None}
        timed = any(name.endswith("_runtime") for name in record)
        placed = not record.keys().isdisjoint(("epoch", "step", "learning_rate", "grad_norm"))
        measured = any(metrics.kind(name) <= metrics.Kind.TASK for name in record)
        if timed or (placed and measured):
            records.append(record)
    return records


def find_pairs(text: str) -> dict[str, float]:
    """`loss: 1.8`, `loss=1.8`, and `loss 1.8` where the name is that of a metric."""
    return {
        found[1].replace(" ", "_"): float(found[2])
        for found in _PAIR.finditer(text)
        if text[found.end(1) : found.start(2)] != " "
        or metrics.kind(found[1]) != metrics.Kind.OTHER
    }


def find_counted_pairs(line: str) -> dict[str, float] | None:
    """The values on a line that carries a step or an epoch."""
    record: dict[str, float] = {}
    for word, count, total in _COUNTER.findall(line):
        key = "epoch" if word.lower() == "epoch" else "step"
        record.setdefault(key, float(count.replace(",", "")))
        if total and key == "step":
            record["max_steps"] = float(total)
    if not record:
        return None
    pairs = find_pairs(_COUNTER.sub("|", line))
    pairs = {name: value for name, value in pairs.items() if name not in STEP_KEYS + EPOCH_KEYS}
    measured = any(metrics.is_telling(n) and metrics.kind(n) <= metrics.Kind.TASK for n in pairs)
    # "Saving the best model at step 100, loss 0.3" is about a point, and is none itself.
    remark = re.search(r"(?i)\b(best|sav(ed|ing)|improved|resum|load(ed|ing))", line)
    return pairs | record if measured and not remark else None
