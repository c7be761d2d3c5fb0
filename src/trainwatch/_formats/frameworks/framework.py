"""Defines `Framework`, which holds all that is particular to one framework."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from trainwatch._discovery.path_rules import Store
from trainwatch._formats.checkpoints.layouts import CheckpointLayout
from trainwatch._formats.dialects import EventDialect, TableDialect
from trainwatch._formats.settings import SettingsFiles
from trainwatch._model.series import Series

# This is given a run's series and settings, and returns one more series if it can.
DerivedMetric = Callable[[Mapping[str, Series], Mapping[str, object]], Series | None]


class PartFiles(NamedTuple):
    """Files that each hold a part of one run's metrics, and whose paths say which part."""

    # This matches a whole path. Its group `folder` is the run's folder. A group `metric` is the
    # name of the file's only metric, and a group `split` goes before the names of its metrics.
    path: re.Pattern[str]
    # Of a run's files, only those with the lowest rank are shown. The others repeat them.
    rank: int = 0


class PrintedLine(NamedTuple):
    """A `LineDialect` whose pattern is compiled only once a console has to be read."""

    pattern: str
    samples: tuple[str, ...]


def printed(pattern: str, *samples: str) -> PrintedLine:
    """Declares a line that the general grammar cannot read by itself.

    What the pattern matches is taken out of the line, and the grammar reads the rest. So a pattern
    with no groups silences what it matches. Besides a `LineDialect`'s, these groups have a meaning:

        finish, early_stop   The line closes training.
        validation           The line's other values are validation results.
        last_epoch           The total of epochs that count from 0, less one.
        name                 Its text takes the place of NAME in the other groups' names.
    """
    return PrintedLine(pattern, samples)


class Framework(NamedTuple):
    """What the general readers need to be told about one framework. Every part is optional."""

    tables: tuple[TableDialect, ...] = ()
    events: tuple[EventDialect, ...] = ()
    lines: tuple[PrintedLine, ...] = ()
    checkpoints: tuple[CheckpointLayout, ...] = ()
    settings: tuple[SettingsFiles, ...] = ()
    part_files: tuple[PartFiles, ...] = ()
    # If it makes a folder for each launch, beside that of the last: what those are called.
    launch_folder: re.Pattern[str] | None = None
    # This returns the name of that folder, if a piece of its console output tells it.
    launch_in_console: Callable[[str], str | None] | None = None
    # The names of the files that each have the episodes of one of several environments.
    environment_file: re.Pattern[str] | None = None
    # Readers of its own, as `registry.READERS` lists them.
    readers: tuple[str, ...] = ()
    # The names of its logs, if their suffix would otherwise keep them from being opened.
    logs: tuple[re.Pattern[str], ...] = ()
    # The names of files that look like logs, and are none.
    not_logs: tuple[re.Pattern[str], ...] = ()
    # Given the names in a folder, each tells whether it is the framework's own, and what to read.
    stores: tuple[Callable[[Collection[str]], Store | None], ...] = ()
    # The name of the file in which it keeps all that the job of a run's folder prints.
    console_file: str = ""
    # Metrics that it goes by, but does not log.
    derived: tuple[DerivedMetric, ...] = ()
