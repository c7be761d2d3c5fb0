"""Traits are what a log declares about itself, so that nothing needs to ask for its format."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple


class Precedence(IntEnum):
    """Where two logs hold the same point, the higher wins."""

    FOUR_DIGITS = 1
    FLOAT32 = 2
    EXACT = 3
    TRAINERS_OWN = 4


class Traits(NamedTuple):
    """How a log behaves, as far as that bears on matching, merging and status."""

    precedence: Precedence = Precedence.EXACT
    # It records the end of training, so reaching the last step is not yet the end.
    announces_end: bool = False
    # It records its process's exit, so a silence without that is a stall.
    records_exit: bool = False
    # Its `finished` only means that Python has exited, as it also does after an exception.
    calls_any_exit_finished: bool = False
    # Its job is known to have exited, as when the shell's prompt follows its output.
    has_exited: bool = False
    only_at_checkpoints: bool = False
    # Printed output: it may be any program's, and may hold no metric.
    is_console: bool = False
    # A later run of the same console has begun, so whatever prints there now is not its job.
    is_past: bool = False
    # It is the last run of a console, and may be the one before launched afresh in its folder.
    may_be_a_relaunch: bool = False
    # Each poll of it starts a process.
    is_costly_to_poll: bool = False
    # Its progress is the optimizer's steps, even before it has a metric.
    counts_training: bool = False
    # Logs of one family in one folder are one run, whatever their values.
    family: str = ""
    # It has only some of a run's metrics, and the files with the rest were written with it.
    is_part: bool = False
    # Who wrote it, if that gives each job a folder: there it is a launch of the family so named.
    framework: str = ""
    # The folder that it lies in is the job's output folder.
    marks_output_folder: bool = False
    # It holds a run's final results. Beside curves they are totals, and no points.
    holds_results: bool = False
    # If a trial of a study wrote it: the metric that the trial has reported to the study.
    reported_metric: str = ""
    # Its settings have lost their types, so those of any file are better.
    has_rough_settings: bool = False
    # Each of its points is the score of a checkpoint.
    scores_checkpoints: bool = False
    # It lists details, such as episodes, that its run's main log sums up. It is shown only alone.
    is_side_log: bool = False
    # It is a chart that was downloaded, and its family names the run that was drawn.
    is_export: bool = False
    # Its records are numbered by episode, so a `score` in it is an agent's return.
    counts_episodes: bool = False
