"""The rule for steps that take much longer than they did, with the evidence that is logged."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from trainwatch._alerts import rolling
from trainwatch._alerts.detectors import (
    Detection,
    Detector,
    Episode,
    History,
    PeriodicDetector,
    Scan,
    Window,
)
from trainwatch._alerts.rule import (
    Finding,
    Rule,
    RuleContext,
    Symptom,
)
from trainwatch._analysis.slowness import Factor, evidence_of, keeps_pace_per_sample
from trainwatch._model import metrics
from trainwatch._model.pace import first_slow_record
from trainwatch._model.run import Run
from trainwatch._model.series import Flags, Floats, Series
from trainwatch._text.formatting import number

_SLOW_FACTOR = 2
_RECOVERED_FACTOR = 1.5
_MIN_SLOW_SECONDS = 60.0


class _SlowdownDetector(Detector):
    """Finds steps that suddenly take twice as long, in a series of clock times.

    The slowdown must last a minute, so the fewest of 8, 40 or 72 records that span one are
    compared with those before them. The fastest part of the span is what counts, since an
    evaluation or a checkpoint slows only one.
    """

    lookback = 400
    _SHORT = 8
    # The records in each longer span, and how many before it give the usual pace.
    _LONGER = ((40, 32), (72, 64))

    def examine(self, window: Window) -> Scan | None:
        if not self.is_open and not _may_have_slowed(window):
            return None
        times, steps, short = window.values, window.steps.astype(np.float64), self._SHORT

        def seconds_over(records: int) -> Floats:
            return times - rolling.before(times, records)

        def seconds_per_step(records: int) -> Floats:
            return seconds_over(records) / (steps - rolling.before(steps, records))

        now = seconds_per_step(short)
        spans = np.full(len(times), short)
        has_lasted = seconds_over(short) >= _MIN_SLOW_SECONDS
        fastest = rolling.lowest(seconds_per_step(1), short)
        usual = rolling.before(seconds_per_step(2 * short), short)
        for span, earlier in self._LONGER:
            spans = np.where(has_lasted, spans, span)
            # Times that are logged this often may be too coarse to measure one record by.
            fastest = np.where(has_lasted, fastest, rolling.lowest(now, span - short))
            usual = np.where(has_lasted, usual, rolling.before(seconds_per_step(earlier), span))
            has_lasted = has_lasted | (seconds_over(span) >= _MIN_SLOW_SECONDS)
        begins = has_lasted & (fastest > _SLOW_FACTOR * usual) & (usual > 0)

        def episode_at(index: int) -> Episode:
            part = slice(max(index - 2 * int(spans[index]), 0), index + 1)
            first = first_slow_record(window.steps[part], times[part], usual[index], now[index])
            facts = {"usual": usual[index], "now": now[index]}
            return Episode(window.offset + part.start + first, window.offset + index, facts=facts)

        def is_over(episode: Episode, part: slice) -> Flags:
            return (now[part] < _RECOVERED_FACTOR * episode.facts["usual"]) & ~begins[part]

        return Scan(begins, episode_at, is_over)


def _may_have_slowed(window: Window) -> bool:
    """No stretch is slower than its slowest record, or faster than its fastest."""
    times, steps = window.values, window.steps
    paces = (times[1:] - times[:-1]) / (steps[1:] - steps[:-1])
    return bool(len(paces)) and not paces.max() < _SLOW_FACTOR * paces.min()


def _steps_lengthen(clock: History) -> Detection | None:
    """Compares the last quarter of the run with the first."""
    last_quarter_seconds = float(clock.values[-1]) - float(clock.values[clock.index_at(0.75)])
    if not last_quarter_seconds >= _MIN_SLOW_SECONDS:
        return None
    usual = statistics.median(_seconds_per_step_in_quarter(clock, 0))
    now = min(_seconds_per_step_in_quarter(clock, 0.75))
    if not now > _SLOW_FACTOR * usual > 0:
        return None
    began = first_slow_record(clock.steps, clock.values, usual, now)
    return Detection(began, {"usual": usual, "now": now})


def _seconds_per_step_in_quarter(clock: History, start: float) -> list[float]:
    """Measures each third of a quarter separately, so that one long pause can be ignored."""
    bounds = [clock.index_at(start + 0.25 * third / 3) for third in range(4)]
    return [
        (float(clock.values[last]) - float(clock.values[first]))
        / int(clock.steps[last] - clock.steps[first])
        for first, last in pairwise(bounds)
    ]


def _throughput_decays(history: History) -> Detection | None:
    usual, now = history.median(0, 0.25), history.median(0.75)
    if not 0 < _SLOW_FACTOR * now < usual:
        return None
    return Detection(history.below_since(usual / _RECOVERED_FACTOR), {"usual": usual, "now": now})


_SLOWER_MESSAGE = "A step takes {now} s, up from {usual} s before step {began}."
_DECAY_ADVICE = "Look for something that grows with each step: a list of tensors, a cache, a log."
_RAMP_ADVICE = "Each step does more work, and a sample takes no longer. In a ramp that is expected."
_ADVICE_FOR = {
    Factor.RANK: "Rank {rank} holds the others back. Look at its GPU's clocks and heat, its node "
    "and its share of the data.",
    Factor.DATA: "It waits for its data. Look at the storage and what else reads from it, then "
    "add loader workers.",
    Factor.SIZE: "Each step does more work. If that is not meant, cap the batch or the length.",
    Factor.PART: "Profile the part of the step that {name} times.",
}
_SUDDENLY_SLOWER = Symptom(
    _SlowdownDetector,
    "warning",
    _SLOWER_MESSAGE,
    "Look for a throttled GPU, another job on this machine, or slow data loading.",
)
_GRADUALLY_SLOWER = Symptom(
    partial(PeriodicDetector, _steps_lengthen, first_check=48),
    "warning",
    _SLOWER_MESSAGE,
    _DECAY_ADVICE,
)
_LOWER_THROUGHPUT = Symptom(
    partial(PeriodicDetector, _throughput_decays, first_check=24),
    "warning",
    "{name} has fallen from {usual} to {now} since step {began}.",
    _DECAY_ADVICE,
)


def _check_slowdown(context: RuleContext) -> Iterator[Finding]:
    run = context.run
    clock = _since_it_learns(run) if context.is_reinforcement else run.clock
    findings = list(context.find(clock, _SUDDENLY_SLOWER))
    throughput = run.get(run.roles.throughput)
    if throughput and not metrics.is_running_mean(throughput.name):
        findings += context.find(throughput, _LOWER_THROUGHPUT)
    elif throughput or not context.is_reinforcement:
        # A policy that logs no rate may write completions, with which its steps rightly lengthen.
        findings += context.find(clock, _GRADUALLY_SLOWER)

    reported: list[Finding] = []
    has_noted_a_ramp = False
    for finding in sorted(findings, key=lambda one: one.raised_step):
        if any(finding.raised_step <= earlier.last_step for earlier in reported):
            continue
        metric = finding.metric if finding.metric in run.series else None  # The clock is no metric.
        is_active = finding.active and not run.ended
        shown = _with_evidence(run, finding)._replace(metric=metric, variant="", active=is_active)
        if metric is None and keeps_pace_per_sample(run, finding.step, finding.last_step):
            # It may be a planned ramp, which must hide no later warning.
            if not has_noted_a_ramp:
                yield shown._replace(severity="info", advice=_RAMP_ADVICE)
            has_noted_a_ramp = True
        else:
            reported.append(finding)
            yield shown


def _since_it_learns(run: Run) -> Series | None:
    """Returns an agent's clock from its first loss on. Until then it only fills its buffer."""
    clock, loss = run.clock, run.get(run.roles.loss)
    if not (clock and loss and (first := clock.count_before(loss.first.step))):
        return clock
    return Series(clock.name, clock.steps[first:], clock.values[first:], (clock.lineage, first))


def _with_evidence(run: Run, finding: Finding) -> Finding:
    """Adds the logged metrics that rose with the slowdown, and advises on the first of them."""
    causes, steady_data = evidence_of(run, finding.step, finding.raised_step)
    if causes:
        rises = [
            f"{one.name} rose from {number(one.before, 3)} to {number(one.after, 3)}"
            for one in causes[:2]
        ]
        first = causes[0]
        return finding._replace(
            message=f"{finding.message} Meanwhile {', and '.join(rises)}.",
            advice=_ADVICE_FOR[first.factor].format(rank=first.rank, name=first.name),
        )
    if steady_data:
        return finding._replace(
            message=f"{finding.message} {steady_data.name} does not account for it.",
            advice="Look for a throttled GPU, another job on this machine, or a growing cache.",
        )
    return finding


SLOWDOWN = Rule("slowdown", _check_slowdown)
