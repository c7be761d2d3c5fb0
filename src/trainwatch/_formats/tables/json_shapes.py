"""Finds the histories in a parsed JSON document, whichever shape they have.

These all give the same curve:

    [{"epoch": 1, "loss": 0.9}, {"epoch": 2, "loss": 0.8}]
    {"epoch_1": {"loss": 0.9}, "epoch_2": {"loss": 0.8}}
    {"epoch": [1, 2], "loss": [0.9, 0.8]}
    {"loss": {"steps": [1, 2], "values": [0.9, 0.8]}}
    {"loss": [0.9, 0.8], "loss_steps": [1, 2]}
    {"loss": [{"step": 1, "value": 0.9}, {"step": 2, "value": 0.8}]}
    {"loss": [[1, 0.9], [2, 0.8]]}
    {"columns": ["step", "loss"], "data": [[1, 0.9], [2, 0.8]]}
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trainwatch._formats.column_names import is_counter, is_label
from trainwatch._formats.fields import Record, measured, number, tabulate
from trainwatch._formats.records import MARK, NAMING_KEYS, STEP_KEYS, Table
from trainwatch._formats.tables.opening_settings import settings_in
from trainwatch._formats.tables.sniffing import are_counted_results, holds_training
from trainwatch._model import metrics
from trainwatch._model.corrections import NO_CORRECTIONS
from trainwatch._model.curves import MAX_METRICS, MAX_RUNS, Cells, too_many_metrics
from trainwatch._model.metrics import Kind

COUNT = r"(?i:(epoch|step|iter(?:ation)?|round|episode)[ _-]?)?(\d{1,15})"
_COUNT_KEY = re.compile(COUNT)
_DEEPEST = 4
# Under these keys, a list has a value for each class, fold or example, or the two ends of a range.
_NOT_OVER_TIME = re.compile(
    r"(?i)per.?class|class.?wise|confusion|(?<![a-z])(range|ci|interval)\d*$"
    r"|(?<![a-z])(fold|cv)_(scores|acc\w*|f1\w*|auc\w*)$"
    r"|(?<![a-z])(predictions|preds|labels|targets|ground_truth|y_true|y_pred|probs)$"
)
_LEAST_EPISODES = 6
_OF_A_TRAJECTORY = metrics.word_set("observations obs states actions dones terminals")
# PyMARL writes `T` for the time step.
_STEPS_OF = re.compile(r"(?P<owner>.+)[_/](T|steps?|timesteps|iters?|iterations?|counter)")
# Beside several histories, one under such a key only sums those up.
_OVER_RUNS = metrics.word_set("average avg mean std")
_VALUE_KEYS = ("values", "value", "y")
# Keys with these words part one run's history by how often it was logged, or by its networks.
_PART_WORDS = metrics.SPLIT_WORDS | metrics.word_set(
    "step steps epoch epochs batch batches iter iteration iterations generator discriminator "
    "actor critic raw smoothed ema"
)


class LongList(NamedTuple):
    """A long JSON list of numbers and nulls, kept as arrays."""

    length: int
    # The nulls are left out of these.
    cells: Cells

    def as_list(self) -> list[Any]:
        values = np.full(self.length, None)
        values[self.cells.rows] = self.cells.values
        return list(values)


class History(NamedTuple):
    """A table that was found in a document, and the keys that lead to it."""

    keys: tuple[str, ...]
    table: Table
    # The settings that stand beside it, or beside an object that it is in.
    settings: Mapping[str, object] = {}


def is_measured(name: str) -> bool:
    """Whether a name is that of a loss or a score."""
    return metrics.is_training_metric(name) and metrics.kind(name) <= Kind.TASK


def are_episodes_rewards(names: Collection[str]) -> bool:
    """Whether some lists have rewards, and are no trajectory, which has one for each action."""
    words = {word for name in names for word in metrics.words_of(name)}
    return "rewards" in words and words.isdisjoint(_OF_A_TRAJECTORY)


def are_two_splits(names: Collection[str]) -> bool:
    """Whether some lists are called just `train` and `val`, or the like."""
    return "train" in names and not metrics.EVALUATION_WORDS.isdisjoint(names)


def histories(node: Any, keys: tuple[str, ...] = ()) -> Iterator[History]:
    """Yields each history in a document."""
    for history in _histories(_as_records(node), keys):
        yield history._replace(settings={**settings_in(node), **history.settings})


def _as_records(node: Any) -> Any:
    """Turns a table of `columns` and `data`, as pandas and W&B write it, into records."""
    names, rows = (node.get("columns"), node.get("data")) if isinstance(node, dict) else (0, 0)
    if not (isinstance(names, list) and isinstance(rows, list)):
        return node
    whole = (row for row in rows if isinstance(row, list) and len(row) == len(names))
    return [dict(zip(map(str, names), row, strict=True)) for row in whole]


def _histories(node: Any, keys: tuple[str, ...]) -> Iterator[History]:
    if isinstance(node, dict) and (keyed := _by_count(node)):
        entries = [(count, entry) for count, entry in keyed if isinstance(entry, dict)]
        if not any(
            any(histories(entry, (*keys, ""))) for _, entry in entries[:1] if _is_bare(node)
        ):
            node = [dict([count]) | entry for count, entry in entries] or node
    if len(keys) > _DEEPEST:
        return
    if isinstance(node, list):
        yield from _in_list([entry for entry in node if isinstance(entry, dict)], keys)
    elif isinstance(node, dict):
        listed = ((name, value) for name, value in node.items() if not _NOT_OVER_TIME.search(name))
        columns = {name: found for name, value in listed if (found := _column(name, value))}
        columns = {n: c for n, c in columns.items() if not _has_unused_steps(n, node, columns)}
        longest = max((column.length for column in columns.values()), default=0)
        # Beside longer columns, a list of one value is a total.
        columns = {n: c for n, c in columns.items() if c.length > 1 or longest == 1}
        is_log = any(is_measured(name) or column.has_steps for name, column in columns.items())
        # Under a key such as `evaluation`, rewards are those of one policy.
        is_scored = any(map(metrics.is_evaluation, keys))
        is_log |= longest >= _LEAST_EPISODES and not is_scored and are_episodes_rewards(columns)
        is_log |= not keys and are_two_splits(columns)
        if is_log or (columns and are_counted_results(columns)):
            yield from (History(keys, table) for table in _as_tables(_with_their_steps(columns)))
        for name, value in node.items():
            if name not in columns and not _NOT_OVER_TIME.search(name):
                inner = list(histories(value, (*keys, name)))
                is_beside = is_log and not inner and _are_results(value, columns.values())
                yield from [History((*keys, name), tabulate(value))] if is_beside else inner


def _has_unused_steps(name: str, node: Record, columns: Collection[str]) -> bool:
    """Whether a list has the steps of another, which holds no numbers."""
    found = _STEPS_OF.fullmatch(name)
    return (
        found is not None
        and isinstance(node.get(found["owner"]), list)
        and found["owner"] not in columns
    )


def _are_results(value: Any, columns: Iterable[_Column]) -> bool:
    """Whether it is a list of records with scores, and as long as a list beside it."""
    if not (isinstance(value, list) and any(1 < len(value) == one.length for one in columns)):
        return False
    if not all(isinstance(record, dict) for record in value):
        return False
    has_text = any(isinstance(field, str) for field in value[0].values())
    return not has_text and any(map(is_measured, value[0]))


def by_run(found: Sequence[History]) -> dict[str | None, list[History]]:
    """Sorts histories into runs. Those with the same loss, under keys of their own, are runs.

    That is so of `{"fold_1": {"loss": [...]}, "fold_2": {"loss": [...]}}`, but not if the keys
    are `train` and `val`.
    """
    found = _without_averages(found)
    paths = [tuple(filter(_may_name_a_run, history.keys)) for history in found]
    # A run may keep its histories at several depths, so the longest paths are cut short in turn.
    for depth in range(max(map(len, paths), default=0), 0, -1):
        groups = defaultdict[tuple[str, ...], list[History]](list)
        for path, history in zip(paths, found, strict=True):
            groups[path[:depth]].append(history)
        if len(set(map(len, groups))) == 1 and _are_alike(groups.values()):
            columns = enumerate(zip(*groups, strict=True))
            telling = [place for place, keys in columns if len(set(keys)) > 1]
            return {",".join(keys[at] for at in telling): group for keys, group in groups.items()}
    return {None: list(found)}


def _without_averages(found: Sequence[History]) -> Sequence[History]:
    """Leaves out the histories that only sum up several others, if their values bear that out."""
    runs = [one for one in found if _OVER_RUNS.isdisjoint(map(str.lower, one.keys[-1:]))]
    for average in found if 1 < len(runs) < len(found) else ():
        name = next(filter(is_measured, average.table.columns), "")
        firsts = [one.table.columns[name].values[0] for one in runs if name in one.table.columns]
        is_called_so = not _OVER_RUNS.isdisjoint(map(str.lower, average.keys[-1:]))
        if is_called_so and firsts:
            first = average.table.columns[name].values[0]
            if math.isclose(first, sum(map(float, firsts)) / len(firsts), rel_tol=1e-4):
                return runs
    return found


def _are_alike(groups: Iterable[Sequence[History]]) -> bool:
    """Whether some groups have other values of the same metrics, or at least of the same loss."""
    contents = set(map(_content_of, groups))
    first, *others = {names for names, _ in contents}
    shared = first.intersection(*others)
    return len(contents) > 1 and (not others or any(map(metrics.is_loss, shared)))


def _may_name_a_run(key: str) -> bool:
    is_a_setting = re.search(r"\d", key) and not metrics.is_loss(key)
    return bool(is_a_setting) or not (is_measured(key) or _PART_WORDS & {*metrics.words_of(key)})


def _content_of(group: Sequence[History]) -> tuple[frozenset[str], bytes]:
    """Returns the names of the metrics in some histories, and their first values."""
    every = (item for one in group for item in one.table.columns.items())
    columns = [(n, cells) for n, cells in every if is_measured(n) or are_episodes_rewards([n])]
    names = frozenset(name for name, _ in columns if not name.startswith(MARK))
    return names, b"".join(cells.values[:8].tobytes() for _, cells in columns)


def are_runs(records: Sequence[Record], keys: tuple[str, ...] = ()) -> bool:
    """Whether each of these records has a history of its own, and so is no point of one."""
    are_points = any(is_counter(name) and name != "epochs" for name in _scalars(records[:1]))
    return bool(records) and not are_points and any(histories(records[0], (*keys, "")))


def _in_list(records: list[dict[str, Any]], keys: tuple[str, ...]) -> Iterator[History]:
    """Yields the history that these records are, or else the history that each of them has."""
    if are_runs(records, keys):
        for place, record in enumerate(records[: MAX_RUNS + 1], 1):
            yield from histories(record, (*keys, _label_of(record, records) or f"run={place}"))
    elif holds_training(records, NO_CORRECTIONS):
        yield History(keys, tabulate(records))


def _scalars(records: Sequence[Record]) -> list[str]:
    return [n for r in records for n, v in r.items() if not isinstance(v, dict | list | LongList)]


def _label_of(record: Record, records: Sequence[Record]) -> str | None:
    """Returns a field that tells this run from the others, as in `fold=2`, if there is one."""
    for name in filter(is_label, _scalars([record])):
        if len({str(other.get(name)) for other in records}) == len(records):
            return f"{name}={record[name]}"
    return None


def _is_bare(node: dict[str, Any]) -> bool:
    """Whether the keys are plain numbers, which may as well be those of folds or seeds."""
    return all(map(str.isdigit, node))


def _by_count(node: dict[str, Any]) -> list[tuple[tuple[str, int], Any]]:
    """Returns a dict's values in the order of their epochs or steps, if most keys are such."""
    keyed = [(found, node[key]) for key in node if (found := _COUNT_KEY.fullmatch(key))]
    keyed.sort(key=lambda entry: int(entry[0][2]))
    # Bare keys that skip numbers are steps.
    bare = "step" if len(keyed) > 1 and int(keyed[1][0][2]) - int(keyed[0][0][2]) > 1 else "epoch"
    return [
        (("epoch" if (found[1] or bare).lower() == "epoch" else "step", int(found[2])), value)
        for found, value in (keyed if 2 * len(keyed) > len(node) else [])
    ]


