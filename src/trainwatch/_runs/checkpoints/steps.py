"""This module finds the step of each checkpoint in a series, and whether that is certain.

The number in a name need not count as the log does. Beside a log of epochs 1 to 6, the files 1 to 6
are those epochs, and so are the files 0 to 5. The files 1 to 5 may count either way, so they are
taken at face value, but are not certain.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trainwatch._discovery.stamps import SAME_MOMENT_SECONDS
from trainwatch._formats.checkpoints import words
from trainwatch._formats.checkpoints.layouts import CheckpointLayout, CutBack, Rotation
from trainwatch._formats.column_names import other_counters
from trainwatch._model import metrics
from trainwatch._model.run import ObservedRun
from trainwatch._model.series import Point, Series, new_bests
from trainwatch._runs.checkpoints.grouping import CheckpointSeries, Member

# A smaller clock value counts from some start, and is no time of day.
_EARLIEST_TIME_OF_DAY = 1e9
# A checkpoint may be written this long before the record of its step.
_LOGGING_LAG_SECONDS = 1.0
_SAVED_BEFORE_LOGGING_SECONDS = 5.0
# A file time confirms a step if it is within this share of an interval of that step's record.
_CLOSE_TO_ITS_RECORD = 0.25
_LEAST_TO_CONFIRM = 3
_ROUND_INTERVAL = 5
# Copying a folder may mix up its file times by this much.
_LEFT_OVER_SECONDS = 300.0
# A number with under three significant digits, as in `best_0.001.pt`, is more likely a setting.
# So is one after any other word than a metric's, `best` or `model`.
_SCORE_IN_NAME = re.compile(r"([A-Za-z]+\d?)[-_=(]{0,2}([1-9]\d*\.\d{2,}|0\.0*[1-9]\d{2,})")
# Up to this many checkpoints that were kept for their scores may be evenly spaced by chance.
_EVEN_BY_CHANCE = {Rotation.UNKNOWN: 3, Rotation.BY_SCORE: 5}


class SeriesSteps(NamedTuple):
    """The step of each member of a series, and how far those can be trusted."""

    # The step is None for a member that the log has no place for.
    steps: list[int | None]
    is_certain: bool = False
    # Whether checkpoints are missing from the series, so that something has chosen among them.
    is_thinned: bool = False
    # The one other way to place them, if it is certain that one of the two is right.
    other_steps: list[int | None] | None = None


class _Counter(NamedTuple):
    """How a log counts: in epochs, or else in steps."""

    epochs: Series | None
    # The first that was trained, the last that was finished, and the last that was begun.
    first: int
    finished: int
    begun: int

    def steps_of(self, counts: Sequence[int]) -> list[int | None]:
        """Returns the last step of each epoch, or the counts themselves if they are steps."""
        if self.epochs is None:
            return list(counts)
        places = self.epochs.values.searchsorted(counts, "right") - 1
        steps = self.epochs.steps[places].tolist()
        return [
            step if place >= 0 and count <= self.begun else None
            for count, place, step in zip(counts, places.tolist(), steps, strict=True)
        ]


def times_of_day(run: ObservedRun) -> Series | None:
    """Returns the time at which each step was logged, if the log has real times."""
    return run.clock if run.clock and run.clock.first.value > _EARLIEST_TIME_OF_DAY else None


def place(
    run: ObservedRun, series: CheckpointSeries, recorded: Mapping[str, int], reached: float
) -> SeriesSteps:
    """Finds the steps of a series.

    `recorded` has the steps that a log gives for some paths. `reached` is the time at which
    the first log came to the run's last step.
    """
    members, layout = series.members, series.layout
    name = members[0].name
    if all(member.checkpoint.path in recorded for member in members):
        steps = [recorded[member.checkpoint.path] for member in members]
        return _by_step(run, steps, layout)._replace(is_certain=True)
    if name.is_plain:
        return SeriesSteps([_step_of_plain(run, member, layout, reached) for member in members])
    if not name.numbers:
        return SeriesSteps([_step_by_label(run, member) for member in members])
    counts = [member.name.numbers[-1] for member in members]
    if series.records_losses:
        return _by_step(run, counts, layout)
    if layout.counts_saves and _interval(counts) == 1 and counts[-1] < (run.step or 0) + 1:
        return _by_tally(run, series, counts)
    if name.number is not None and (by_scores := _by_scores(run, series, counts)):
        return by_scores
    by_epoch = _epoch_counter(run)
    if name.counts_epochs and name.step is not None:
        return _by_epoch_and_step(run, series, by_epoch)
    if name.counts_epochs:
        # A loop may log each epoch under its number, with no metric to say that it is one.
        steps_are_epochs = run.stride == 1 and (run.step or 0) <= 2 * counts[-1] + 1
        counter = by_epoch or (_step_counter(run) if steps_are_epochs else None)
        if counter:
            return _by_count(run, series, counts, counter)
        by_time = [_step_at_its_time(run, member) for member in members]
        if None not in by_time and len(set(by_time)) == len(by_time):
            return SeriesSteps(by_time)
        return _by_evaluations(run, series, counts) or SeriesSteps([None] * len(counts))
    if name.step is None and not by_epoch and (counted := _by_other_counter(run, series, counts)):
        return counted
    if name.step is None and not by_epoch and (tallied := _by_evaluations(run, series, counts)):
        return tallied
    if name.step is None and by_epoch and counts[len(counts) // 2] <= by_epoch.begun + 1:
        return _by_count(run, series, counts, by_epoch)
    if _interval(counts) == 1 and not layout.steps_ahead and (by_step := _step_counter(run)):
        return _by_count(run, series, counts, by_step)
    if by_epoch and (at_ends := _at_ends_of_epochs(run, series, counts, by_epoch)):
        return at_ends
    ahead = _ahead_of_the_log(run, counts, layout)
    placed = _by_step(run, [count - ahead for count in counts], layout)
    is_exact = (
        not name.is_rounded or _are_unrounded(counts) or _is_confirmed(run, series, placed.steps)
    )
    is_certain = placed.is_certain and is_exact and _counts_like_the_log(run, counts)
    return placed._replace(is_certain=is_certain)


def _by_other_counter(
    run: ObservedRun, series: CheckpointSeries, counts: Sequence[int]
) -> SeriesSteps | None:
    """Places numbers that are none of the run's steps, and are all values of one of its counters.

    RLlib counts the steps of its environments, and names a checkpoint by its iteration. That is
    only a guess, unless file times or scores confirm it.
    """
    for counter in map(run.series.__getitem__, other_counters(run.series)):
        places = counter.values.searchsorted(counts)
        rises = len(counter) > 1 and bool((np.diff(counter.values) > 0).all())
        if not rises or places.max() >= len(counter) or np.isin(counts, counter.steps).any():
            continue
        if (counter.values[places] == counts).all():
            steps = counter.steps[places].tolist()
            placed = _by_step(run, steps, series.layout)
            return placed._replace(is_certain=_is_confirmed(run, series, steps))
    return None


def _by_evaluations(
    run: ObservedRun, series: CheckpointSeries, counts: Sequence[int]
) -> SeriesSteps | None:
    """Places numbers that are too low for steps, as if each evaluation ended an epoch.

    That is only a guess, unless file times or scores confirm it.
    """
    scores = run.get(run.selection_metric)
    if scores is None or len(scores) < max(counts[-1], 2) or 2 * counts[-1] >= scores.last.step:
        return None
    if any(scores.at(count) is not None for count in counts if count):
        return None
    epochs = Series("epoch", scores.steps, np.arange(1.0, len(scores) + 1))
    placed = _by_count(run, series, counts, _Counter(epochs, 1, len(scores), len(scores)))
    return SeriesSteps(placed.steps, _is_confirmed(run, series, placed.steps), placed.is_thinned)


def _ahead_of_the_log(run: ObservedRun, counts: Sequence[int], layout: CheckpointLayout) -> int:
    """Returns 1 if the names count the steps that are done and the log from 0, or -1 if reversed.

    Then the checkpoints are one step away from the evaluations, and hardly ever on one. That
    outweighs the layout's usual way, which an older release of its trainer may not have had.
    """
    scores = run.selection_evaluation
    if scores is None:
        return layout.steps_ahead
    logged = [count for count in counts if 0 < count <= scores.last.step + 1]
    met = {n: sum(scores.at(count - n) is not None for count in logged) for n in (0, 1, -1)}
    fits = [ahead for ahead in met if 2 * met[ahead] > min(len(logged), len(scores))]
    return fits[0] if len(fits) == 1 else layout.steps_ahead


def _are_unrounded(counts: Sequence[int]) -> bool:
    """Whether several counts in thousands are multiples of a gap that rounding would not give."""
    gap = min((b - a for a, b in pairwise(counts)), default=0)
    return len(counts) >= _LEAST_TO_CONFIRM and gap > 1000 and not any(n % gap for n in counts)


def _at_ends_of_epochs(
    run: ObservedRun, series: CheckpointSeries, counts: Sequence[int], by_epoch: _Counter
) -> SeriesSteps | None:
    """Places names that count steps beside a log that counts only epochs.

    They are taken for the ends of epochs if they are multiples of one length, which the last has
    once for each epoch so far. That is only a guess, unless file times or scores confirm it.
    """
    last = by_epoch.epochs.last if by_epoch.epochs else None
    if last is None or last.step != last.value or counts[0] <= by_epoch.begun + 1:
        return None
    length = math.gcd(*counts)
    epochs = [count // length - 1 + by_epoch.first for count in counts]
    if len(counts) < _LEAST_TO_CONFIRM or not 0 <= by_epoch.finished - epochs[-1] <= 1:
        return None
    steps = by_epoch.steps_of(epochs)
    is_thinned = _is_thinned(run, epochs, by_epoch, series.layout)
    return SeriesSteps(steps, _is_confirmed(run, series, steps), is_thinned)


def _counts_like_the_log(run: ObservedRun, steps: Sequence[int]) -> bool:
    """Estimated steps are borne out if most checkpoints fall on evaluations."""
    scores = run.get(run.selection_metric)
    if not (run.has_estimated_steps and scores):
        return not run.has_estimated_steps
    nearest = (abs(scores.nearest(step).step - step) for step in steps)
    return 2 * sum(distance <= 1 for distance in nearest) > len(steps)


def _by_step(run: ObservedRun, steps: Sequence[int], layout: CheckpointLayout) -> SeriesSteps:
    """Places checkpoints whose steps are known. They are certain unless two share a step."""
    counter = _step_counter(run)
    is_thinned = counter is None or _is_thinned(run, steps, counter, layout)
    return SeriesSteps(list(steps), len(set(steps)) == len(steps), is_thinned)


def _by_tally(run: ObservedRun, series: CheckpointSeries, counts: Sequence[int]) -> SeriesSteps:
    """Places names that count the saves, which most jobs make after every so many evaluations.

    That is only a guess, unless the file times confirm it.
    """
    curve = run.get(run.selection_metric) or run.training_curve
    if curve is None:
        return SeriesSteps([None] * len(counts))
    first = series.layout.first_epoch or int(counts[0] > 0 and counts[-1] >= len(curve))
    every = max(len(curve) // (counts[-1] + 1 - first), 1)
    places = [(count + 1 - first) * every - 1 for count in counts]
    steps: list[int | None] = [int(curve.steps[at]) if at < len(curve) else None for at in places]
    if _is_confirmed(run, series, steps):
        return _by_step(run, [step or 0 for step in steps], series.layout)
    by_time = [_step_at_its_time(run, member) for member in series.members]
    is_telling = None not in by_time and len(set(by_time)) == len(by_time)
    is_telling &= len(by_time) > 1 or _is_dated(run, series.members[0])
    return SeriesSteps(by_time if is_telling else steps)


def _by_scores(
    run: ObservedRun, series: CheckpointSeries, counts: Sequence[int]
) -> SeriesSteps | None:
    """Places names whose numbers count the evaluations, as the scores in them prove.

    Ignite's `best_model_15_accuracy=0.6406.pt` is of the 15th, whatever the log's steps count.
    """
    scores = [member.name.scores[0][1] for member in series.members if member.name.scores]
    curve = run.get(run.selection_metric)
    if (
        curve is None
        or len(scores) < len(counts)
        or not 0 < min(counts) <= max(counts) <= len(curve)
    ):
        return None
    steps = [int(curve.steps[count - 1]) for count in counts]
    if steps == list(counts) or run.metric_with(steps, scores) is None:
        return None
    placed = _by_step(run, steps, series.layout)
    return placed._replace(is_certain=placed.is_certain and len(set(scores)) >= _LEAST_TO_CONFIRM)


def _by_epoch_and_step(
    run: ObservedRun, series: CheckpointSeries, by_epoch: _Counter | None
) -> SeriesSteps:
    """Places names that have both an epoch and a step.

    The step may count from the start of the run, or within its epoch, or be a mere setting.
    """
    epochs = [member.name.numbers[0] for member in series.members]
    counts = [member.name.numbers[1] for member in series.members]
    ahead = series.layout.steps_ahead and _ahead_of_the_log(run, counts, series.layout)
    steps = [count - ahead for count in counts]
    rises = all(a < b for a, b in pairwise(steps))
    if by_epoch is None or by_epoch.epochs is None:
        return _by_step(run, steps, series.layout) if rises else SeriesSteps([None] * len(steps))
    logged = [run.epoch_at(step) for step in steps]
    # Names and logs may count epochs from different starts, and an epoch may just have ended.
    offsets = [
        at - epoch
        for at, epoch, step in zip(logged, epochs, steps, strict=True)
        if at is not None and step <= (run.step or 0)
    ]
    counts_only_epochs = by_epoch.epochs.last.step == by_epoch.epochs.last.value
    if rises and not counts_only_epochs and all(abs(offset) <= 1 for offset in offsets):
        return _by_step(run, steps, series.layout)
    by_its_epoch = _by_count(run, series, epochs, by_epoch)
    if counts_only_epochs or len(set(epochs)) == len(epochs):
        return by_its_epoch._replace(is_certain=by_its_epoch.is_certain and counts_only_epochs)
    starts = by_epoch.steps_of([epoch - 1 for epoch in epochs])
    pairs = zip(starts, steps, by_its_epoch.steps, strict=True)
    return SeriesSteps([end and min((start or 0) + step, end) for start, step, end in pairs])


def _by_count(
    run: ObservedRun, series: CheckpointSeries, counts: Sequence[int], counter: _Counter
) -> SeriesSteps:
    """Places numbers that may be one more or one less than the log's, by choosing an offset.

    The evidence, from the strongest to the weakest, is:

    - a layout that only one trainer uses, whose way of counting is known;
    - scores in the names, or file times, that confirm exactly one offset;
    - an offset with which the series reaches both ends of the log;
    - an offset with which each name is of a new best, and the last of the best of all;
    - evaluations that each come one after a name, as 5 and 10 do after 4 and 9;
    - the trainer's usual offset, or else the first that is possible.
    """
    every, counts = counts, counts[: _count_before_leftovers(series, counts, counter)]
    series = series._replace(members=series.members[: len(counts)])
    layout, interval = series.layout, _interval(counts)
    offsets = {0: (0, -1), 1: (0, 1)}.get(counter.first, (0, 1, -1))

    def fits_both_ends(offset: int) -> bool:
        start = counts[0] + offset - counter.first
        is_even = offset == 0 or counts[-1] - counts[0] == interval * (len(counts) - 1)
        return is_even and start in (0, interval - 1) and counts[-1] + offset == counter.finished

    def is_possible(offset: int) -> bool:
        return counts[0] + offset >= min(counter.first, 1) and counts[-1] + offset <= counter.begun

    fitting = [offset for offset in offsets if len(counts) > 1 and fits_both_ends(offset)]
    placings = {offset: counter.steps_of([count + offset for count in every]) for offset in offsets}
    confirmed = [n for n in offsets if _is_confirmed(run, series, placings[n][: len(counts)])]
    usual = None if layout.first_epoch is None else min(counter.first, 1) - layout.first_epoch
    other_steps = None
    if layout.has_unique_names and counter.epochs:
        offset, is_certain = (usual or 0) if counter.first <= 1 else 0, True
    elif len(confirmed) == 1 and fitting in ([], confirmed):
        offset, is_certain = confirmed[0], True
    elif fitting:
        # 1, 2, 3 with no word to say what they count may as well be folds or a tally.
        is_bare = series.members[0].name.number is not None and interval == 1
        offset, is_certain = fitting[0], not is_bare and (not confirmed or fitting[0] in confirmed)
    else:
        likely = offsets if usual is None else (usual, *offsets)
        # 4, 9 and 14 count from 0 if the log evaluates at 5, 10 and 15.
        is_one_short = interval > 1 and not any((count + 1) % interval for count in counts)
        is_moved = is_one_short and [n for n in offsets if _are_evaluated(run, placings[n])] == [1]
        likely = (1, *likely) if is_moved else likely
        likely = (counter.first, *likely) if _ends_in_nines(counts, counter) else likely
        at_bests = [n for n in offsets if _are_new_bests(run, series, counts, placings[n])]
        if len(at_bests) == 1:
            likely, is_moved = (*at_bests, *likely), True
        # With one more file than epochs, the first has the weights from before training.
        has_initial = counts[0] == 0 == counter.first and counts[-1] == counter.finished + 1
        fallback = -1 if has_initial else int(counts[0] < counter.first == 1)
        offset = next(filter(is_possible, likely), fallback)
        # If they are several epochs apart, a metric would choose few of them in either case.
        others = [steps for other, steps in placings.items() if other != offset]
        is_certain = interval > 1 and len(others) == 1 and not (is_moved and usual != 1)
        other_steps = others[0] if is_certain else None
    moved = [count + offset for count in every]
    is_certain = is_certain and len(set(every)) == len(every) and _rises(counter.epochs)
    is_thinned = _is_thinned(run, moved, counter, layout)
    # Lightning keeps its best at any evaluation, and a name need not say which of its epoch's.
    if is_thinned and counter.epochs and series.members[0].checkpoint.path.endswith(".ckpt"):
        scores = run.selection_evaluation
        epochs = counter.finished - counter.first + 1
        is_certain &= not (scores and len(scores) > epochs + 2)
    steps = counter.steps_of(moved)
    if counter.epochs:
        steps = _with_late_evaluations(run, steps)
        other_steps = other_steps and _with_late_evaluations(run, other_steps)
    return SeriesSteps(steps, is_certain, is_thinned, other_steps)


def _with_late_evaluations(run: ObservedRun, ends: list[int | None]) -> list[int | None]:
    """Moves the end of each epoch to an evaluation that comes before any more training.

    W&B gives each call a step of its own, so an evaluation is one step after its epoch.
    """
    scores, loss = run.selection_evaluation, run.get(run.roles.loss)
    if not (scores and loss):
        return ends

    def moved(end: int | None) -> int | None:
        if end is None or scores.at(end) is not None or scores.at(end + 1) is None:
            return end
        return end + 1 if loss.at(end) is not None and loss.at(end + 1) is None else end

    return list(map(moved, ends))


def _ends_in_nines(counts: Sequence[int], counter: _Counter) -> bool:
    """Whether the numbers are those of every hundredth epoch, counted from 0."""
    return counter.first <= 1 and all(count % 100 == 99 for count in counts)


def _are_new_bests(
    run: ObservedRun, series: CheckpointSeries, counts: Sequence[int], steps: Sequence[int | None]
) -> bool:
    """Whether each step was a new best, and the last has stood for two evaluations or more.

    Regular saves may lie beside the bests by chance, so those do not count.
    """
    scores = run.selection_evaluation
    if scores is None or (direction := metrics.direction(scores.name)) is None:
        return False
    is_regular = len(counts) > 1 and math.gcd(*counts) > 1
    if is_regular or counts[-1] % _ROUND_INTERVAL == 0:
        return False
    newest = series.members[-1]
    if _is_dated(run, newest):
        saved_at = _evaluation_near(run, newest, _step_at_its_time(run, newest))
        if saved_at != steps[len(counts) - 1]:
            return False
    bests = new_bests(scores, direction)
    at = scores.steps[bests].tolist()
    return steps[-1] == at[-1] and bests[-1] < len(scores) - 2 and set(steps) <= set(at)


def _are_evaluated(run: ObservedRun, steps: Sequence[int | None]) -> bool:
    scores = run.get(run.selection_metric)
    if scores is None or len(steps) < _LEAST_TO_CONFIRM:
        return False
    return all(step is not None and scores.at(step) is not None for step in steps)


def _count_before_leftovers(
    series: CheckpointSeries, counts: Sequence[int], counter: _Counter
) -> int:
    """Returns how many members come before those that a resumed job has not reached again."""
    times = [member.checkpoint.modified or 0.0 for member in series.members]
    newest = max(range(len(times)), key=times.__getitem__)
    later = times[newest + 1 :]
    is_behind = (
        bool(later) and counts[newest + 1] >= counter.finished and counts[-1] > counter.begun
    )
    is_left = is_behind and max(later) < times[newest] - _LEFT_OVER_SECONDS
    return newest + 1 if is_left else len(counts)


def _is_confirmed(run: ObservedRun, series: CheckpointSeries, steps: Sequence[int | None]) -> bool:
    """Whether the scores in the names, or the file times, agree with these steps."""
    known = [step for step in steps if step is not None]
    if len(known) < max(len(steps), _LEAST_TO_CONFIRM):
        return False
    return _scores_agree(run, series, known) or _times_agree(run, series, known)


def _scores_agree(run: ObservedRun, series: CheckpointSeries, steps: Sequence[int]) -> bool:
    """Whether the names hold the values that a metric had at those steps."""
    named = [member.name.scores[0][1] for member in series.members if member.name.scores]
    if len(named) < len(steps) or len(set(named)) < _LEAST_TO_CONFIRM:
        return False
    return run.metric_with(steps, named) is not None


def _times_agree(run: ObservedRun, series: CheckpointSeries, steps: Sequence[int]) -> bool:
    """Whether each was saved at about the time that its step was logged."""
    clock = times_of_day(run)
    if clock is None:
        return False
    logged = np.interp(np.array(steps), clock.steps, clock.values)
    saved = np.array([member.checkpoint.modified or 0.0 for member in series.members])
    return bool((np.abs(saved - logged) < _CLOSE_TO_ITS_RECORD * np.diff(logged).min()).all())


def _is_thinned(
    run: ObservedRun, counts: Sequence[int], counter: _Counter, layout: CheckpointLayout
) -> bool:
    """Whether some checkpoints may have been deleted by a choice that we cannot see."""
    if layout.rotation is Rotation.BY_AGE:
        return False
    # Those that an earlier job left beyond the log's end say nothing of this one.
    counts = [count for count in counts if count <= counter.begun] or counts
    interval, gaps = _interval(counts), [b - a for a, b in pairwise(counts)]
    if gaps and gaps[-1] < interval and counts[-1] >= counter.finished:
        gaps.pop()  # A job writes one more checkpoint as it ends.
    is_even = all(gap == interval for gap in gaps)
    has_ends = counts[0] - interval <= counter.first - (counter.epochs is not None or interval == 1)
    has_ends = has_ends and counter.finished - counts[-1] < interval
    evaluations = run.get(run.selection_metric)
    is_few_of_many = evaluations is not None and len(counts) < len(evaluations) - 1
    may_be_chance = is_few_of_many and len(counts) <= _EVEN_BY_CHANCE[layout.rotation]
    return may_be_chance or not (is_even and has_ends)


def _interval(counts: Sequence[int]) -> int:
    return max(counts[1] - counts[0], 1) if len(counts) > 1 else 1


def _rises(epochs: Series | None) -> bool:
    return epochs is None or bool((epochs.values[1:] >= epochs.values[:-1]).all())


def _step_counter(run: ObservedRun) -> _Counter | None:
    if run.step is None or not run.series:
        return None
    curve = run.training_curve
    first = curve.first.step if curve else min(one.first.step for one in run.series.values())
    return _Counter(None, first, run.step, run.step + run.stride)


def _epoch_counter(run: ObservedRun) -> _Counter | None:
    epochs = run.get("epoch")
    if epochs is None or not np.isfinite(epochs.values[[0, -1]]).all():
        return None
    last = epochs.last.value
    if (epochs.values[:8] % 1).any() or last % 1:
        # Fractions count the epochs that are done, so the first ends at 1.
        return _Counter(epochs, int(epochs.first.value) + 1, int(last), int(np.ceil(last)))
    # An evaluation before training may have an epoch of its own.
    curve = run.training_curve
    first = run.epoch_at(curve.first.step) if curve else None
    first = epochs.first.value if first is None or not np.isfinite(first) else first
    return _Counter(epochs, int(first), int(last) - _is_in_mid_epoch(epochs), int(last))


def _is_in_mid_epoch(epochs: Series) -> bool:
    """Whether the last epoch has so far had fewer records than the one before it."""
    last = epochs.last.value
    before, previous = epochs.values.searchsorted([last - 2, last - 1], "right").tolist()
    usual = previous - before
    # Records fall at other places in each epoch, so a long one may have one fewer.
    return bool(len(epochs) - previous < (usual - 1 if usual > 2 else usual))


def _step_at_its_time(run: ObservedRun, member: Member) -> int | None:
    """Returns the last step that was logged before a file was written, if the log has times."""
    clock, modified = times_of_day(run), member.checkpoint.modified
    if clock is None or not modified:
        return None
    before = clock.steps[clock.values <= modified + _LOGGING_LAG_SECONDS]
    return int(before[-1]) if len(before) else None


def _step_of_plain(
    run: ObservedRun, member: Member, layout: CheckpointLayout, reached: float
) -> int | None:
    """Places `model.pt`, which is saved at each epoch, or at each new best, or at the end."""
    modified = member.checkpoint.modified or 0.0
    is_of_the_end = modified >= reached - _SAVED_BEFORE_LOGGING_SECONDS
    if is_of_the_end and _is_cut_back(run, layout):
        return _best_step(run, member)
    if run.last_saved_its_best and modified < reached - SAME_MOMENT_SECONDS:
        return _best_step(run, member)
    if times_of_day(run):
        return _step_at_its_time(run, member)
    if is_of_the_end:
        return run.step
    # A log of epochs has gone on without it. One of batches may only be ahead of the next save.
    if run.logs_by_epoch or _is_always_scored(run):
        return _best_step(run, member)
    if any(source.traits.is_past for source in run.sources):  # The log's time is a later run's.
        return _best_step(run, member) if _is_cut_back(run, layout) else run.step
    return None


def _is_cut_back(run: ObservedRun, layout: CheckpointLayout) -> bool:
    """Whether a booster's model has lost the trees after its best round."""
    has_named_best = any(name.startswith("best_") for name in run.summary)
    if layout.cut_back is CutBack.NEVER or not run.is_evaluation(run.selection_metric or ""):
        return False
    return layout.cut_back is CutBack.ALWAYS or has_named_best


