"""Decides which checkpoints can go. Nothing here, or anywhere, deletes one.

A checkpoint stays unless all of this is proved:

- It is whole, it is this run's own, and its step is certain. `Checkpoint.doubt` tells if not.
- Every log of its run was read.
- An evaluation scored it, and no evaluation metric would choose it.
- A later one is whole, and it is not the newest that can be resumed from.
- No link, process, settings file or other run needs it. `Snapshot.needs` tells of the first three.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from trainwatch._analysis import advisor
from trainwatch._analysis.best import criterion_for, series_for
from trainwatch._analysis.branches import branch_points
from trainwatch._analysis.scoring import chosen_by_any_metric, evaluations_of, lack_of_score
from trainwatch._model import metrics
from trainwatch._model.checkpoint import Checkpoint, Ground, Integrity, Reason
from trainwatch._model.problem import ProblemKind
from trainwatch._model.run import Run, Snapshot
from trainwatch._model.series import Series

_NOT_KEEPING = (Reason.OUTSCORED, Reason.AFTER_FAILURE, Reason.NOT_ON_DISK)
_UNREAD = (
    *(ProblemKind.UNREADABLE, ProblemKind.SKIPPED, ProblemKind.INTERNAL),
    *(ProblemKind.GLIMPSED, ProblemKind.SEARCH_LIMIT),
)
_UNSETTLED = {
    ProblemKind.GUESS: "whose reading rests on a guess",
    ProblemKind.UNMET_CORRECTION: "to which a --role or --pattern could not be applied",
}
# Each checkpoint's ground, by its path.
_Grounds = dict[str, Ground]


class Decision(NamedTuple):
    run: Run
    checkpoint: Checkpoint
    # By the metric that the run's best is chosen by.
    value: float | None
    rank: int | None
    ground: Ground

    @property
    def keep(self) -> bool:
        return self.ground.reason not in _NOT_KEEPING

    @property
    def is_spare(self) -> bool:
        return self.checkpoint.exists and not self.keep

    @property
    def places(self) -> list[str]:
        return [self.run.located(path) for path in self.checkpoint.paths]


def decide(snapshot: Snapshot) -> list[Decision]:
    """One decision for each checkpoint of each run."""
    unread = _Unread(snapshot)
    decisions = [
        decision
        for run in snapshot.runs
        if run.checkpoints
        for decision in _of_one_run(run, snapshot.needs, unread)
    ]
    return _with_other_runs(decisions, snapshot.runs)


def total_bytes(decisions: Sequence[Decision]) -> int:
    """Runs in one folder may list the same files, which count once."""
    sizes = {d.run.located(p.path): p.bytes or 0 for d in decisions for p in d.checkpoint.parts}
    return sum(sizes.values())


def _of_one_run(
    run: Run, needs: Mapping[str, Ground | None], unread: _Unread
) -> Iterator[Decision]:
    wanted, ranks = _wanted(run), advisor.ranks_of(run, run.best)
    of_the_run = _lack_of_proof(run) or unread.of(run)
    last_whole = {
        c.series: c.step for c in run.usable_checkpoints if c.integrity is Integrity.WHOLE
    }
    for saved in run.checkpoints:
        value = advisor.value_at(run, run.best.metric, saved) if run.best else None
        ground = (
            _by_its_state(run, saved)
            or wanted.get(saved.path)
            or saved.doubt
            or of_the_run
            or lack_of_score(run, saved)
            or _lack_of_a_successor(saved, last_whole)
            or _needed(run, saved, needs)
            or _why_spare(run, saved)
        )
        yield Decision(run, saved, value, ranks.get(saved.path), ground)


def _by_its_state(run: Run, saved: Checkpoint) -> Ground | None:
    """One that is not whole may be anything, so nothing is proved of it."""
    if not saved.exists:
        return Ground(Reason.NOT_ON_DISK)
    if saved.stale:
        return saved.doubt
    if saved.is_torn:
        is_fresh = advisor.is_being_written(run, saved)
        return Ground(Reason.BEING_WRITTEN if is_fresh else Reason.INCOMPLETE)
    if saved.integrity is Integrity.HOLLOW:
        return Ground(Reason.NO_WEIGHTS)
    return Ground(Reason.UNKNOWN_LAYOUT) if saved.integrity is Integrity.UNKNOWN else None


def _wanted(run: Run) -> _Grounds:
    """The checkpoints that someone would pick. Of several reasons, the first is given."""
    usable, grounds = run.usable_checkpoints, _Grounds()

    def want(saved: Checkpoint | None, reason: Reason, subject: str = "") -> None:
        if saved:
            grounds.setdefault(saved.path, Ground(reason, subject))

    if not usable:
        return grounds
    want(advisor.best_saved(run), Reason.BEST)
    want(advisor.last_good(run), Reason.LAST_GOOD)
    want(advisor.to_resume_from(run), Reason.LATEST_RESUMABLE)
    histories = {os.path.dirname(s.path) for s in run.sources if s.traits.only_at_checkpoints}
    by_series = defaultdict[str, list[Checkpoint]](list)
    for saved in usable:
        by_series[saved.series].append(saved)
        if run.recorded_best and advisor.is_trainers_best(run.recorded_best, saved):
            want(saved, Reason.TRAINERS_BEST)
        if saved.label:
            want(saved, Reason.LABELLED, saved.label)
        if saved.path in histories and (run.failure or saved is not usable[-1]):
            want(saved, Reason.ONLY_HISTORY)
    # A file such as `best.pt` is placed by a guess, so it stands in for no numbered one.
    for series in by_series.values():
        want(advisor.last_good(run, series), Reason.LAST_GOOD)
        want(advisor.to_resume_from(run, series), Reason.LATEST_RESUMABLE)
        want(series[-1], Reason.LATEST)
        want(advisor.newest_resumable(series), Reason.LATEST_RESUMABLE)
        for saved, ground in chosen_by_any_metric(run, series) if len(series) > 1 else ():
            want(saved, *ground)
    return grounds


def _lack_of_proof(run: Run) -> Ground | None:
    """What keeps all of a run's checkpoints."""
    if run.is_cut_off:
        return Ground(Reason.LOG_UNREAD, f"{run.host}, whose link is down,")
    if run.unmerged_log:
        return Ground(Reason.LOG_UNREAD, os.path.basename(run.unmerged_log))
    for problem in run.problems:
        if problem.kind in _UNREAD:
            return Ground(Reason.LOG_UNREAD, os.path.basename(problem.path))
        if problem.kind is ProblemKind.INEXACT:
            return Ground(Reason.STEP_UNCERTAIN)
        if problem.kind is ProblemKind.ABSENT_BEST_METRIC:
            return Ground(Reason.METRIC_ABSENT)
        if problem.kind in _UNSETTLED:
            subject = f"{os.path.basename(problem.path)}, {_UNSETTLED[problem.kind]},"
            return Ground(Reason.LOG_UNREAD, subject)
    if (wanted := criterion_for(run, None)) and series_for(run, wanted) is None:
        return Ground(Reason.METRIC_ABSENT)
    if run.best is None or not (run.best.is_asked_for or run.is_evaluation(run.best.metric)):
        return Ground(Reason.NO_EVALUATION)
    if counts_epochs := next((c for c in evaluations_of(run) if _is_off_the_axis(run, c)), None):
        return Ground(Reason.STEP_UNCERTAIN, counts_epochs.name)
    return None


