"""Splits the rows of one file into a log for each run or fold.

`TableSplitter` is what the readers of CSV and JSON use. It asks a `Labeller` which run each row
belongs to, and passes each run's rows through an `OrderedRows` to an `Ingest` of its own.
"""

from __future__ import annotations

import copy
import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trainwatch._formats.dialects import Dialects
from trainwatch._formats.ingest import Ingest, IngestHints, Skips
from trainwatch._formats.records import (
    AXIS_KEYS,
    EPOCH_KEYS,
    FOLD_KEYS,
    RUN_KEYS,
    STEP_KEYS,
    TEXT,
    VARIANT_KEYS,
    Table,
    filled,
    stacked,
)
from trainwatch._formats.rereading import Hints
from trainwatch._model import metrics, roles
from trainwatch._model.curves import UnreadableError
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log
from trainwatch._model.metrics import Kind
from trainwatch._model.series import Flags, Floats
from trainwatch._model.traits import Traits
from trainwatch._text.formatting import exact

Label = tuple[float, ...]


@dataclass
class LabelHints(Hints):
    """Remembers which columns tell runs apart, for the next reading."""

    # Each column that tells runs apart, with the first label in it.
    in_use: tuple[tuple[str, float], ...] = ()


class Labeller:
    """Finds the columns that tell runs apart, and each row's label under them.

    A column such as `run` or `fold` always does. One such as `seed` or `optimizer` may also change
    in the middle of a run, so it counts only once two of its values each have a curve from the
    first step:

        step,loss,seed
        1,0.9,7
        2,0.8,7
        1,0.9,8      This could still be one run that was launched again.
        2,0.7,8      Now `seed` is in use, and these rows are two runs.

    If earlier rows were already passed on under the old labels, the file is read again.
    """

    def __init__(self, hints: LabelHints) -> None:
        self._hints = hints
        self.in_use = dict(hints.in_use)
        self._first: dict[str, float] = {}
        self._last = dict(self.in_use)
        self._start: tuple[float, float] | None = None
        # For each column not in use: the labels seen at the start, and whether each went on.
        self._began: dict[str, dict[Label, bool]] = {}
        self._has_rows = self._has_counts = False

    def fork(self) -> Labeller:
        return copy.deepcopy(self)

    def labels(self, table: Table) -> Floats:
        """Returns each row's label in each column in use. A blank takes its neighbour's."""
        self._has_counts |= not AXIS_KEYS.isdisjoint(table.columns)
        codes = {}
        for key in (*RUN_KEYS, *FOLD_KEYS, *VARIANT_KEYS):
            if key in table.columns or TEXT + key in table.columns or key in self._last:
                given = table.dense((TEXT + key, key))
                first = self._first.setdefault(key, given[np.isfinite(given).argmax()])
                codes[key] = filled(given, self._last.get(key, first))
        codes = {key: found for key, found in codes.items() if np.isfinite(found).all()}
        while new := self._next_key(table, codes):
            self.in_use[new] = self._first[new]
            self._began = {}
            self._hints.learn(in_use=tuple(self.in_use.items()), is_late=self._has_rows)
        self._last |= {key: found[-1] for key, found in codes.items()}
        self._has_rows = True
        return np.array([codes[key] for key in self.in_use]).reshape(-1, table.height)

    def _next_key(self, table: Table, codes: dict[str, Floats]) -> str | None:
        """Returns a column that has just proved to tell runs apart, if there is one."""
        unused = [key for key in codes if key not in self.in_use and self._has_counts]
        if self._start is None or unused:
            at_start, later = self._training_rows(table)
            for key in unused:
                labels = np.array([codes[name] for name in (*self.in_use, key)])
                if key not in VARIANT_KEYS or self._starts_afresh(key, labels, at_start, later):
                    return key
        return None

    def _training_rows(self, table: Table) -> tuple[Flags, Flags]:
        """Flags the training rows at the file's first step, and those at other steps."""
        epochs, steps = table.dense(EPOCH_KEYS), table.dense(STEP_KEYS)
        trained = table.has(*(n for n in table.columns if metrics.kind(n) == Kind.TRAIN_LOSS))
        trained &= np.isfinite(epochs) | np.isfinite(steps)
        if self._start is None:
            if not trained.any():
                return trained, trained
            self._start = epochs[trained.argmax()], steps[trained.argmax()]
        moved = (np.abs(epochs - self._start[0]) > 0) | (np.abs(steps - self._start[1]) > 0)
        return trained & ~moved, trained & moved

    def _starts_afresh(self, key: str, labels: Floats, at_start: Flags, later: Flags) -> bool:
        """Whether two of its values each have a curve from the start, within one run so far."""
        began = self._began.setdefault(key, {})
        for label in labels[:, at_start].T.tolist():
            began.setdefault(tuple(label), False)
        for label in [label for label, went_on in began.items() if not went_on]:
            began[label] = bool(np.equal(labels[:, later].T, label).all(axis=1).any())
        curves = Counter(label[:-1] for label, went_on in began.items() if went_on)
        return max(curves.values(), default=0) > 1


