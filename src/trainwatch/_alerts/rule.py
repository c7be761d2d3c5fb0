"""What a rule is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from trainwatch._alerts.detector import Episode, EpisodeFinder
from trainwatch._alerts.sweeps import Trailing
from trainwatch._model import metrics
from trainwatch._model.run import Alert, Gpu, Run, Severity
from trainwatch._model.series import Floats, Point, Series
from trainwatch._model.training import Training
from trainwatch._text.formatting import number

_DIGITS, _PEAK_SAMPLES = 3, 64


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
        marked = self.raised_step if rule.begins_at_best else self.step
        return Alert(
            rule.name,
            *self[:-1],
            repeat=0,
            title=title,
            marked_step=marked,
            of_curves=not rule.momentary,
        )


class Sighting(NamedTuple):
    """An episode, in its series."""

    series: Series
    episode: Episode

    @property
    def began(self) -> Point:
        return self.series.point(self.episode.began)

    @property
    def raised(self) -> Point:
        return self.series.point(self.episode.raised)

    @property
    def through(self) -> Point:
        return self.series.point(min(self.episode.ended or len(self.series), len(self.series)) - 1)

    def before(self, count: int) -> list[float]:
        """The last values before it began."""
        began = self.episode.began
        values: list[float] = self.series.values[max(began - count, 0) : began].tolist()
        return values

    def told(self, severity: Severity, message: str, advice: str, **words: object) -> Finding:
        """Both texts may hold `{name}`, the steps `{began}` and `{raised}`, the values there as
        `{first}` and `{value}`, the episode's facts, and `words`."""
        name, began, raised = self.series.name, self.began, self.raised
        given = {"first": began.value, "value": raised.value, **self.episode.facts, **words}
        shown = {k: number(v, _DIGITS) if isinstance(v, float) else v for k, v in given.items()}
        shown |= {"name": name, "began": f"{began.step:,}", "raised": f"{raised.step:,}"}
        texts = message.format_map(shown), advice.format_map(shown)
        active, through = self.episode.active, self.through.step
        return Finding(severity, active, began.step, raised.step, *texts, name, name, through)


class Sign(NamedTuple):
    """One way in which a trouble shows in one series. See `Sighting.told` for its texts."""

    finder: Callable[[], EpisodeFinder]
    severity: Severity
    message: str
    advice: str


class ExternalState(NamedTuple):
    """What bears on a run from outside it."""

    gpus: tuple[Gpu, ...] = ()
    # On its disk: what is free, and what other runs are yet to write.
    free_bytes: int | None = None
    claimed_bytes: int = 0
    trailing: Trailing | None = None


NO_EXTERNAL_STATE = ExternalState()
# What the rules have worked out about one run so far.
Memory = dict[Hashable, EpisodeFinder]


class RuleContext:
    def __init__(self, run: Run, external: ExternalState, memory: Memory) -> None:
        self.run, self.external, self._memory = run, external, memory
        self.loss = run.get(run.roles.loss)
        self.norm = run.get(run.roles.grad_norm)
        self.rate = run.get(run.roles.learning_rate)
        self.eval_loss = run.get(run.roles.eval_loss)
        self.is_reinforcement = run.training is Training.REINFORCEMENT

    @property
    def supervised_loss(self) -> Series | None:
        """The training loss, if it is one that ought to fall."""
        loss = self.loss
        unruly = self.is_reinforcement or (loss and metrics.is_adversarial(loss.name))
        return None if unruly else loss

    def of_policy(self, name: str | None) -> Series | None:
        """Supervised trainers log entropy and KL too, where they mean something else."""
        return self.run.get(name) if self.is_reinforcement else None

    def sightings(
        self, series: Series | None, make: Callable[..., EpisodeFinder], *settings: Hashable
    ) -> list[Sighting]:
        """`make` is called with `settings` once, so it must be the same object each time."""
        if series is None:
            return []
        key = make, series.name, settings
        finder = self._memory.get(key)
        if finder is None or not finder.continues(series):
            finder = self._memory[key] = make(*settings)
        return [Sighting(series, episode) for episode in finder.episodes(series)]

    def watch(
        self,
        series: Series | None,
        *signs: Sign,
        unless: Callable[[Sighting], object] | None = None,
    ) -> Iterator[Finding]:
        for sign in () if series is None else signs:
            for seen in self.sightings(series, sign.finder):
                if not (unless and unless(seen)):
                    yield seen.told(sign.severity, sign.message, sign.advice)


class Rule(NamedTuple):
    name: str
    check: Callable[[RuleContext], Iterable[Finding]]
    # It judges the present, not the history. The engine remembers what it found earlier.
    momentary: bool = False
    # Where its name, in words, would not do.
    title: str = ""
    # If its warnings spoil the weights from then on: what that is called.
    failure: str = ""
    may_begin_failure: bool = False
    # What it finds in an evaluation, it has seen in training too.
    heeds_training: bool = False
    finds_false_zeros: bool = False
    # Its episodes begin at the best point before the trouble, so a chart marks where it was raised.
    begins_at_best: bool = False
    # It compares a curve with its own past, which tells nothing once a new fold has begun.
    within_one_fold: bool = False
    # The end of a log is enough for it.
    needs_no_history: bool = False


def sampled_peak(values: Floats) -> float:
    """Of a smooth curve that is not empty, at the same cost for any length."""
    return float(values[:: len(values) // _PEAK_SAMPLES + 1].max())


def value_near(series: Series | None, step: int) -> float | None:
    point = series.latest(step) if series else None
    return point.value if point else None


def mean_until(series: Series, step: int, count: int) -> float:
    """Of the last few points up to this step. NaN if there are none."""
    end = series.count_before(step + 1)
    values = series.values[max(end - count, 0) : end].tolist()
    return float(sum(values) / len(values)) if values else float("nan")
