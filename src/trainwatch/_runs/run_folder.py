"""One folder's logs, and the runs that they make."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Iterable, Sequence

from trainwatch._formats.io.failures import problem_of
from trainwatch._formats.source import ReadContext
from trainwatch._model.log import Log
from trainwatch._model.problem import Problem
from trainwatch._model.run import ObservedRun
from trainwatch._runs.followed_run import FollowedRun, SeenProcesses
from trainwatch._runs.ownership.in_folder import split_into_runs


class RunFolder:
    def __init__(self, path: str, context: ReadContext, stall_after: float | None) -> None:
        self.path = path
        # Trouble with its files, while it has no run to tell it of.
        self.problems: Sequence[Problem] = ()
        # As of the last judgement.
        self.may_be_live = self.is_running = True
        self.has_process_news = False
        self._context, self._stall_after = context, stall_after
        self._filed: dict[str, tuple[Sequence[Log], Sequence[Problem]]] = {}
        self._followed: list[FollowedRun] = []
        self._processes = SeenProcesses()

    @property
    def source_keys(self) -> Collection[str]:
        return self._filed.keys()

    @property
    def runs(self) -> list[ObservedRun]:
        return [followed.run for followed in self._followed]

    @property
    def updated(self) -> float:
        return max((followed.run.timing.updated for followed in self._followed), default=0.0)

    def take(self, source_key: str, logs: Sequence[Log], problems: Sequence[Problem]) -> bool:
        """Returns whether that is any news."""
        before, self._filed[source_key] = self._filed.get(source_key), (logs, problems)
        return before != (logs, problems)

    def withdraw(self, source_key: str) -> None:
        del self._filed[source_key]

    def rebuild(self, disk_changed: bool) -> None:
        try:
            self._rebuild(disk_changed)
        except Exception as error:  # What a source yields may be at fault. No run is lost by it.
            self.problems = [problem_of(self.path, error)]
        self.judge()

    def changed_on_disk(self) -> bool:
        try:
            return any(followed.changed_on_disk() for followed in self._followed)
        except Exception:
            return True  # Rebuilding names the fault.

    def see_processes(self, pids: Iterable[int]) -> None:
        before, now = self._processes, frozenset(pids)
        left = self._context.clock() if before.pids and not now else before.left
        self._processes = SeenProcesses(now, left)
        self.has_process_news |= now != before.pids

    def judge(self) -> bool:
        """Brings each status up to the present. Returns whether any changed."""
        changed, latest = False, self.updated
        for followed in self._followed:
            # A process that names the folder is the latest run's.
            is_latest = followed.run.timing.updated >= latest
            changed |= followed.judge(self._processes if is_latest else SeenProcesses())
        runs, self.has_process_news = self.runs, False
        self.is_running = not runs or any(run.status == "running" or run.pids for run in runs)
        self.may_be_live = self.is_running or any(run.status != "finished" for run in runs)
        return changed

    def _rebuild(self, disk_changed: bool) -> None:
        logs, unread, of_source = list[Log](), list[Problem](), dict[str, Sequence[Problem]]()
        for _, (found, problems) in sorted(self._filed.items()):
            usable = [log for log in found if not log.is_blank]
            logs += usable
            unread += [p for log in found if log.is_blank for p in log.problems]
            unread += [] if usable else problems
            of_source |= {log.key: problems for log in usable}
        groups, held, followed = split_into_runs(logs), {f.run.key: f for f in self._followed}, []
        names = frozenset(log.file_name for log in logs)
        for group in groups:
            key = next((key for key in sorted(log.key for log in group) if key in held), "")
            one = held.pop(key, None) or FollowedRun(self.path, self._context, self._stall_after)
            others = names.difference(log.file_name for log in group)
            one.update(group, self._path_of(group, len(groups)), disk_changed, others)
            own = dict.fromkeys(p for log in group for p in (*log.problems, *of_source[log.key]))
            if own or unread:
                one.run = dataclasses.replace(one.run, problems=(*own, *one.run.problems, *unread))
            followed.append(one)
        self._followed, self.problems = followed, [] if followed else unread

    def _path_of(self, group: Sequence[Log], count: int) -> str:
        """The folder, if the run has it to itself or is the one that it was made for."""
        first = group[0]
        owns_folder = count == 1 or any(log.traits.marks_output_folder for log in group)
        owns_folder = (
            owns_folder
            or not os.path.isabs(first.provenance.path)
            or bool(first.provenance.owner_pid)
        )
        if first.tracking and first.key == self.path:
            return first.provenance.path  # One of a database's runs.
        named_alone = first.provenance.named and not first.provenance.attached
        return self.path if owns_folder and not named_alone else first.provenance.path