# The first of these in which two rows differ tells their order.
_ORDER_KEYS = (EPOCH_KEYS, STEP_KEYS, ("timestamp", "_timestamp", "wall_time"))


class OrderedRows:
    """Feeds one run's rows to an ingest, reversing them if the newest comes first.

    Rows are kept back until more of them have gone forward than backward:

        steps of the rows    what happens
        1, 2                 The second row settles the order. All later rows go straight through.
        30, 20, 10           They stay pending, and `ingest` gives them as 10, 20, 30.
    """

    def __init__(self, dialects: Dialects, hints: IngestHints) -> None:
        self._dialects = dialects
        self._ingest = Ingest(dialects, hints)
        self._pending: tuple[Table, ...] | None = ()
        self._balance = 0.0
        self._last: Floats = np.full(len(_ORDER_KEYS), np.nan)

    def fork(self) -> OrderedRows:
        twin = copy.copy(self)
        twin._ingest = self._ingest.fork()
        return twin

    def add(self, table: Table) -> None:
        if self._pending is not None:
            self._pending = (*self._pending, table)
            places = _places(table)
            moves, self._last = _moves(places, self._last)
            balance = self._balance + moves.cumsum()
            self._balance = balance[-1]
            unplaced = np.isnan(places).all(axis=0) & table.has(_loss_name(table))
            if not (balance > 0).any() and not unplaced.any():
                return
            table = stacked(self._pending)
            self._pending = None
        self._ingest.add(table)

    def ingest(self) -> Ingest:
        """Returns an ingest that has all the rows so far, those held back too."""
        if not self._pending:
            return self._ingest
        table = stacked(self._pending)
        # An evaluation that counts epochs falls back too, so training rows decide.
        loss = _loss_name(table)
        places = _places(table)[:, table.has(loss) if loss else slice(None)]
        fell = _moves(places, np.full(len(_ORDER_KEYS), np.nan))[0].sum() < 0
        trial = Ingest(self._dialects)
        trial.add(table.take(np.arange(table.height)[::-1]) if fell else table)
        return trial


def _loss_name(table: Table) -> str:
    return roles.main_loss(tuple(table.columns)) or ""


def _places(table: Table) -> Floats:
    """Returns each row's epoch, step and time, with NaN for what it lacks."""
    return np.array([table.dense(keys) for keys in _ORDER_KEYS])


def _moves(places: Floats, before: Floats) -> tuple[Floats, Floats]:
    """Returns 1, 0 or -1 for each row that is after, with or before the previous one.

    It also returns the last known places, which are `before` in the next call.
    """
    moves = np.zeros(places.shape[1])
    after = []
    for values, first in zip(places, before, strict=True):
        known = np.append(first, filled(values, first))
        sign = (known[1:] > known[:-1]).astype(float) - (known[1:] < known[:-1])
        moves = np.where(moves == 0, sign, moves)
        after.append(known[-1])
    return moves, np.array(after)


MAX_RUNS = 5000


@dataclass
class SplitHints:
    """What one reading of a file found out too late, for the next to start with."""

    labels: LabelHints = field(default_factory=LabelHints)
    of_runs: dict[Label, IngestHints] = field(default_factory=dict)


