"""Gives the files of one job the same steps and names, where its loggers chose their own.

A job may write a table with a row for each epoch, and events with a loss for each batch. The
evaluations that both have show which step ends each epoch. The table is then moved to the finer
steps, and a curve that both have takes the name that it has in the more exact log.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import product

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.curves import Numbering
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import Log
from trainwatch._model.series import NO_STEP, Ints, Series
from trainwatch._runs.epoch_counts import on_the_losses_steps
from trainwatch._runs.matching import values
from trainwatch._runs.matching.epoch_means import epoch_means
from trainwatch._runs.matching.overlaps import Overlap, overlap_of

# The logs of one format, with the newest first.
_Logger = list[Log]
_LOGS_TRIED, _CURVES_TRIED = 4, 16
# One logger may be this far ahead of another that is only waiting for a flush.
_EVALUATIONS_AHEAD = 2


def with_loggers_aligned(logs: Sequence[Log]) -> list[Log]:
    """Returns the logs, with those that count or name their results otherwise brought into line."""
    by_format = defaultdict[str, _Logger](list)
    # A console's steps are used only where no file has any.
    has_steps = any(log.series and not (log.traits.is_console or log.positional) for log in logs)
    for log in sorted(logs, key=lambda log: (-log.traits.precedence, -log.written)):
        if log.series and not (log.traits.is_console and has_steps):
            by_format[log.provenance.format].append(log)
    if len(by_format) < 2 or any(log.traits.counts_training for log in logs):
        return list(logs)
    loggers = [on_the_losses_steps(own) for own in by_format.values()]
    finest = loggers[0]
    for logger in loggers[1:]:
        if (found := _overlap(logger, finest)) and _is_finer(logger, finest, found):
            finest = logger
    aligned = [logger if logger is finest else _on_steps_of(finest, logger) for logger in loggers]
    named = [aligned[0], *(_with_names_of(aligned[0], logger) for logger in aligned[1:])]
    changed = {log.key: log for logger in named for log in logger}
    return [changed.get(log.key, log) for log in logs]


def with_epoch_means_placed(logs: Sequence[Log]) -> list[Log]:
    """Returns the logs, with each that only sums up another's epochs moved to that one's steps.

    That other must be a file, since a console's steps are used only where no file has any.
    """
    trainings = [log for log in logs if log.loss and not log.traits.counts_training]
    files = [log for log in trainings if not log.traits.is_console]
    finest = max(files, key=lambda log: len(log.loss or ()), default=None)
    if finest is None or not 1 < len(trainings) <= 2 * _LOGS_TRIED:
        return list(logs)
    found = {
        log: means
        for log in trainings
        if (means := epoch_means(log, finest)) and not overlap_of(log, finest)
        if not values.compare(log, finest).is_same
    }
    for epochs, means in list(found.items()):
        # Its validation may have a file of its own.
        ahead = epochs.curves.last_step + 1
        alike = (log for log in logs if log.evaluation_only and not log.positional)
        found |= {log: means for log in alike if _last_point_of(log) <= ahead}
    placed = {
        log: at_ends_of_epochs(log, finest, means.steps, means.ends, means.evidence)
        for log, means in found.items()
    }
    if placed:
        exact = finest.curves._replace(numbering=Numbering.EXACT)
        curves = exact if finest.positional else finest.curves
        traits = finest.traits._replace(is_part=True)
        placed[finest] = dataclasses.replace(finest, curves=curves, traits=traits)
    return [placed.get(log, log) for log in logs]


def _last_point_of(log: Log) -> int:
    return max(one.last.step for one in log.series.values())


def at_ends_of_epochs(log: Log, batches: Log, old: Ints, new: Ints, evidence: str) -> Log:
    """Moves a log of epochs from its `old` steps to the `new` ones at which those epochs end."""
    assert batches.loss
    if not np.array_equal(old, new):
        if len(old) == 1:  # A second point gives the length of an epoch.
            old, new = np.append(old - 1, old), np.append(batches.loss.first.step - 1, new)
        lacks_epochs = log.loss and "epoch" not in log.series
        log = moved(_with_epochs(log) if lacks_epochs else log, Overlap("", old, new))
    # The log of batches tells of the launches, and of the epochs if it has them.
    series = dict(log.series)
    if "epoch" in series and (counted := batches.series.get("epoch")):
        own = series.pop("epoch")
        if ahead := len(own) - own.count_before(counted.last.step + 1):
            shift = (counted.nearest(own.first.step).value // 1) - own.first.value
            series["epoch"] = Series("epoch", own.steps[-ahead:], own.values[-ahead:] + shift)
    shared = [n for n in series if n in batches.series and n != "epoch" and not metrics.is_score(n)]
    conclusion = f"Its points are moved to the steps of {batches.file_name}"
    reason = Inference(Topic.STEP, conclusion, evidence, path=log.provenance.path)
    log = dataclasses.replace(
        log,
        curves=log.curves._replace(series=series, resumes=(), earlier_launches=()),
        launch=log.launch._replace(has_trained=False),
        traits=log.traits._replace(is_part=True),
        inferences=(*log.inferences, reason),
    )
    return _renamed(log, {name: f"epoch_{name}" for name in shared})


def _overlap(ours: _Logger, theirs: _Logger) -> Overlap | None:
    """Returns the overlaps of all their launches together. A later launch has the last word."""
    pairs = product(ours[:_LOGS_TRIED], theirs[:_LOGS_TRIED])
    found = None
    for one in filter(None, (overlap_of(*pair) for pair in pairs)):
        if found is None:
            found = one
            continue
        is_before = (one.our_steps < found.our_steps[0]) & (one.their_steps < found.their_steps[0])
        found = found._replace(
            our_steps=np.append(one.our_steps[is_before], found.our_steps),
            their_steps=np.append(one.their_steps[is_before], found.their_steps),
        )
    return found


def _is_finer(ours: _Logger, theirs: _Logger, found: Overlap) -> bool:
    if ours[0].positional != theirs[0].positional:
        return theirs[0].positional
    return bool(np.ptp(found.our_steps) > np.ptp(found.their_steps))


def _on_steps_of(finest: _Logger, logger: _Logger) -> _Logger:
    found = _overlap(logger, finest)
    if found is None or finest[0].positional:
        return logger
    is_same = np.array_equal(found.our_steps, found.their_steps)
    if (is_same and not logger[0].positional) or _is_finer(logger, finest, found):
        return logger
    interval = np.diff(found.their_steps)[0] / np.diff(found.our_steps)[0]
    # A list may have begun at a resume, and its positions are then no epochs.
    is_from_the_start = found.their_steps[0] <= (found.our_steps[0] + 1) * interval
    has_epochs = any("epoch" in log.series for log in (*finest, *logger))
    if interval > 1 and is_from_the_start and not has_epochs:
        logger = list(map(_with_epochs, logger))
    placed = [_explained(moved(log, found), found, finest) for log in logger]
    # Another curve may be denser than the one that both have, and would then lose points.
    if not all((np.diff(one.steps) > 0).all() for log in placed for one in log.series.values()):
        return logger
    return [_apart_from(finest, log) for log in placed]


def _with_epochs(log: Log) -> Log:
    """Keeps a count of 1, 2, 3 as the epochs, since checkpoints may be numbered by it."""
    longest = max(log.series.values(), key=len)
    if longest.last.step - longest.first.step != len(longest) - 1:
        return log
    epochs = Series("epoch", longest.steps, longest.steps.astype(np.float64), longest.lineage)
    return dataclasses.replace(
        log, curves=log.curves._replace(series={**log.series, "epoch": epochs})
    )


def _explained(log: Log, found: Overlap, finest: _Logger) -> Log:
    conclusion = f"Its points are moved to the steps of {finest[0].file_name}"
    reason = Inference(Topic.STEP, conclusion, found.evidence, path=log.provenance.path)
    reached, interval = max(one.curves.last_step for one in finest), np.diff(found.their_steps)[-1]
    if log.curves.last_step > reached + _EVALUATIONS_AHEAD * interval:
        reason = reason._replace(
            evidence=f"{found.evidence}; but its later steps are extrapolated",
            certainty=Certainty.GUESSED,
            hint="log the step with each row",
        )
    return dataclasses.replace(log, inferences=(*log.inferences, reason))


def moved(log: Log, found: Overlap) -> Log:
    """Moves a log to other steps. Beyond the overlap, its steps are as far apart as at its ends."""
    old, new = found.our_steps, found.their_steps
    slopes = np.diff(new) / np.diff(old)

    def steps_of(steps: Ints) -> Ints:
        beyond = np.minimum(steps - old[0], 0) * slopes[0]
        beyond += np.maximum(steps - old[-1], 0) * slopes[-1]
        result: Ints = np.maximum(np.interp(steps, old, new) + beyond, 0).round().astype(np.int64)
        result.flags.writeable = False
        return result

    def step_of(step: int) -> int:
        return step if step == NO_STEP else int(steps_of(np.array([step]))[0])

    def series_of(one: Series) -> Series:
        is_even = bool((slopes == slopes[0]).all())
        lineage = (one.lineage, float(slopes[0]), step_of(int(old[0]))) if is_even else object()
        return Series(one.name, steps_of(one.steps), one.values, lineage)

    # A launch begins just after the step that the one before it had completed.
    def start_of(step: int) -> int:
        return step_of(step - 1) + 1

    curves, progress = log.curves, log.progress
    spans = (
        span._replace(
            first_step=_unless_none(start_of, span.first_step),
            last_step=_unless_none(step_of, span.last_step),
            kept_step=_unless_none(step_of, span.kept_step),
        )
        for span in curves.earlier_launches
    )
    curves = curves._replace(
        series={name: series_of(one) for name, one in curves.series.items()},
        clock=curves.clock and series_of(curves.clock),
        last_step=step_of(curves.last_step),
        launch_step=_unless_none(start_of, curves.launch_step),
        resumes=tuple(map(start_of, curves.resumes)),
        numbering=Numbering.EXACT,
        earlier_launches=tuple(spans),
    )
    progress = progress._replace(
        step=_unless_none(step_of, progress.step),
        max_steps=_unless_none(step_of, progress.max_steps),
    )
    return dataclasses.replace(log, curves=curves, progress=progress)


def _unless_none(step_of: Callable[[int], int], step: int | None) -> int | None:
    return None if step is None else step_of(step)


def _apart_from(finest: _Logger, log: Log) -> Log:
    """Renames each epoch's mean that would otherwise replace the values of the batches."""
    clashing = {
        name: f"epoch_{name}"
        for name, series in log.series.items()
        if name != "epoch" and not metrics.is_evaluation(name)
        if any(_is_far_denser(other.series.get(name), series) for other in finest)
    }
    return _renamed(log, clashing)


