"""What a rule is given, and what it gives back."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from trainwatch._alerts.detector import Detector, Episode
from trainwatch._model import metrics
from trainwatch._model.run import SEVERITIES, Alert, Gpu, Run, Severity
from trainwatch._model.series import Series

# These losses chase a moving target, so they rise and fall in a healthy run.
_ADVERSARIAL = re.compile(r"(?i)(^|[_/])(g|d|gen|generator|disc|discriminator|critic|adv)([_/]|$)")


class Finding(NamedTuple):
    severity: Severity
    active: bool
    step: int
    raised_step: int
    message: str
    advice: str
    metric: str | None = None
    variant: str = ""
    # The last step of the episode so far.
    through: int = 0

    def alert(self, rule: Rule) -> Alert:
        title = rule.title or rule.name.replace("_", " ").capitalize()
        return Alert(rule.name, *self[:-1], repeat=0, title=title)


class Surroundings(NamedTuple):
    """What bears on a run from outside it."""

    gpus: tuple[Gpu, ...] = ()
    # On its disk: what is free, and what other runs are yet to write.
    free_bytes: int | None = None
    claimed_bytes: int = 0


class Memory:
    """What the rules have worked out about one run so far."""

    def __init__(self) -> None:
        self.detectors: dict[str, Detector] = {}
        self.notes: dict[str, tuple[object, list[Any]]] = {}


class RuleContext:
    def __init__(self, run: Run, surroundings: Surroundings, memory: Memory) -> None:
        self.run, self.surroundings = run, surroundings
        self._detectors, self._notes = memory.detectors, memory.notes
        self.loss = run.get(run.roles.loss)
        self.norm = run.get(run.roles.grad_norm)
        self.rate = run.get(run.roles.learning_rate)
        self.eval_loss = run.get(run.roles.eval_loss)

    @property
    def supervised_loss(self) -> Series | None:
        """The training loss, if it is one that ought to fall."""
        loss = self.loss
        unruly = self.run.roles.reinforcement or (loss and _ADVERSARIAL.search(loss.name))
        return None if unruly else loss

    def episodes(
        self, key: str, series: Series | None, make: Callable[[], Detector]
    ) -> list[Episode]:
        if series is None:
            return []
        detector = self._detectors.get(key)
        if detector is None or not detector.continues(series):
            detector = self._detectors[key] = make()
        return detector.episodes(series)

    def notes(self, key: str, series: Series) -> list[Any]:
        """A list to add to, which is emptied when the series' history changes."""
        if key not in self._notes or self._notes[key][0] != series.lineage:
            self._notes[key] = series.lineage, []
        return self._notes[key][1]


class Rule(NamedTuple):
    name: str
    check: Callable[[RuleContext], Iterable[Finding]]
    # It judges the present, not the history. The engine remembers what it found earlier.
    momentary: bool = False
    # It is applied after the best point has been chosen, which the other rules bear on.
    of_checkpoints: bool = False
    # Where its name, in words, would not do.
    title: str = ""
    # If its warnings spoil the weights from then on: what that is called.
    failure: str = ""
    may_begin_failure: bool = False
    finds_false_zeros: bool = False


def finding(
    series: Series, episode: Episode, severity: Severity, message: str, advice: str
) -> Finding:
    began, raised = series.point(episode.began).step, series.point(episode.raised).step
    through = series.point(min(episode.ended or len(series), len(series)) - 1).step
    return Finding(
        severity, episode.active, began, raised, message, advice, series.name, series.name, through
    )


def without_echoes(signs: Iterable[Finding]) -> list[Finding]:
    """One trouble shows in several metrics, and the first sign of it speaks for the others.

    A warning has been sent by the time a later sign comes, so only `info` gives way to that.
    """
    kept: list[Finding] = []
    for sign in sorted(signs, key=lambda sign: (sign.severity == "info", sign.raised_step)):
        if not any(_speaks_for(first, sign) for first in kept):
            kept.append(sign)
    return kept


def _speaks_for(first: Finding, sign: Finding) -> bool:
    if SEVERITIES.index(first.severity) < SEVERITIES.index(sign.severity):
        return False
    if first.metric == sign.metric:
        return first.step == sign.step
    if sign.severity == "info":
        together = first.step <= sign.through and sign.step <= first.through
        return together and (first.active or not sign.active)
    # A mere warning may be about something else, unless they began together or are both held out.
    held_out = all(metrics.is_evaluation(found.metric or "") for found in (first, sign))
    related = first.severity == "critical" or held_out or sign.step <= first.raised_step
    return related and (first.active or sign.through <= first.through)


def value_near(series: Series | None, step: int) -> float | None:
    point = series.latest(step) if series else None
    return point.value if point else None


def mean_until(series: Series, step: int, count: int) -> float:
    """Of the last few points up to this step. NaN if there are none."""
    end = series.count_before(step + 1)
    values = series.values[max(end - count, 0) : end].tolist()
    return float(sum(values) / len(values)) if values else float("nan")
