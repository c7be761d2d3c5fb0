"""Puts one run together from the logs that were matched to it. It does no I/O.

The logs are put on one axis of steps, cut where a later launch supersedes them, and merged. Every
other field of the run is then taken from the log that knows it best.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from trainwatch._formats import registry
from trainwatch._model.corrections import Corrections
from trainwatch._model.curves import Numbering
from trainwatch._model.inference import Inference, Topic
from trainwatch._model.log import Log
from trainwatch._model.metrics import (
    TOTAL_EPOCH_NAMES,
    TOTAL_STEP_NAMES,
    Kind,
    is_score,
    kind,
    words_of,
)
from trainwatch._model.output import Output
from trainwatch._model.problem import Problem, ProblemKind
from trainwatch._model.run import ObservedRun, RecordedBest, SourceNote
from trainwatch._model.series import NO_STEP
from trainwatch._runs import doubts, reasons, samples
from trainwatch._runs.common_axis import with_epoch_means_placed, with_loggers_aligned
from trainwatch._runs.completion import count_among, total_in_settings
from trainwatch._runs.criterion import with_own_criterion
from trainwatch._runs.endings import crash_of
from trainwatch._runs.epoch_counts import on_the_losses_steps
from trainwatch._runs.launches import (
    TOGETHER_SECONDS,
    LogSlice,
    cut_superseded_logs,
    launches_of,
    leading_parts,
    newest_first,
)
from trainwatch._runs.matching.echoes import is_echo_of_any
from trainwatch._runs.matching.facts import MatchedRun
from trainwatch._runs.merging import Merger
from trainwatch._runs.placeholders import without_placeholders
from trainwatch._runs.printed_epochs import with_consoles_aligned
from trainwatch._runs.printed_steps import Placers, on_one_axis
from trainwatch._runs.settings import RunsFiles
from trainwatch._text.formatting import listing


class RunBuilder:
    """Builds one run again and again, reusing the work on points that it has already merged."""

    def __init__(self) -> None:
        self._merger = Merger()
        self._placers = Placers()

    def build(
        self,
        matched: MatchedRun,
        path: str,
        files: RunsFiles,
        corrections: Corrections,
    ) -> tuple[ObservedRun, list[LogSlice]]:
        """Returns the run as its logs have it, and how much each of them counts."""
        logs = _without_details(matched.logs)
        jobs = [log.job for log in sorted(logs, key=lambda log: log.written) if log.job]
        settings = {**jobs[-1].settings, **files.settings} if jobs else files.settings
        interval = registry.PLAN_OF(settings).log_interval
        placed = with_consoles_aligned(self._placers.with_steps(logs, interval))
        placed = on_one_axis(with_epoch_means_placed(placed))
        placed = on_the_losses_steps(with_loggers_aligned(placed))
        parts = cut_superseded_logs(placed)
        # A log whose points are not used is judged by the curves that it had.
        offered = [new if new.series else old for old, new in zip(logs, placed, strict=True)]
        current = [part for part in parts if part.current]
        leading = leading_parts(current)
        series, guesses = without_placeholders(self._merger.series(parts))
        config = _config(parts, settings)
        derived = (derive(series, config) for derive in registry.DERIVED_METRICS)
        series |= {one.name: one for one in derived if one and one.name not in series}
        steps = [p.log.step for p in leading if p.log.step is not None]
        step = max(steps, default=max((s.last.step for s in series.values()), default=None))
        key, *aliases = sorted(log.key for log in logs)
        # Until the runs are named together, a run's name is what its writer calls it.
        name = jobs[-1].name if logs[0].provenance.owner_pid else logs[0].run_id or matched.fold
        run = ObservedRun(
            key,
            name,
            Path(path),
            series,
            step=step,
            aliases=tuple(aliases),
            sources=tuple(_note(part.log) for part in parts),
            corrections=corrections,
        )
        stepless = [part for part in current if part.log.step is None]
        printers = {log.key for log in logs if log.series or log.provenance.attached}
        totals = (part.log.progress.max_steps for part in newest_first(leading) + stepless)
        total = next(filter(None, totals), None)
        if total and (step or 0) > total + 1:
            total = None  # It counts something other than these steps.
        tails = (part.log.printout.tail for part in newest_first(parts))
        crash = crash_of(current)
        inferences = (
            *matched.reasons,
            *reasons.of_logs(parts),
            *guesses,
            *reasons.of_roles(run),
            *doubts.of_the_last_score(run, parts),
        )
        run = dataclasses.replace(
            run,
            max_steps=total or _total_in_epochs(run, config) or total_in_settings(run, config),
            epoch=_epoch(run, leading),
            max_epochs=_planned_epochs(
                leading + [p for p in stepless if p.log.key in printers], config
            ),
            clock=self._merger.clock(parts),
            summary=_summary(parts),
            config=config,
            plan=registry.PLAN_OF(config),
            resumes=_resumes(run, parts),
            launches=launches_of(placed, run.stride),
            unmerged_log=_unmerged_log(run, offered),
            has_estimated_steps=any(map(_has_estimated_steps, leading)),
            recorded_best=_recorded_best(parts),
            samples=samples.of_logs(parts),
            tracking=next(filter(None, (part.log.tracking for part in newest_first(parts))), None),
            trial=next(filter(None, (part.log.trial for part in parts)), None),
            title=_title(logs, path),
            crash=crash,
            tail=next(filter(None, tails), ()),
            outputs=_outputs(logs, path),
            problems=(
                *reasons.problems_of(run, parts, inferences, crash),
                *_unmerged(run, offered, parts),
            ),
            inferences=inferences,
        )
        return with_own_criterion(run, [part.log for part in current], files.bests), parts


def _has_estimated_steps(part: LogSlice) -> bool:
    """A trainer's checkpoints are compared with its log, so an estimate there is checked."""
    return part.log.curves.numbering is Numbering.ESTIMATED and not part.log.traits.counts_training


