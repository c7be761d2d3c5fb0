"""Builds the log of one tracked run, whichever tracker holds it.

`TrackedHistory` takes the run's points, and `RunFacts` has the rest. `RowBatch` prepares the
records of W&B and trackio, which log a dict at a time. `SystemMetrics` gives steps to the tracker's
measurements of the machine.
"""

from __future__ import annotations

import dataclasses
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple, TypeVar

import numpy as np

from trainwatch._formats.dialects import Dialects
from trainwatch._formats.fields import total_steps
from trainwatch._formats.ingest import Ingest, IngestHints
from trainwatch._formats.records import AXIS_KEYS, Table, join
from trainwatch._formats.settings import FlatSettings
from trainwatch._formats.steps import Stamps
from trainwatch._formats.trackers import media
from trainwatch._model.column import Column
from trainwatch._model.curves import MAX_METRICS, Cells, only_evaluations, too_many_metrics
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log
from trainwatch._model.metrics import SYSTEM, TOTAL_STEP_NAMES
from trainwatch._model.run import Tracking
from trainwatch._model.samples import SampleItem, SampleKind, SampleRef
from trainwatch._model.series import Floats, Ints, Series
from trainwatch._model.traits import Precedence, Traits


class _Readings:
    """The readings of one metric, of which the first `placed` have been given steps."""

    def __init__(self, name: str) -> None:
        self.times = array("d")
        self.values = array("d")
        self.column = Column(name)
        self.placed = 0

    def place_on(self, clock: Series) -> None:
        """Gives steps to the readings that `clock`, the time of each step, has caught up with."""
        times = np.array(self.times[self.placed :])
        at = np.maximum.accumulate(clock.values.searchsorted(times))
        at = at[at < len(clock)]
        for index in np.flatnonzero(at != np.append(at[1:], -1)).tolist():
            if (step := int(clock.steps[at[index]])) >= self.column.last_step:
                self.column.put(step, self.values[self.placed + index])
        self.placed += len(at)


class SystemMetrics:
    """Collects readings by time, and turns them into series by step.

    If steps 10 and 20 were logged at 100 s and 200 s, readings at 130 s and 190 s both belong to
    step 20, and the later one is kept. A reading at 210 s waits until another step is logged.
    """

    def __init__(self) -> None:
        self._by_name: dict[str, _Readings] = {}
        self._lineage: object = None

    def add(self, name: str, times: Iterable[float], values: Iterable[float]) -> None:
        name = SYSTEM + name.removeprefix(SYSTEM)
        if name not in self._by_name and len(self._by_name) < MAX_METRICS:
            self._by_name[name] = _Readings(name)
        if readings := self._by_name.get(name):
            readings.times.extend(times)
            readings.values.extend(values)

    def series(self, clock: Series | None) -> dict[str, Series]:
        """Returns every metric's series. If the run was rewound, all readings are placed again."""
        if clock is None:
            return {}
        is_rewound = clock.lineage != self._lineage
        self._lineage = clock.lineage
        for name, readings in self._by_name.items():
            if is_rewound:
                readings.column = Column(name)
                readings.placed = 0
            if readings.placed < len(readings.times):
                readings.place_on(clock)
        columns = (readings.column for readings in self._by_name.values())
        return {column.name: column.series() for column in columns if column.size}


_OUTPUT_SETTINGS = ("output_dir", "out_dir", "default_root_dir", "work_dir", "save_dir")


class RunFacts(NamedTuple):
    """What a tracker says of a run, apart from its points."""

    tracking: Tracking
    settings: FlatSettings = FlatSettings({}, ())
    # None where the tracker records no ending.
    ending: Ending | None = None
    sample_folders: tuple[str, ...] = ()

    @property
    def with_output_folder(self) -> Tracking:
        """The run's identity, with the output folder that its settings name."""
        named = (self.settings.values.get(name) for name in _OUTPUT_SETTINGS)
        folder = next((v for v in named if isinstance(v, str) and v and "\0" not in v), "")
        return self.tracking._replace(output_folder=folder)


