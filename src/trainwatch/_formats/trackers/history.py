"""One tracked run's points, settings and ending, whichever tracker holds them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trainwatch._formats.dialects import Dialects, EventDialect
from trainwatch._formats.draft import LogDraft
from trainwatch._formats.io.reader import RereadError
from trainwatch._formats.settings import FlatSettings
from trainwatch._formats.tables.columns import EPOCH_KEYS, TOTAL_KEYS
from trainwatch._formats.tables.table import join
from trainwatch._formats.tables.values import total_steps
from trainwatch._formats.trackers.system_metrics import SystemMetrics
from trainwatch._model import roles
from trainwatch._model.curves import CLOCK, Cells, only_evaluations
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log
from trainwatch._model.run import Tracking
from trainwatch._model.series import Floats, Ints
from trainwatch._model.traits import Precedence, Traits

_PLAIN = EventDialect(lambda tags, settings: True, Traits())
_OUTPUT_SETTINGS = ("output_dir", "out_dir", "default_root_dir", "work_dir", "save_dir")
_TOTAL_SETTINGS = (*TOTAL_KEYS, "max_train_steps")
_LATEST_TIME = 1e10


@dataclass
class HistoryHints:
    """What one reading found out too late, for the next to start with."""

    dialect: EventDialect = _PLAIN
    # Names that have been seen, and those that proved to be no steps, or to have none.
    names: set[str] = field(default_factory=set)
    no_steps: set[str] = field(default_factory=set)
    # The names that the job has declared to be steps, that of most metrics first.
    declared: list[str] = field(default_factory=list)
    # A point has come after a later one, so all must be sorted together.
    is_out_of_order: bool = False


class RunFacts(NamedTuple):
    """What a tracker says of a run, apart from its points."""

    tracking: Tracking
    settings: FlatSettings = FlatSettings({}, ())
    # None where the tracker records no ending.
    ending: Ending | None = None
    sample_folders: tuple[str, ...] = ()

    @property
    def with_output_folder(self) -> Tracking:
        named = (self.settings.values.get(name) for name in _OUTPUT_SETTINGS)
        folder = next((v for v in named if isinstance(v, str) and v and "\0" not in v), "")
        return self.tracking._replace(output_folder=folder)


class TrackedHistory:
    def __init__(self, dialects: Dialects, hints: HistoryHints) -> None:
        self.draft, self.system, self.hints = LogDraft(), SystemMetrics(), hints
        self._dialects = dialects
        self._settings: Mapping[str, object] = {}
        self._totals: dict[str, float] = {}
        self._is_closed = False

    def configure(self, settings: Mapping[str, object]) -> None:
        self._settings = settings
        self.learn()

    def learn(self, *names: str) -> None:
        hints = self.hints
        hints.names.update(names)
        if hints.dialect is _PLAIN:
            fitting = (
                d for d in self._dialects.events if d.recognises(hints.names, self._settings)
            )
            hints.dialect = next(fitting, _PLAIN)
            if hints.dialect is not _PLAIN and self.draft.points.names:
                raise RereadError

    def add(self, steps: Ints, times: Floats, table: Mapping[str, Cells]) -> None:
        """Rows in the order in which they were logged."""
        self.learn(*table)
        draft, found = self.draft, self._named(table)
        self._take_totals(found, len(steps))
        sane = (times > 0) & (times < _LATEST_TIME)
        if sane.any():
            latest = max(float(times[sane].max()), draft.launch.last_wall_time or 0.0)
            draft.launch = draft.launch._replace(last_wall_time=latest)
        if not found:
            return
        # One metric keeps the time, since another may count in epochs.
        names = tuple(dict.fromkeys([*draft.points.names, *found]))
        if keeper := found.get(roles.main_loss(names) or names[0]):
            rows = keeper.rows[sane[keeper.rows]]
            found[CLOCK] = Cells(rows, times[rows])
        draft.add(steps, found)

    def log(self, facts: RunFacts, summary: Mapping[str, float]) -> Log:
        dialect, (settings, cut) = self.hints.dialect, facts.settings
        records_exit = facts.ending is not None
        traits = dialect.traits._replace(
            precedence=Precedence.EXACT, announces_end=records_exit, records_exit=records_exit
        )
        log = self.draft.log(traits)
        trained = bool(log.series) and not only_evaluations(log.series)
        totals = (total_steps(settings.get(name)) for name in _TOTAL_SETTINGS)
        return dataclasses.replace(
            log,
            curves=log.curves._replace(
                series={**log.series, **self.system.series(log.curves.clock)}
            ),
            progress=log.progress._replace(max_steps=next(filter(None, totals), None)),
            launch=log.launch._replace(has_trained=trained),
            ending=self._ending(facts.ending or Ending(), trained),
            summary={**log.summary, **(self._totals if self._is_closed else {}), **summary},
            config=settings,
            problems=(*log.problems, *cut),
            tracking=facts.with_output_folder,
            sample_folders=facts.sample_folders,
        )

    def _ending(self, told: Ending, trained: bool) -> Ending:
        if self._is_closed and not told.crash:
            return Ending(finished=True)
        # MLflow calls a run finished as Python exits, though an exception has ended it.
        is_cut_short = told.finished and trained and self.hints.dialect.totals
        return Ending(interrupted=True) if is_cut_short else told

    def _named(self, table: Mapping[str, Cells]) -> dict[str, Cells]:
        dialect, named = self.hints.dialect, dict[str, Cells]()
        for tag, cells in table.items():
            if tag not in dialect.not_metrics and len(cells.rows):
                name = "epoch" if tag in EPOCH_KEYS else dialect.name_of(tag)
                named[name] = join([named[name], cells]) if name in named else cells
        return named

    def _take_totals(self, found: dict[str, Cells], height: int) -> None:
        """A trainer's last record has its totals. Some trackers are given only its epoch."""
        names = self.hints.dialect.totals
        if not names:
            return
        totals = {name: found.pop(name) for name in names if name in found}
        self._totals |= {name: float(cells.values[-1]) for name, cells in totals.items()}
        closing = np.zeros(height, bool)
        closing[found["epoch"].rows if "epoch" in found else []] = True
        for name in found.keys() - {"epoch"}:
            closing[found[name].rows] = False
        closing[totals[names[0]].rows if names[0] in totals else []] = True
        if "loss" in found:
            self._is_closed = bool(closing[found["loss"].rows[-1] :].any())
        else:
            self._is_closed |= bool(closing.any())
