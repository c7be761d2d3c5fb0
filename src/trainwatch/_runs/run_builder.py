"""Puts one run together from its sources."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Sequence
from pathlib import Path

from trainwatch._hook.masking import mask_text
from trainwatch._model.log import Process
from trainwatch._model.run import Checkpoint, Problem, RecordedBest, Run, Source, Timing
from trainwatch._model.series import NO_STEP
from trainwatch._runs.checkpoints import CheckpointIndex, disk_of
from trainwatch._runs.launches import Part, is_last_word, leading_parts, newest_first, weigh
from trainwatch._runs.liveness import Liveness
from trainwatch._runs.merging import Merger
from trainwatch._runs.printed_steps import share_pace
from trainwatch._runs.settings import Configs
from trainwatch._runs.sources import Context, FileSource
from trainwatch._runs.status import StatusEvidence

_LOOK_AGAIN_SECONDS = 2.0
_ESTIMATED = "its lines carry no exact step, so their steps are estimated"
_POSITIONAL = "its lines carry no step, so their positions stand in for steps"


class RunBuilder:
    def __init__(self, key: str, home: str, context: Context, stall_after: float | None) -> None:
        self.key, self.home = key, home
        self.process: Process | None = None
        self.signs = StatusEvidence(Timing())
        self._context, self._liveness = context, Liveness(context, stall_after)
        self._merger, self._shelf, self._configs = Merger(), CheckpointIndex(home), Configs()
        self._looked = -math.inf
        self._free: int | None = None
        self._device: int | None = None
        self._tail: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())

    def build(self, sources: Sequence[FileSource], path: str, folder_changed: bool) -> Run:
        """The run as its files have it. Its status is for the caller to set, from `signs`."""
        share_pace(sources, self._context)
        parts = weigh(sources)
        current = [part for part in parts if part.current]
        leading = leading_parts(current)
        series = self._merger.series(parts)
        steps = [p.log.step for p in leading if p.log.step is not None]
        step = max(steps, default=max((s.last.step for s in series.values()), default=None))
        run = Run(self.key, "", Path(path), series, step=step, clock=self._merger.clock(parts))
        checkpoints = self._checkpoints(run, parts, folder_changed)
        config = self._config(parts)
        total = next((p.log.max_steps for p in newest_first(leading) if p.log.max_steps), None)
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
            device=self._device,
            crash=_crash(current),
            tail=self._masked_tail(parts),
            problems=self._problems(sources, parts),
        )
        self.process = next((p.log.process for p in current if p.log.process), None)
        self.signs = self._liveness.signs(run, current, leading)
        return dataclasses.replace(run, timing=self.signs.timing)

    def _checkpoints(self, run: Run, parts: list[Part], changed: bool) -> tuple[Checkpoint, ...]:
        state = next((p.source.path for p in parts if p.reader.format == "trainer_state"), None)
        now = self._context.clock()
        if changed or now - self._looked > _LOOK_AGAIN_SECONDS:
            self._looked, (self._device, self._free) = now, disk_of(self.home)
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
        tail = next((part.log.tail for part in newest_first(parts) if part.log.tail), ())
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


def _crash(current: list[Part]) -> str | None:
    return next((p.log.crash for p in current if p.log.crash and is_last_word(p, current)), None)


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