def _without_details(logs: Sequence[Log]) -> Sequence[Log]:
    """Drops the curves of each side log, if the run has a main log that sums them up."""
    main = next((log for log in logs if log.series and not log.traits.is_side_log), None)
    if main is None:
        return logs
    reason = Inference(Topic.STEP, "Its points are not used", f"{main.file_name} sums them up")
    is_scored = any(is_score(n) for log in logs if not log.traits.is_side_log for n in log.series)
    return [
        Log(
            traits=log.traits,
            provenance=log.provenance,
            inferences=(reason._replace(path=log.provenance.path),),
        )
        if log.traits.is_side_log and log.series and (is_scored or not log.evaluation_only)
        else log
        for log in logs
    ]


def _unmerged(run: ObservedRun, logs: Sequence[Log], parts: list[LogSlice]) -> Iterator[Problem]:
    """Reports the results that only one log has, if its steps cannot be matched with the run's."""
    current = {part.log.key for part in parts if part.current and part.cut != NO_STEP}
    for log in logs:
        results = (name for name in log.series if kind(name) <= Kind.TASK and log.key in current)
        missing = (name for name in results if len(log.series[name]) > 1 and not run.find(name))
        missing = (name for name in missing if words_of(name) not in map(words_of, run.series))
        if lost := [n for n in missing if not is_echo_of_any(log.series[n], run.series.values())]:
            cause = f"its steps do not match the run's, so its {listing(lost)} cannot be shown"
            hint = "give this file as PATH to see it alone"
            yield Problem(log.provenance.path, cause, ProblemKind.REPLACED, hint=hint)


def _unmerged_log(run: ObservedRun, logs: Sequence[Log]) -> str | None:
    """Returns the path of a log whose scores could not be put on the run's steps, if any."""
    for log in logs:
        left_out = (name for name in log.series if name not in run.series)
        if any(is_score(n) and len(log.series[n]) > 1 and not run.find(n) for n in left_out):
            return log.provenance.path
    return None


def _title(logs: Sequence[Log], path: str) -> str:
    """Returns the tracker's name for the run, or nothing if its output folder names it better."""
    tracked = max((log for log in logs if log.tracking), key=lambda n: n.written, default=None)
    if tracked is None or tracked.tracking is None:
        return ""
    is_at_home = any(
        path in (log.provenance.folder, log.provenance.path) for log in logs if log.tracking
    )
    has_own = any(not (log.tracking or log.traits.is_console) for log in logs)
    if not (is_at_home or tracked.trial) and (has_own or tracked.traits.framework):
        return ""
    names = (log.tracking.name for log in (tracked, *logs) if log.tracking)
    return next(filter(None, names), tracked.tracking.id)


