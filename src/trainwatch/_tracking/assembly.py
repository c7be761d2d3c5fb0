"""Puts one run together from its sources."""

from __future__ import annotations

import dataclasses
import math
import os
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from trainwatch._hook.masking import mask_text
from trainwatch._model.log import Process
from trainwatch._model.run import Checkpoint, Problem, RecordedBest, Run, Source, Timing
from trainwatch._model.series import NO_STEP, Series
from trainwatch._readers.console import ConsoleReader
from trainwatch._readers.console_steps import Pace
from trainwatch._tracking import launches, pace
from trainwatch._tracking.checkpoints import Shelf, free_bytes
from trainwatch._tracking.configs import Configs
from trainwatch._tracking.launches import Part
from trainwatch._tracking.merging import Merger
from trainwatch._tracking.sources import Context, FileSource
from trainwatch._tracking.status import Signs

_LONGEST_DOUBT = 60.0
_LOOK_AGAIN_SECONDS = 2.0
_ESTIMATED = "its lines carry no exact step, so their steps are estimated"
_POSITIONAL = "its lines carry no step, so their positions stand in for steps"


class Assembly:
    def __init__(self, key: str, home: str, context: Context, stall_after: float | None) -> None:
        self.key, self.home = key, home
        self.process: Process | None = None
        self.signs = Signs(Timing())
        self._context, self._stall_after = context, stall_after
        self._merger, self._shelf, self._configs = Merger(), Shelf(home), Configs()
        self._arrivals: deque[tuple[int, float]] = deque(maxlen=500)
        self._first_seen = context.clock()
        self._looked = -math.inf
        self._free: int | None = None
        self._tail: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())

    def build(self, sources: Sequence[FileSource], path: str, folder_changed: bool) -> Run:
        """The run as its files have it. Its status is for the caller to set, from `signs`."""
        self._share_pace(sources)
        parts = _without_late_evaluations(launches.weigh(sources))
        current = [part for part in parts if part.current]
        leading = _leading(current)
        series = self._merger.series(parts)
        steps = [p.log.step for p in leading if p.log.step is not None]
        step = max(steps, default=max((s.last.step for s in series.values()), default=None))
        run = Run(self.key, "", Path(path), series, step=step, clock=self._merger.clock(parts))
        checkpoints = self._checkpoints(run, parts, folder_changed)
        config = self._config(parts)
        total = next((p.log.max_steps for p in _newest_first(leading) if p.log.max_steps), None)
        total = total if total and (step or 0) <= total + 1 else None  # else it counts other things
        run = dataclasses.replace(
            run,
            max_steps=total or _total_in_epochs(run, config),
            epoch=_epoch(run, leading),
            sources=tuple(Source(p.source.path, p.reader.format, p.reader.label) for p in parts),
            summary=_summary(parts),
            config=config,
            resumes=_resumes(run, parts),
            checkpoints=checkpoints,
            recorded_best=_recorded_best(parts),
            free_bytes=self._free,
            crash=_crash(current),
            tail=self._masked_tail(parts),
            problems=self._problems(sources, parts),
        )
        self.process = next((p.log.process for p in current if p.log.process), None)
        self.signs = self._signs(run, current, leading)
        return dataclasses.replace(run, timing=self.signs.timing)

    def _share_pace(self, sources: Sequence[FileSource]) -> None:
        """A console log without a bar gets its steps from how another source counts epochs."""
        for source in sources:
            reader = source.reader
            if isinstance(reader, ConsoleReader) and reader.pace is None:
                unplaced = source.log.by_trainer and source.log.positional
                if unplaced and (found := _pace_of([s for s in sources if s is not source])):
                    reader.follow_pace(found)
                    arrived = source.arrived
                    source.update(self._context)
                    source.arrived = arrived

    def _checkpoints(self, run: Run, parts: list[Part], changed: bool) -> tuple[Checkpoint, ...]:
        state = next((p.source.path for p in parts if p.reader.format == "trainer_state"), None)
        now = self._context.clock()
        if changed or now - self._looked > _LOOK_AGAIN_SECONDS:
            self._looked, self._free = now, free_bytes(self.home)
            self._shelf.look(has_state=any(part.log.by_trainer for part in parts))
            folders = [os.path.dirname(state)] if state else []
            self._configs.look([*folders, self.home])
        written = max(part.source.modified for part in parts)
        found = self._shelf.saved(run.step, run.get(run.roles.loss), written)
        found += self._shelf.locate([listed for part in parts for listed in part.log.checkpoints])
        return tuple(
            c._replace(epoch=run.epoch_at(c.step)) if c.epoch is None and not c.stale else c
            for c in sorted(found, key=lambda checkpoint: checkpoint.step)
        )

    def _config(self, parts: list[Part]) -> dict[str, object]:
        """A state repeats a few arguments; files and streams have them as they were given."""
        config: dict[str, object] = {}
        for part in parts:
            if part.reader.saves_only:
                config |= part.log.config
        config |= self._configs.values
        for part in sorted(parts, key=lambda part: (part.current, part.source.written)):
            if not part.reader.saves_only and (part.current or not config):
                config |= part.log.config
        return config

    def _masked_tail(self, parts: list[Part]) -> tuple[str, ...]:
        tail = next((part.log.tail for part in _newest_first(parts) if part.log.tail), ())
        known = dict(zip(*self._tail, strict=True))
        self._tail = tail, tuple(known.get(line) or mask_text(line) for line in tail)
        return self._tail[1]

    def _problems(self, sources: Sequence[FileSource], parts: list[Part]) -> tuple[Problem, ...]:
        found = [problem for source in sources for problem in source.problems(self._context)]
        for part in parts:
            shown = part.reader.format == "console" and sum(bool(p.log.names) for p in parts) == 1
            if shown and (part.log.positional or part.log.estimated):
                found.append(
                    Problem(part.source.path, _POSITIONAL if part.log.positional else _ESTIMATED)
                )
        return (*found, *self._configs.problems)

    def _signs(self, run: Run, current: list[Part], leading: list[Part]) -> Signs:
        now = self._context.clock()
        freshest = max(current, key=lambda part: (_updated(part.source, now), part.log.step or 0))
        updated = _updated(freshest.source, now)
        saves_only = all(part.reader.saves_only for part in current)
        rhythm = self._rhythm(run, current, saves_only)
        rate, patience = rhythm.steps_per_second, rhythm.patience(saves_only)
        if patience and (evaluation := run.get("eval_runtime")) and evaluation.last.value < 1e6:
            patience = max(patience, 3 * evaluation.last.value)
        if any(c.complete and not c.stale and c.step > (run.step or 0) for c in run.checkpoints):
            patience = None  # the user named an earlier checkpoint, of a run that went on
        told = (p.log.remaining_seconds for p in _newest_first(leading))
        remaining = next((seconds for seconds in told if seconds is not None), None)
        if rate and run.max_steps and run.step is not None:
            remaining = max(run.max_steps - run.step, 0) / rate
        witnessed = any(p.source.arrived or p.log.last_wall_time for p in current)
        doubt = min(2 * (rhythm.typical_gap or 0) + 5, _LONGEST_DOUBT)
        timing = Timing(
            updated,
            rate,
            None if remaining is None else updated + remaining,
            self._stall_after or patience,
            saves_only,
            freshest.reader.label,
        )
        return Signs(
            timing,
            crashed=run.crash is not None,
            interrupted=any(p.log.interrupted for p in current if _is_last_word(p, current)),
            finished=any(p.log.finished for p in current if _is_last_word(p, current)),
            at_last_step=bool(run.max_steps and (run.step or 0) >= run.max_steps),
            # Trainer says when it is done, and a console's total may be only one epoch's.
            waits_at_last_step=any(
                p.reader.format in ("trainwatch", "console")
                or (p.log.by_trainer and p.reader.format == "tensorboard")
                for p in current
            ),
            doubt_until=self._first_seen + doubt if self._context.live and not witnessed else 0.0,
        )

    def _rhythm(self, run: Run, current: list[Part], saves_only: bool) -> pace.Rhythm:
        arrived = max((part.source.arrived or 0.0 for part in current), default=0.0)
        if self._arrivals and (run.step or 0) < self._arrivals[-1][0]:
            self._arrivals.clear()
        if arrived and run.step and (not self._arrivals or run.step > self._arrivals[-1][0]):
            self._arrivals.append((run.step, arrived))
        launch = run.resumes[-1] if run.resumes else NO_STEP
        found = pace.rhythm_of(run.clock, launch)
        if found.steps_per_second is None:
            found = pace.rhythm_of(pace.clock_of(self._arrivals), NO_STEP)
        if found.steps_per_second is None:
            found = pace.rhythm_of(pace.clock_of_saves(run.checkpoints), launch)
        return found