def _is_far_denser(series: Series | None, other: Series) -> bool:
    if series is None or min(len(series), len(other)) < 2:
        return False
    return 2 * int(np.diff(series.steps[:2])[0]) <= int(np.diff(other.steps[:2])[0])


def _with_names_of(most_exact: _Logger, logger: _Logger) -> _Logger:
    """Renames the curves that another logger has too, so that each is shown once."""
    if most_exact[0].positional or logger[0].positional:
        return logger
    names: dict[str, str] = {}
    for log, other in product(logger[:_LOGS_TRIED], most_exact[:_LOGS_TRIED]):
        for ours, theirs in product(_own_results(log, other), _own_results(other, log)):
            is_alike = metrics.kind(ours.name) is metrics.kind(theirs.name)
            is_free = theirs.name not in names.values() and not ours.is_constant
            if is_alike and is_free and values.compare_series(ours, theirs).is_exact:
                names.setdefault(ours.name, theirs.name)
    return [_renamed(log, names) for log in logger]


def _own_results(log: Log, other: Log) -> list[Series]:
    names = (n for n in log.series if n not in other.series and metrics.is_training_metric(n))
    return [log.series[name] for name in sorted(names, key=metrics.kind)[:_CURVES_TRIED]]


def _renamed(log: Log, names: Mapping[str, str]) -> Log:
    return dataclasses.replace(log, curves=log.curves.renamed(names)) if names else log