def _outputs(logs: Sequence[Log], folder: str) -> tuple[Output, ...]:
    """Returns what the job printed. The latest comes first, and of that the part with a crash."""
    printed = [log for log in logs if log.printout.pages]
    latest = max((log.written for log in printed), default=0.0)

    def rank(log: Log) -> tuple[float, bool, bool]:
        age = latest - log.written
        return 0.0 if age < TOGETHER_SECONDS else age, not log.ending.crash, not log.series

    found: dict[str, Output] = {}
    for log in sorted(printed, key=rank):
        label = log.provenance.path.removeprefix(folder + os.sep)
        if log.printout.pages:
            found.setdefault(label, Output(label, log.printout.pages))
    return tuple(found.values())


def _note(log: Log) -> SourceNote:
    return SourceNote(log.provenance.path, log.provenance.format, log.provenance.label, log.traits)


def _config(parts: list[LogSlice], settings: Mapping[str, object]) -> dict[str, object]:
    """Merges the settings. Printed or rough ones are the weakest, and next a checkpoint's few."""
    printed: dict[str, object] = {}
    for part in sorted(parts, key=lambda part: (part.current, part.log.written)):
        if _has_weak_settings(part.log) and (part.current or not printed):
            printed |= part.log.config
    parts = [part for part in parts if not _has_weak_settings(part.log)]
    config: dict[str, object] = {}
    for part in parts:
        if part.log.traits.only_at_checkpoints:
            config |= part.log.config
    config |= settings
    for part in sorted(parts, key=lambda part: (part.current, part.log.written)):
        if not part.log.traits.only_at_checkpoints and (part.current or not config):
            config |= part.log.config
    return printed | config


def _has_weak_settings(log: Log) -> bool:
    return log.traits.is_console or log.traits.has_rough_settings


def _summary(parts: list[LogSlice]) -> dict[str, float]:
    """Returns the final values, including those of logs that hold only totals."""
    summary: dict[str, float] = {}
    for part in reversed(parts):
        if part.current:
            if part.cut == NO_STEP:
                summary |= {name: series.last.value for name, series in part.log.series.items()}
            summary |= part.log.summary
    return summary


def _epoch(run: ObservedRun, leading: list[LogSlice]) -> float | None:
    for part in leading:
        if part.log.progress.epoch is not None and part.log.step == run.step:
            return part.log.progress.epoch
    epochs = run.get("epoch")
    return epochs.last.value if epochs else None


def _planned_epochs(parts: list[LogSlice], config: Mapping[str, object]) -> int | None:
    printed = (part.log.progress.max_epochs for part in newest_first(parts))
    planned = count_among(config, TOTAL_EPOCH_NAMES)
    has_steps = count_among(config, TOTAL_STEP_NAMES)
    if not (has_steps or any(part.log.traits.counts_training for part in parts)):
        planned = planned or int(registry.PLAN_OF(config).epochs or 0) or None
    # CycleGAN and its relatives train some epochs more, while the learning rate falls.
    more = count_among(config, ("n_epochs_decay",)) or 0
    return next(filter(None, printed), None) or (planned and planned + more)


def _total_in_epochs(run: ObservedRun, config: dict[str, object]) -> int | None:
    """Returns the last step of a run whose steps are epochs, if its settings say how many."""
    epochs, planned = run.get("epoch"), config.get("epochs")
    if epochs and epochs.last.step == epochs.last.value and type(planned) is int:
        total = planned - 1 if epochs.first.step == 0 else planned
        return total if epochs.last.step <= total < 2**53 and total > 0 else None
    return None


def _resumes(run: ObservedRun, parts: list[LogSlice]) -> tuple[int, ...]:
    """Returns the step of the first loss after each resume."""
    loss = run.get(run.roles.loss)
    if loss is None:
        return ()
    steps = {step for part in parts for step in part.log.curves.resumes if step < part.cut}
    steps |= {part.cut for part in parts if not part.current}
    # Logs differ by a few steps in where they see a resume. Its first loss is the same in all.
    first_points = {loss.count_before(step) for step in steps} - {0, len(loss)}
    return tuple(loss.point(index).step for index in sorted(first_points))


def _recorded_best(parts: list[LogSlice]) -> RecordedBest | None:
    """Returns what the trainer called best, unless a later launch has superseded that step."""
    for part in parts:
        best = part.log.recorded_best
        if best and part.cut > (best.as_of if best.step is None else best.step):
            return best._replace(as_of=min(best.as_of, part.cut - 1))
    return None