class TrackedHistory:
    """Hands a tracker's records to an ingest, and adds what the tracker says of the run."""

    def __init__(self, dialects: Dialects, hints: IngestHints) -> None:
        self.ingest = Ingest(dialects, hints)
        self.system = SystemMetrics()
        self.hints = hints
        self._settings: Mapping[str, object] = {}

    def configure(self, settings: Mapping[str, object]) -> None:
        """Takes the run's settings, which may reveal its trainer and start the reading over."""
        self._settings = settings
        self.ingest.learn_tags((), settings)

    def add(self, columns: dict[str, Cells], stamps: Stamps) -> Ints:
        """Adds rows in the order in which they were logged, and returns their steps."""
        self.ingest.learn_tags(columns, self._settings)
        table = Table(len(stamps.steps), columns)
        return self.ingest.add_stamped(table, stamps, rows_are_whole=True)

    def log(self, facts: RunFacts, summary: Mapping[str, float]) -> Log:
        """Returns the log so far. `summary` has results that are on no curve."""
        dialect, (settings, cut) = self.hints.tag_dialect, facts.settings
        records_exit = facts.ending is not None
        traits = (dialect.traits if dialect else Traits())._replace(
            precedence=Precedence.EXACT, announces_end=records_exit, records_exit=records_exit
        )
        log = self.ingest.log(traits)
        trained = bool(log.series) and not only_evaluations(log.series)
        # The settings count in the job's own steps, which the user may have replaced.
        is_moved = self.ingest.axis.given in log.met_corrections - AXIS_KEYS
        names = () if is_moved else TOTAL_STEP_NAMES
        totals = (total_steps(settings.get(name)) for name in names)
        return dataclasses.replace(
            log,
            curves=log.curves._replace(
                series={**log.series, **self.system.series(log.curves.clock)}
            ),
            progress=log.progress._replace(max_steps=next(filter(None, totals), None)),
            launch=log.launch._replace(has_trained=trained),
            ending=self._ending(facts.ending or Ending(), trained),
            summary={**log.summary, **summary},
            config=settings,
            problems=(*log.problems, *cut),
            tracking=facts.with_output_folder,
            sample_folders=facts.sample_folders,
        )

    def _ending(self, recorded: Ending, trained: bool) -> Ending:
        """Weighs the tracker's record of the exit against the trainer's closing record."""
        if self.ingest.ending.finished and not recorded.crash:
            return Ending(finished=True)
        # MLflow calls a run finished as Python exits, though an exception has ended it.
        dialect = self.hints.tag_dialect
        is_cut_short = recorded.finished and trained and dialect and dialect.totals
        return Ending(interrupted=True) if is_cut_short else recorded


_T = TypeVar("_T")


def by_name(
    names: Sequence[str], values: Sequence[_T], lengths: Sequence[int]
) -> Iterator[tuple[str, Ints, list[_T]]]:
    """Groups the fields of some records by name, and yields each name's rows and values.

    `names` and `values` have the fields of all the records in turn. `lengths` says how many belong
    to each record.
    """
    code_of = defaultdict[str, int](count().__next__)
    codes = np.fromiter(map(code_of.__getitem__, names), np.int64, len(names))
    if len(code_of) > MAX_METRICS:
        raise too_many_metrics()
    order, rows = codes.argsort(kind="stable"), np.repeat(np.arange(len(lengths)), lengths)
    objects = np.fromiter(values, object, len(values))
    for name, chosen in zip(code_of, np.split(order, np.bincount(codes).cumsum()), strict=False):
        yield name, rows[chosen], objects[chosen].tolist()


class RowBatch:
    """Some records, as columns of numbers and a list of the samples among their values."""

    def __init__(self) -> None:
        self.table: dict[str, Cells] = {}
        self.samples: list[tuple[int, str, SampleKind]] = []

    def add_numbers(self, name: str, rows: Ints, values: Sequence[object]) -> None:
        cells = Cells(rows, np.array(values, np.float64))
        self.table[name] = join([self.table[name], cells]) if name in self.table else cells

    def add(self, name: str, rows: Ints, values: Sequence[object]) -> None:
        """Adds a column of any values: numbers, nested dicts or media."""
        if set(map(type, values)) <= {float}:
            self.add_numbers(name, rows, values)
            return
        numbers = defaultdict[str, dict[int, float]](dict)
        for row, value in zip(rows.tolist(), values, strict=True):
            for leaf_name, leaf in media.leaves(name, value):
                if (number := media.as_number(leaf)) is not None:
                    numbers[leaf_name][row] = number
                elif kind := media.kind_of(leaf_name, leaf):
                    self.samples.append((row, leaf_name, kind))
        for leaf_name, by_row in numbers.items():
            self.add_numbers(leaf_name, np.array(list(by_row)), list(by_row.values()))

    def add_to(
        self,
        history: TrackedHistory,
        counts: Ints,
        times: Floats,
        fetch: Callable[[int, str], Sequence[SampleItem]],
        places: Sequence[int],
    ) -> None:
        """Adds the batch to a history.

        `counts` are the tracker's own steps. `places` has the key by which `fetch` finds each row.
        """
        columns = {name: cells for name, cells in self.table.items() if not name.startswith("_")}
        steps = history.add(columns, Stamps(counts, times, counts_calls=True))
        history.ingest.declare_step(int(steps[-1]))
        dialect = history.hints.tag_dialect
        for row, name, kind in sorted(self.samples):
            sample = SampleRef(int(steps[row]), fetch, places[row], name)
            history.ingest.samples.add(dialect.name_of(name) if dialect else name, kind, sample)