class _Column(NamedTuple):
    """One metric's values, in a history that is stored by column."""

    values: list[Any] | LongList
    # What it counts in, and its count at each value, if it has those itself.
    unit: str = ""
    counts: tuple[Any, ...] = ()
    # It calls them its steps, as only a log of metrics would.
    has_steps: bool = False

    @property
    def length(self) -> int:
        return self.values.length if isinstance(self.values, LongList) else len(self.values)


def _column(name: str, value: Any) -> _Column | None:
    """Returns a value as a column, if it is one metric's numbers, with or without their counts."""
    if isinstance(value, LongList):
        return _Column(value) if len(value.cells.rows) else None
    found = None
    if isinstance(value, dict):
        found = _keyed_by_count(value) or _beside_its_counts(value)
    elif isinstance(value, list) and value:
        value = list(map(_unpickled, value))
        found = _of_points(name, value) if isinstance(value[0], dict | list) else _Column(value)
    if found is None or isinstance(found.values, LongList):
        return found
    is_flat = not any(isinstance(item, dict | list | LongList) for item in found.values)
    return found if is_flat and any(measured(name, item) for item in found.values) else None


def _unpickled(item: Any) -> Any:
    """Returns the number in a NumPy scalar that jsonpickle has written, as it does for Sacred."""
    return item.get("value", item) if isinstance(item, dict) and "py/object" in item else item