class _RunRows(NamedTuple):
    """One run's rows and labels, and where in the file its rows begin and end."""

    rows: OrderedRows
    labels: dict[str, object]
    first_row: int
    last_row: int


class TableSplitter:
    """Takes the tables of one file, and gives a log for each run in them."""

    def __init__(self, dialects: Dialects, hints: SplitHints) -> None:
        self.skips = Skips()
        self._dialects = dialects
        self._hints = hints
        self._runs: dict[Label, _RunRows] = {}
        self._labeller = Labeller(hints.labels)
        self._height = 0

    @property
    def label(self) -> str:
        """The name of the trainer that wrote these columns, if it is known."""
        first = next(iter(self._runs.values()), None)
        return first.rows.ingest().table_dialect.label if first else ""

    def fork(self) -> TableSplitter:
        """Returns a copy on which an unfinished last line can be tried."""
        twin = copy.copy(self)
        twin.skips = copy.copy(self.skips)
        twin._hints = SplitHints()
        twin._runs = {key: run._replace(rows=run.rows.fork()) for key, run in self._runs.items()}
        twin._labeller = self._labeller.fork()
        return twin

    def add(self, table: Table) -> None:
        for dropped in table.dropped:
            self.skips.add(*dropped)
        if not table.columns:
            return
        codes = self._labeller.labels(table)
        kept = {n: cells for n, cells in table.columns.items() if n not in self._labeller.in_use}
        plain = Table(table.height, kept)
        if (codes == codes[:, :1]).all():
            self._add_to(tuple(codes[:, 0].tolist()), table, plain, 0, table.height - 1)
        else:
            found, firsts, groups = np.unique(codes, return_index=True, return_inverse=True, axis=1)
            for group in firsts.argsort().tolist():
                rows = np.flatnonzero(groups == group)
                run = tuple(found[:, group].tolist())
                self._add_to(run, table, plain.take(rows), int(rows[0]), int(rows[-1]))
        self._height += table.height

    def logs(self, traits: Traits | None = None) -> list[Log]:
        """Returns each run's log, with these traits or else with those of its dialect."""
        problems = self.skips.problems()
        latest_start = max((run.first_row for run in self._runs.values()), default=0)
        logs = []
        for run in self._runs.values():
            ingest = run.rows.ingest()
            log = ingest.log(traits or ingest.table_dialect.traits)
            # Rows that stop before another run's begin will not go on. A fold gives way when done.
            if run.first_row < run.last_row < latest_start and log.ending == Ending():
                is_fold = not run.labels.keys().isdisjoint(FOLD_KEYS)
                log = dataclasses.replace(log, ending=Ending(is_fold, interrupted=not is_fold))
            logs.append(
                dataclasses.replace(
                    log,
                    config={key: value for key, value in run.labels.items() if key not in RUN_KEYS},
                    problems=(*problems, *log.problems),
                    run_id=_run_id(run.labels) if len(self._runs) > 1 else None,
                )
            )
        return logs or [Log(problems=problems)]

    def _add_to(self, codes: Label, whole: Table, rows: Table, first: int, last: int) -> None:
        run = self._runs.get(codes)
        if run is None:
            if len(self._runs) >= MAX_RUNS:
                raise UnreadableError(f"holds more than {MAX_RUNS:,} runs, the limit")
            labels: dict[str, object] = {
                key: whole.texts.get(code, int(code) if code.is_integer() else code)
                for key, code in zip(self._labeller.in_use, codes, strict=True)
            }
            hints = self._hints.of_runs.setdefault(codes, IngestHints(subject=codes))
            run = _RunRows(OrderedRows(self._dialects, hints), labels, self._height + first, 0)
        self._runs[codes] = run._replace(last_row=self._height + last)
        run.rows.add(rows)


def _run_id(labels: dict[str, object]) -> str:
    """Names a run by its labels, as in `baseline,seed=7`."""

    def said(key: str, value: object) -> str:
        text = exact(value) if isinstance(value, float) else str(value)
        return text if key in RUN_KEYS else f"{key}={text}"

    return ",".join(said(key, value) for key, value in labels.items())