def _newest_first(parts: list[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: (part.reader.format == "console", -part.source.written))


def _updated(source: FileSource, now: float) -> float:
    return source.arrived or min(max(source.modified, source.log.last_wall_time or 0.0), now)


def _leading(current: list[Part]) -> list[Part]:
    """The sources whose progress is the run's. Another program's bar may count anything."""
    placed = [part for part in current if not part.log.positional]
    if all(part.log.step is None for part in placed):
        placed = current
    sure = [part for part in placed if part.log.names or part.log.by_trainer]
    return placed if not sure or any(part.log.by_trainer for part in sure) else sure


def _without_late_evaluations(parts: list[Part]) -> list[Part]:
    """An evaluation after training gets an event file of its own. It is no curve point."""
    ends = [part.source.written for part in parts if part.log.finished and part.log.last_wall_time]
    return [
        part._replace(cut=NO_STEP)
        if part.log.by_trainer
        and part.log.evaluation_only
        and not part.log.finished
        and any(end <= (part.log.last_wall_time or 0) for end in ends)
        else part
        for part in parts
    ]


def _is_last_word(part: Part, current: list[Part]) -> bool:
    """False if another source shows that training went on after this one ended."""
    step = part.log.step
    later = [o for o in current if o.source.written > part.source.written and o.log.launched]
    if step is None or part.log.positional:
        return not any(o.source.written > part.source.written + 60 for o in later)
    return not any((o.log.step or 0) > step + 1 and not o.log.positional for o in later)


def _crash(current: list[Part]) -> str | None:
    return next((p.log.crash for p in current if p.log.crash and _is_last_word(p, current)), None)


def _summary(parts: list[Part]) -> dict[str, float]:
    summary: dict[str, float] = {}
    for part in reversed(parts):
        if part.current:
            if part.cut == NO_STEP and part.log.evaluation_only:
                late = filter(None, map(part.log.series, part.log.names))
                summary |= {series.name: series.last.value for series in late}
            summary |= part.log.summary
    return summary


def _epoch(run: Run, leading: list[Part]) -> float | None:
    for part in leading:
        if part.log.declared_epoch is not None and part.log.step == run.step:
            return part.log.declared_epoch
    epochs = run.get("epoch")
    return epochs.last.value if epochs else None


def _total_in_epochs(run: Run, config: dict[str, object]) -> int | None:
    """The last step, where a run counts in epochs and its settings say how many."""
    epochs, planned = run.get("epoch"), config.get("epochs")
    if epochs and epochs.last.step == epochs.last.value and type(planned) is int:
        total = planned - (epochs.first.step == 0)
        return total if epochs.last.step <= total < 2**53 and total > 0 else None
    return None


def _resumes(run: Run, parts: list[Part]) -> tuple[int, ...]:
    loss = run.get(run.roles.loss)
    if loss is None:
        return ()
    steps = {step for part in parts for step in part.log.resumes if step < part.cut}
    steps |= {part.cut for part in parts if not part.current}
    # Sources differ by a few steps in where they see a resume. Its first loss is the same in all.
    first_points = {loss.count_before(step) for step in steps} - {0, len(loss)}
    return tuple(loss.point(index).step for index in sorted(first_points))


def _recorded_best(parts: list[Part]) -> RecordedBest | None:
    for part in parts:
        best = part.log.recorded_best
        if best and part.cut > (best.as_of if best.step is None else best.step):
            return best._replace(as_of=min(best.as_of, part.cut - 1))
    return None


def _pace_of(sources: Sequence[FileSource]) -> Pace | None:
    for source in sources:
        epochs: Series | None = source.log.series("epoch")
        if epochs and not source.log.positional and 1e-9 < epochs.last.value < 1e9:
            loss = source.log.loss()
            interval = int(loss.steps[-1] - loss.steps[-2]) if loss and len(loss) > 1 else None
            return Pace(epochs.last.step / epochs.last.value, interval)
    readers = (source.reader for source in sources if not source.log.names)
    bars = (reader for reader in readers if isinstance(reader, ConsoleReader) and reader.redraws)
    return next((Pace(None, None, reader.redraws) for reader in bars), None)