def _is_off_the_axis(run: Run, curve: Series) -> bool:
    """Whether it counts epochs where the run counts steps, so that its choice is unknown."""
    is_far_behind = len(curve) > 1 and 2 * curve.last.step < (run.step or 0)
    return is_far_behind and curve.last.step <= (run.epoch or len(curve)) + 1


class _Unread:
    """The logs that lie with a run, and yet are no part of it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._beneath: dict[str, str] = {}
        self._directly_in: dict[str, str] = {}
        for problem in snapshot.problems:
            if problem.kind in _UNREAD:
                self._add(problem.path)
        for run in snapshot.runs:
            if run.sources and not run.checkpoints:
                path = run.located(run.sources[0].path)
                if _only_evaluates(run):
                    self._add(path)
                elif any(map(run.is_evaluation, run.series)):
                    self._add_beneath(path)
        self._is_loading = not snapshot.complete

    def of(self, run: Run) -> Ground | None:
        if self._is_loading:
            return Ground(Reason.NOT_SEARCHED)
        place = run.located(run.path)
        above = os.path.dirname(place)
        path = self._beneath.get(place) or self._directly_in.get(above)
        return Ground(Reason.LOG_UNREAD, os.path.relpath(path, place)) if path else None

    def _add(self, path: str) -> None:
        """It may concern the runs in the folders beside it, too."""
        self._directly_in.setdefault(os.path.dirname(path), path)
        self._add_beneath(path)

    def _add_beneath(self, path: str) -> None:
        folder = path
        while folder and folder not in self._beneath:
            self._beneath[folder], folder = path, os.path.dirname(folder)


def _only_evaluates(run: Run) -> bool:
    """Whether it is likely to be the scores of another run, as `val/metrics.csv` is."""
    place = os.path.join(run.path.name, os.path.basename(run.sources[0].path))
    return run.training_curve is None or metrics.is_evaluation(place)


def _lack_of_a_successor(saved: Checkpoint, last_whole: Mapping[str, int]) -> Ground | None:
    has_one = last_whole.get(saved.series, saved.step) > saved.step
    return None if has_one else Ground(Reason.NO_LATER_WHOLE)


def _needed(run: Run, saved: Checkpoint, needs: Mapping[str, Ground | None]) -> Ground | None:
    found = (needs.get(run.located(path), Ground(Reason.NOT_SEARCHED)) for path in saved.paths)
    return next(filter(None, found), None)


def _why_spare(run: Run, saved: Checkpoint) -> Ground:
    if run.failure and saved.step >= run.failure.step:
        return Ground(Reason.AFTER_FAILURE, run.failure.what)
    return Ground(Reason.OUTSCORED)


def _with_other_runs(decisions: list[Decision], runs: Sequence[Run]) -> list[Decision]:
    """A checkpoint is spare only if it is so for every run that lists it or goes on from it."""
    spare = [(one.run, one.checkpoint) for one in decisions if one.is_spare]
    if not spare:
        return decisions
    branches, settled = branch_points(runs, spare), []
    for one in decisions:
        branch = branches.get((one.run.key, one.checkpoint.path))
        settled.append(one._replace(ground=Ground(Reason.BRANCH, branch.name)) if branch else one)
    folders = {run.located(folder): run for run in runs for folder in (run.path, *run.path.parents)}
    # What has just been kept may share a file with a checkpoint of yet another run.
    while settled != (decisions := _kept_for_others(settled, folders)):
        settled = decisions
    return settled


def _kept_for_others(decisions: list[Decision], folders: Mapping[str, Run]) -> list[Decision]:
    """`folders` has each folder that a run lies in."""
    users = {**folders, **{place: one.run for one in decisions if one.keep for place in one.places}}
    settled = []
    for one in decisions:
        if one.is_spare and (user := next(filter(None, map(users.get, one.places)), None)):
            one = one._replace(ground=Ground(Reason.OTHER_RUN, user.name))
        settled.append(one)
    return settled
