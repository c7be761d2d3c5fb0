"""Defines the dialects, in which a trainer declares its quirks to the general readers.

A dialect is data, such as columns to rename or a pattern for a line. `registry.DIALECTS` collects
them all.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Set
from types import MappingProxyType
from typing import Any, NamedTuple

from trainwatch._formats.records import Table
from trainwatch._model.corrections import NO_CORRECTIONS, Corrections
from trainwatch._model.run import RecordedBest
from trainwatch._model.series import Flags
from trainwatch._model.traits import Traits

# Patterns for a number as consoles print it, with or without commas between its thousands.
GROUPED = r"\d{1,3}(?:,\d{3}){1,5}(?!\d)"
NUMBER = (
    rf"[-+]?(?:{GROUPED}(?:\.\d+)?|(?:\d{{1,40}}(?:\.\d{{0,40}})?|\.\d{{1,40}})(?:[eE][-+]?\d+)?"
    r"|(?i:nan|inf(?:inity)?)(?![A-Za-z]))"
)


class TableDialect(NamedTuple):
    """How one trainer's CSV or JSON Lines are recognised, and how its columns are renamed."""

    label: str = ""
    # Column names that, all together, give this trainer away.
    marks: tuple[str, ...] = ()
    rename: Mapping[str, str] = MappingProxyType({})
    # Columns that are no metrics. `config/` stands for all beneath any section of that name.
    drop: tuple[str, ...] = ()
    # These apply to its JSON Lines. A CSV with the same columns was made by someone else.
    traits: Traits = Traits()
    # If given, rows with none of these count epochs in their step column.
    training_columns: tuple[str, ...] = ()
    # The columns that may be its step, of which the first that it has is used.
    steps: tuple[str, ...] = ()
    # If given, each row adds the number in this column to the step.
    step_is_sum_of: str = ""
    # A flag that is true in the last row of a run that has finished.
    end_flag: str = ""
    # One of `records.CHECKPOINT_KEYS`, if that is sure to name a checkpoint of the row's own step.
    checkpoint_column: str = ""
    # A job that is started afresh adds to the same file, so steps that start again mean just that.
    appends_launches: bool = True

    def is_marked_in(self, names: Collection[str]) -> bool:
        """Whether these columns give this trainer away."""
        return all(mark in names for mark in self.marks)

    def drops(self, name: str) -> bool:
        *sections, own = name.split("/")
        return name in self.drop or own in self.drop or any(f"{s}/" in self.drop for s in sections)


class Closing(NamedTuple):
    """How the end of training shows in records, whichever format they were saved in."""

    # This flags the rows that are the totals of a whole run.
    rows: Callable[[Table], Flags]
    # A record with this key repeats all the others, and is read only for the best that it names.
    recap_key: str
    best_in_recap: Callable[[dict[str, Any]], RecordedBest | None]


class EventDialect(NamedTuple):
    """How one trainer's tags are recognised and renamed, in TensorBoard or in a tracker."""

    # This is called with the tags so far, and the settings that were logged as text.
    recognises: Callable[[Set[str], Mapping[str, object]], bool]
    traits: Traits
    name_of: Callable[[str], str] = str
    not_metrics: Collection[str] = ()
    # Names of the totals that it logs as it ends. The first of them marks the end.
    totals: tuple[str, ...] = ()
    # If it makes a folder for each launch of one run, what those are called.
    launch_folder: re.Pattern[str] | None = None
    # If given, other tags may count epochs in their steps.
    training_tags: tuple[str, ...] = ()
    # A tag that is 1 at the last step of a run that has finished.
    end_flag: str = ""


class ConsoleDialect(NamedTuple):
    """A trainer that prints dicts with no step, erasing and redrawing its bar around each."""

    traits: Traits
    printed: Callable[[Mapping[str, float]], bool]
    # This key is in the dict that it prints last.
    closing_key: str
    launch_line: str
    # It announces its totals after that line, as `LABEL = 12`.
    steps_label: str
    epochs_label: str


class LineDialect(NamedTuple):
    """A pattern for part of a printed line. The general grammar reads the rest of the line.

    Its groups are `step` or `global_step`, `epoch`, their totals `steps` and `epochs`, or the names
    of metrics. It sees each digit as 0, except those in names.
    """

    pattern: re.Pattern[str]
    # A test holds it against these.
    samples: tuple[str, ...]


class Dialects(NamedTuple):
    """Everything that the general readers know of particular trainers, and from the user."""

    tables: tuple[TableDialect, ...]
    # A JSON record that has only a step and this key has its metrics under that key.
    envelope: str
    closing: Closing
    events: tuple[EventDialect, ...]
    console: ConsoleDialect
    # Only a console needs them, and their patterns take time to compile.
    lines: Callable[[], tuple[LineDialect, ...]]
    corrections: Corrections = NO_CORRECTIONS
    # The writer's counter is the step whatever it does, and is never repaired.
    is_step_settled: bool = False

    def table_with(self, names: Collection[str]) -> TableDialect | None:
        """Returns the dialect of the trainer that these columns give away, if any."""
        return next((d for d in self.tables if d.is_marked_in(names)), None)

    def of_a_known_trainer(self) -> Dialects:
        """Returns these for a reader that knows its writer, whose columns and step are settled."""
        return self._replace(tables=(), corrections=NO_CORRECTIONS, is_step_settled=True)

    def corrected(self, corrections: Corrections) -> Dialects:
        """Returns these dialects with the user's corrections for one place."""
        return self if corrections == self.corrections else self._replace(corrections=corrections)
