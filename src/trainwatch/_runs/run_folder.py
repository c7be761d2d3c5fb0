"""One folder's sources, and the runs that they make."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable

from trainwatch._formats.huggingface.trainer_state import FILE_NAME as STATE
from trainwatch._model.run import Problem, Run
from trainwatch._runs.ownership import in_folder as grouping
from trainwatch._runs.run_builder import RunBuilder
from trainwatch._runs.sources import Context, FileSource
from trainwatch._runs.status import status_of
from trainwatch._system import processes
from trainwatch._system.processes import Trainer

# A trainer's last writes may be read a moment after it was seen to be gone.
_LAST_WRITES_SECONDS = 5.0


class Home:
    def __init__(self, path: str, context: Context, stall_after: float | None) -> None:
        self.path = path
        self.sources: dict[str, FileSource] = {}
        self.runs: dict[str, Run] = {}
        # Trouble with files that belong to none of the runs.
        self.problems: list[Problem] = []
        self._context, self._stall_after = context, stall_after
        self._assemblies: dict[str, RunBuilder] = {}
        self._trainers: frozenset[int] = frozenset()
        self._trainers_left: float | None = None
        self._families: dict[int, frozenset[int]] = {}

    @property
    def may_be_live(self) -> bool:
        return not self.runs or any(run.status != "finished" for run in self.runs.values())

    @property
    def updated(self) -> float:
        return max((run.timing.updated for run in self.runs.values()), default=0.0)

    def rebuild(self, folder_changed: bool) -> None:
        order = {key: index for index, key in enumerate(self.sources)}
        groups = grouping.split_into_runs([s for s in self.sources.values() if s.usable])
        unread = [
            p for s in self.sources.values() if not s.usable for p in s.problems(self._context)
        ]
        runs, assemblies = {}, {}
        for group in groups:
            keys = sorted((source.key for source in group), key=order.__getitem__)
            key = next((key for key in keys if key in self._assemblies), keys[0])
            assembly = self._assemblies.get(key)
            assemblies[key] = assembly or RunBuilder(
                key, self.path, self._context, self._stall_after
            )
            first = group[0]
            own_folder = len(groups) == 1 or (first.reader and first.reader.exactness == 4)
            is_state = os.path.basename(first.path) == STATE
            alone = first.named and not is_state and not first.attached_to
            path = self.path if own_folder and not alone else first.path
            run = assemblies[key].build(group, path, folder_changed)
            runs[key] = (
                dataclasses.replace(run, problems=(*run.problems, *unread)) if unread else run
            )
        self.runs, self._assemblies, self.problems = runs, assemblies, [] if runs else unread
        self.judge()

    def see_trainers(self, trainers: Iterable[Trainer]) -> None:
        pids = frozenset(trainer.pid for trainer in trainers)
        if self._trainers and not pids:
            self._trainers_left = self._context.clock()
        self._trainers = pids

    def judge(self) -> bool:
        """Brings each status up to the present. Returns whether any changed."""
        now, changed = self._context.clock(), False
        for key, run in self.runs.items():
            assembly = self._assemblies[key]
            over = assembly.signs.finished or assembly.signs.crashed
            if over and run.ended:
                continue
            alive, pids = (None, frozenset[int]()) if over else self._process_of(run, assembly)
            status = status_of(assembly.signs, now, alive)
            if (status, alive is False, pids) != (run.status, run.process_gone, run.pids):
                self.runs[key] = dataclasses.replace(
                    run, status=status, process_gone=alive is False, pids=pids
                )
                changed = True
        return changed

    def _process_of(self, run: Run, assembly: RunBuilder) -> tuple[bool | None, frozenset[int]]:
        recorded = assembly.process
        if recorded and (alive := processes.is_alive(recorded)) is not None:
            if alive and recorded.pid not in self._families:
                self._families = {recorded.pid: processes.family_of(recorded.pid)}
            return alive, self._families[recorded.pid] if alive else frozenset()
        if run.timing.updated < self.updated:
            return None, frozenset()
        if self._trainers:
            return True, self._trainers
        # If data still arrives, what left was not the trainer after all.
        left = self._trainers_left
        gone = left is not None and run.timing.updated < left + _LAST_WRITES_SECONDS
        return False if gone else None, frozenset()