def _is_always_scored(run: ObservedRun) -> bool:
    """Whether each training record has an evaluation, as in a log of epochs by another name."""
    scores, loss = run.selection_evaluation, run.get(run.roles.loss)
    return bool(scores and loss and len(scores) >= len(loss))


def _step_by_label(run: ObservedRun, member: Member) -> int | None:
    """Places `best.pt` or `last.pt` by its file time, or by the log if that time says nothing."""
    label, clock, by_time = member.name.label, times_of_day(run), _step_at_its_time(run, member)
    if (by_score := _step_of_its_score(run, member)) is not None:
        return by_score
    if clock and by_time is None:
        return None
    if label != "best":
        return run.step if by_time is None else by_time
    is_by_metric = _chosen_by(run, member) and not _is_dated(run, member)
    return _best_step(run, member) if is_by_metric else _evaluation_near(run, member, by_time)


def _step_of_its_score(run: ObservedRun, member: Member) -> int | None:
    """Places `best_0.9312.pt` where an evaluation set that record, as a fraction or in percent."""
    found = _SCORE_IN_NAME.findall(os.path.basename(member.checkpoint.path))
    named = [number for word, number in found if _may_name_a_score(word.lower())]
    if member.name.label != "best" or len(named) != 1:
        return None
    value, margin = float(named[0]), 0.51 * 10.0 ** -len(named[0].partition(".")[2])
    others = (run.series[name] for name in run.metric_names if run.is_score(name))
    for curve in filter(None, (_chosen_by(run, member), *others)):
        is_lower = (run.given_direction(curve.name) or metrics.direction(curve.name)) != "max"
        so_far = (np.fmin if is_lower else np.fmax).accumulate(curve.values)
        for scale in (1.0, 100.0, 0.01):
            if len(fitting := so_far[np.abs(so_far * scale - value) <= margin]):
                # A later record with the same rounded value has overwritten the file.
                return int(curve.steps[np.argmax(curve.values == fitting[-1])])
    return None


