"""One tracked run's points, settings and ending, whichever tracker holds them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from trainwatch._formats.dialects import Dialects
from trainwatch._formats.ingest import Ingest, IngestHints
from trainwatch._formats.settings import FlatSettings
from trainwatch._formats.steps import Stamps
from trainwatch._formats.tables.columns import AXIS_KEYS
from trainwatch._formats.tables.table import Table
from trainwatch._formats.tables.values import total_steps
from trainwatch._formats.trackers.system_metrics import SystemMetrics
from trainwatch._model.curves import Cells, only_evaluations
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log
from trainwatch._model.metrics import TOTAL_STEP_NAMES
from trainwatch._model.run import Tracking
from trainwatch._model.series import Ints
from trainwatch._model.traits import Precedence, Traits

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
        named = (self.settings.values.get(name) for name in _OUTPUT_SETTINGS)
        folder = next((v for v in named if isinstance(v, str) and v and "\0" not in v), "")
        return self.tracking._replace(output_folder=folder)


class TrackedHistory:
    """Hands a tracker's records to an ingest, and adds what the tracker says of the run."""

    def __init__(self, dialects: Dialects, hints: IngestHints) -> None:
        self.ingest, self.system, self.hints = Ingest(dialects, hints), SystemMetrics(), hints
        self._settings: Mapping[str, object] = {}

    def configure(self, settings: Mapping[str, object]) -> None:
        self._settings = settings
        self.ingest.learn_tags((), settings)

    def add(self, columns: dict[str, Cells], stamps: Stamps) -> Ints:
        """Adds rows in the order in which they were logged, and returns their steps."""
        self.ingest.learn_tags(columns, self._settings)
        table = Table(len(stamps.steps), columns)
        return self.ingest.add_stamped(table, stamps, rows_are_whole=True)

    def log(self, facts: RunFacts, summary: Mapping[str, float]) -> Log:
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