def _keyed_by_count(value: dict[str, Any]) -> _Column | None:
    if not value or len(keyed := _by_count(value)) != len(value):
        return None
    values = [item for _, item in keyed]
    # pandas numbers its rows from 0, which says nothing.
    if value.keys() == set(map(str, range(len(value)))):
        return _Column(values)
    return _Column(values, keyed[0][0][0], tuple(count for (_, count), _ in keyed))


def _beside_its_counts(value: dict[str, Any]) -> _Column | None:
    """Reads `{"steps": [1, 2], "values": [0.9, 0.8]}`."""
    lists = {key: item for key, item in value.items() if isinstance(item, list | LongList)}
    key = next((key for key in _VALUE_KEYS if key in lists), None)
    unit = next((key for key in lists if is_counter(key) or key == "x"), None)
    if key is None or unit is None:
        return None
    counts = found.as_list() if isinstance(found := lists[unit], LongList) else found
    column = _Column(lists[key], "step" if unit == "x" else unit, _plain(counts), unit != "x")
    return column if column.length == len(counts) else None


def _of_points(name: str, points: list[Any]) -> _Column | None:
    """Reads `[{"step": 1, "value": 0.9}]`, and `[[1, 0.9]]` under a metric's name."""
    first = points[0]
    if isinstance(first, dict):
        unit = next(filter(is_counter, first), None)
        is_long_form = any(isinstance(first.get(key), str) for key in NAMING_KEYS)
        if not unit or "value" not in first or is_long_form:
            return None
        points = [[p.get(unit), p.get("value")] if isinstance(p, dict) else p for p in points]
    elif not metrics.is_training_metric(name):
        return None
    if not all(isinstance(point, list) and len(point) == 2 for point in points):
        return None
    counts = _plain([count for count, _ in points])
    if not all(count is not None and count.is_integer() for count in counts):
        return None
    unit = unit if isinstance(first, dict) and unit else "step"
    return _Column([value for _, value in points], unit, counts)