def _may_name_a_score(word: str) -> bool:
    return word == "best" or word in words.MODEL or metrics.direction(word) is not None


def _evaluation_near(run: ObservedRun, member: Member, step: int | None) -> int | None:
    """Returns the step of the evaluation that was logged just as a file was written, if any was.

    A fast job has logged further steps by then.
    """
    clock, scores = times_of_day(run), _chosen_by(run, member)
    if not (clock and scores):
        return step
    logged = np.interp(scores.steps, clock.steps, clock.values)
    gaps = np.abs(logged - (member.checkpoint.modified or 0.0))
    return int(scores.steps[gaps.argmin()]) if gaps.min() <= _LOGGING_LAG_SECONDS else step


def _is_dated(run: ObservedRun, member: Member) -> bool:
    """Whether its time tells its step. Any file from after the last record seems to be of that."""
    clock, by_time = times_of_day(run), _step_at_its_time(run, member)
    return bool(
        clock and by_time is not None and by_time < clock.last.step and not run.roles.fitness
    )


def may_be_another_best(run: ObservedRun, member: Member) -> bool:
    """Whether nothing says what a `best.pt` was chosen by, and the evaluations disagree."""
    if member.name.label != "best" or member.name.numbers or _is_dated(run, member):
        return False
    if run.roles.fitness or run.is_criterion_sure or run.curve_named_in(member.name.template):
        return False
    if _step_of_its_score(run, member) is not None:
        return False
    if run.selection_metric == run.roles.reward is not None:
        return True  # Each script has a mean of its own, over some of its latest episodes.
    step = _best_step(run, member)
    curves = (run.series[name] for name in run.metric_names if run.is_score(name))
    for curve in curves:
        best = _best_point(run, curve)
        is_rival = len(curve) > 1 and metrics.direction(curve.name)
        # Of several steps that tie, most scripts keep the first.
        is_first = curve.is_constant or (best and best.step == step)
        if is_rival and best and step is not None and not is_first:
            return True
    return False


def _chosen_by(run: ObservedRun, member: Member) -> Series | None:
    return run.curve_named_in(member.name.template) or run.get(run.selection_metric)


def _best_step(run: ObservedRun, member: Member) -> int | None:
    curve = _chosen_by(run, member)
    best = _best_point(run, curve) if curve else None
    return best.step if best else None


def _best_point(run: ObservedRun, curve: Series) -> Point | None:
    direction = run.given_direction(curve.name) or metrics.direction(curve.name)
    return curve.extremes.best(direction or "min")
