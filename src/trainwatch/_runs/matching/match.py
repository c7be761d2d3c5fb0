"""Matching: logs, jobs and stores go in, and runs come out, each with its reasons.

`match` is a pure function. It reads no file and no clock, and keeps nothing but a memo, so its
result depends only on what is there now, and not on the order in which logs were found.

It works in two stages. First each log gets a folder. That is the one it lies in, unless one of
these moves it, with the first taking precedence:

1. it is a console that names the folder of its launch (`named_launches.py`);
2. its job is known, and has an output folder;
3. a log in another folder has the same values (`across_folders.py`);
4. it is a tracker's run with an output folder, or a console that prints one (`trackers.py`).

A study's trial goes with what it printed (`trials.py`) to the log that it wrote (`trial_logs.py`).
Two writers of one job that are still apart then are brought together (`twins.py`).

Before that, a file that holds only a part of a run is given its run's folder (`part_files.py`),
and the episodes of an agent's environments are made one log (`side_logs.py`).
After it, a launch's folder is joined to that of the launch which resumed it (`resumes.py`).

Then the logs of each folder are grouped into runs (`in_folder.py`), and those that join none are
judged (`lone_logs.py`). Every comparison of values, in both stages, is made by `values.py`.
"""

from __future__ import annotations

import dataclasses
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trainwatch._formats.io.failures import problem_of
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import JobNote, Log
from trainwatch._runs.matching.across_folders import moves_by_values
from trainwatch._runs.matching.facts import (
    Binding,
    FolderRelation,
    MatchedFolder,
    Memo,
    Move,
    OutputFolders,
    tracked_runs,
)
from trainwatch._runs.matching.in_folder import runs_in_folder
from trainwatch._runs.matching.lone_logs import with_lone_logs_judged
from trainwatch._runs.matching.named_launches import consoles_of_launches
from trainwatch._runs.matching.part_files import with_namesakes_joined, with_parts_named
from trainwatch._runs.matching.resumes import LaunchSettings, resumed_folders
from trainwatch._runs.matching.side_logs import with_environments_joined
from trainwatch._runs.matching.trackers import Neighbours, moves_of_printers, moves_of_tracked
from trainwatch._runs.matching.trial_logs import logs_of_trials
from trainwatch._runs.matching.trials import printed_trials
from trainwatch._runs.matching.twins import moves_of_twins
from trainwatch._system.jobs import RunningJob


class Matching(NamedTuple):
    folders: Mapping[str, MatchedFolder]
    # For each log that is shown nowhere, by its key: the reason.
    hidden: Mapping[str, str]


def match(
    logs: Sequence[Log],
    jobs: Mapping[str, Binding],
    stores: Mapping[str, OutputFolders],
    memo: Memo | None = None,
    launch_settings: LaunchSettings | None = None,
) -> Matching:
    """Sorts logs into runs. `jobs` and `stores` go by the key of the log that they tell of."""
    memo = memo or Memo()
    logs, copies = with_parts_named(logs, memo)
    logs, joined = with_environments_joined(logs, memo)
    copies |= joined
    by_key = {log.key: log for log in sorted(logs, key=lambda log: log.key)}
    consoles = {key: job for key, job in jobs.items() if key in by_key and not by_key[key].tracking}
    by_key |= {key: memo(_with_job, by_key[key], job) for key, job in consoles.items()}
    moves = moves_by_values([log for log in by_key.values() if log.key not in copies], memo)
    moves |= copies
    for key, job in consoles.items():
        # A pane that is named with no path beside it has only its own folder.
        if job.home.relation is FolderRelation.OUTPUT_DIR and job.home.folder:
            # An earlier job of a shell loop may belong elsewhere, as its values show.
            by_values = moves.get(key) if by_key[key].traits.is_past else None
            moves[key] = by_values or Move(job.home.folder, job.evidence)
    for console, to_launch in list(consoles_of_launches(list(by_key.values()), moves, memo)):
        by_key[console.key], moves[console.key] = console, to_launch
    _move_tracked(by_key, moves, jobs, stores, memo)
    _move_trials(by_key, moves, memo)
    for key, job in consoles.items():
        if job.home.relation is FolderRelation.ANCESTOR and key not in moves:
            moves[key] = Move(None, "its job works elsewhere, and no run here has its values")
    moves |= moves_of_twins(list(by_key.values()), moves, memo)
    _move_resumed(by_key, moves, launch_settings or {})
    placed, hidden = defaultdict[str, list[tuple[Log, Move | None]]](list), {}
    for key, log in by_key.items():
        move = moves.get(key)
        if folder := move.folder if move else log.provenance.folder:
            placed[folder].append((log, move))
        else:
            hidden[key] = move.evidence if move else "it has no folder"
    folders = {path: memo(_grouped, path, tuple(found)) for path, found in placed.items()}
    hidden |= {key: why for found in folders.values() for key, why in found.reports.items()}
    memo.end_round()
    return Matching(folders, hidden)