def _plain(counts: list[Any]) -> tuple[float | None, ...]:
    return tuple(map(number, counts))


def _with_their_steps(columns: dict[str, _Column]) -> dict[str, _Column]:
    """Gives a list such as `loss_steps` to the metric, or to the split, that it is named after."""
    steps_of: dict[str, _Column] = {}
    used = set[str]()
    for name, column in columns.items():
        if (found := _STEPS_OF.fullmatch(name)) and (steps := _rising_counts(column)):
            for own in _owned_by(found["owner"], columns.keys() - {name}):
                if columns[own].length == len(steps) and not columns[own].unit:
                    steps_of[own] = columns[own]._replace(unit="step", counts=steps)
                    used.add(name)
    # Lists of one length are the rows of one table, unless each has its steps.
    placed = used | steps_of.keys()
    shared = {column.length for name, column in columns.items() if name not in placed}
    return {
        name: column if column.length in shared else steps_of[name]
        for name, column in columns.items()
        if column.length in shared or name not in used
    }


def _owned_by(owner: str, names: Collection[str]) -> list[str]:
    if owner in names:
        return [owner]
    if owner in metrics.SPLIT_WORDS:
        return [name for name in names if metrics.words_of(name)[:1] == (owner,)]
    # `train_loss_steps` has the steps of `train_losses`.
    return [name for name in names if is_measured(owner) and name.startswith(owner)]


def _rising_counts(column: _Column) -> tuple[float | None, ...]:
    values = column.values
    counts = _plain(values.as_list() if isinstance(values, LongList) else values)
    found = np.array(counts, np.float64)
    with np.errstate(all="ignore"):
        return counts if (found % 1 == 0).all() and (np.diff(found) > 0).all() else ()


def _as_tables(columns: dict[str, _Column]) -> Iterator[Table]:
    """Yields a table for each set of columns that have the same length and the same counts."""
    if len(columns) > MAX_METRICS + len(STEP_KEYS):
        raise too_many_metrics()
    shapes: dict[tuple[int, str, tuple[Any, ...]], dict[str, list[Any] | LongList]] = {}
    for name, column in columns.items():
        shapes.setdefault((column.length, column.unit, column.counts), {})[name] = column.values
    for (length, unit, counts), alike in sorted(shapes.items(), key=lambda shape: -shape[0][0]):
        arrays = {n: values.cells for n, values in alike.items() if isinstance(values, LongList)}
        if len(arrays) == len(alike):
            table = Table(length, arrays)
        else:
            lists = (v.as_list() if isinstance(v, LongList) else v for v in alike.values())
            rows = zip(*lists, strict=True)
            table = tabulate([dict(zip(alike, row, strict=True)) for row in rows])
        if counts and table.height == length:
            table.columns.setdefault(unit, Cells(np.arange(length), np.array(counts, np.float64)))
        yield table