def _move_trials(by_key: dict[str, Log], moves: dict[str, Move], memo: Memo) -> None:
    """Moves each stored trial, with what it printed, to the folder of the log that it wrote."""
    # A trial's console may have the values of that log, where its one result is too little.
    printed_in: dict[str, Log] = {}
    for console, to_trial in list(printed_trials(by_key.values(), memo)):
        if (by_values := moves.get(console.key)) and by_values.folder:
            printed_in[by_values.folder] = console
        by_key[console.key], moves[console.key] = console, to_trial
    shown = [log for key, log in by_key.items() if key not in moves or moves[key].folder]
    by_old_folder: dict[str | None, Move] = {}
    for stored, own, evidence in logs_of_trials(shown, printed_in, memo):
        folder = moves[own.key].folder if own.key in moves else own.provenance.folder
        by_key[stored.key], by_key[own.key] = stored, own
        moves[stored.key] = by_old_folder[stored.provenance.folder] = Move(folder, evidence)
    moves |= {k: by_old_folder[m.folder] for k, m in moves.items() if m.folder in by_old_folder}


def _move_resumed(
    by_key: Mapping[str, Log], moves: dict[str, Move], settings: LaunchSettings
) -> None:
    """Moves the logs of each launch that was resumed in a new folder to that folder."""
    by_folder = defaultdict[str, list[Log]](list)
    for key, log in by_key.items():
        by_folder[(moves[key].folder or "") if key in moves else log.provenance.folder].append(log)
    for folder, move in resumed_folders(by_folder, settings).items():
        moves |= {log.key: move for log in by_folder[folder]}


def _move_tracked(
    by_key: dict[str, Log],
    moves: dict[str, Move],
    jobs: Mapping[str, Binding],
    stores: Mapping[str, OutputFolders],
    memo: Memo,
) -> None:
    """Adds the moves of trackers' runs, and of the consoles that print them."""
    if not (runs := tracked_runs(by_key.values())):
        return
    neighbours = Neighbours(list(by_key.values()), dict(moves), memo)
    for run, move, job in moves_of_tracked(runs, jobs, stores, neighbours):
        moves |= {log.key: move for log in run.logs}
        if job:
            by_key[run.key] = memo(_with_job, run.latest, job)
    consoles = [
        log
        for key, log in by_key.items()
        if log.traits.is_console and log.series and key not in moves
        if not (log.tracking or log.job or log.provenance.attached)
    ]
    shown = [
        (log, folder)
        for run in (runs if consoles else ())
        for log in run.logs
        if (folder := moves[log.key].folder if log.key in moves else log.provenance.folder)
    ]
    moves.update(moves_of_printers(consoles, shown, memo))


def _with_job(log: Log, binding: Binding) -> Log:
    """Returns the log with what is known of the job that writes it."""
    job, source, run_id = binding.job, log.provenance, log.run_id
    if binding.home.relation is not FolderRelation.OUTPUT_DIR:
        source = source._replace(attached=False)
        if not binding.is_beneath_paths:
            source = source._replace(folder=binding.home.folder, owner_pid=job and job.process.pid)
    if log.traits.is_past:  # It lies where the job prints, but may be another process's.
        run_id = f"{job.command.name}/{run_id}" if job and source.owner_pid else run_id
        source, job = source._replace(attached=False, owner_pid=None), None
    if job is None:
        return dataclasses.replace(log, provenance=source, run_id=run_id)
    # A mere position among the runs of a console tells less than the job's name does.
    is_labelled = run_id and (log.trial or run_id.partition("=")[0] in log.config)
    return dataclasses.replace(
        log,
        provenance=source,
        launch=log.launch._replace(process=job.process),
        job=JobNote(
            f"{job.command.name}/{run_id}" if is_labelled else job.command.name,
            where_it_prints(job),
            job.command.settings,
            bool(job.command.output_folders),
            job.command.says_training,
        ),
    )


def where_it_prints(job: RunningJob) -> str:
    return f"process {job.process.pid} ({job.command.name}) prints to {job.outputs.description}"


def _grouped(folder: str, placed: tuple[tuple[Log, Move | None], ...]) -> MatchedFolder:
    """Groups one folder's logs. Each comes with the move that brought it here, if any did."""
    logs = tuple(log for log, _ in placed)
    resumed = [log for log, move in placed if move and move.is_resume and not log.is_blank]
    try:
        runs = runs_in_folder(with_namesakes_joined([n for n in logs if not n.is_blank]), resumed)
        runs, reports = with_lone_logs_judged(runs)
    except Exception as error:  # A source may yield anything, and other folders must carry on.
        return MatchedFolder(logs, (), problem_of(folder, error))
    moved = {log.key: _why_here(log, move, folder) for log, move in placed if move}
    with_moves = (
        run._replace(reasons=(*(moved[n.key] for n in run.logs if n.key in moved), *run.reasons))
        for run in runs
    )
    return MatchedFolder(logs, tuple(with_moves), reports=reports)


def _why_here(log: Log, move: Move, folder: str) -> Inference:
    conclusion = f"It belongs to the folder {os.sep.join(folder.split(os.sep)[-2:])}"
    certainty = Certainty.GUESSED if move.hint else Certainty.INFERRED
    path = log.provenance.path
    return Inference(Topic.JOIN, conclusion, move.evidence, certainty, move.hint, path)
