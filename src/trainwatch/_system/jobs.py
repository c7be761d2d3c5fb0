"""Finds the user's own running jobs. It only looks: no process is ever signalled."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import psutil

from trainwatch._model.log import Process
from trainwatch._system import processes
from trainwatch._system.command_lines import CommandLine, read_command
from trainwatch._system.outputs import Outputs, outputs_of

# A process may exec another program soon after it starts, so a new one is looked at again.
_LOOKS = 3
_ANCESTORS = 6
_PLACE_ENDINGS = ("_DIR", "_URI", "HOME")
_RANK_VARIABLES = ("LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_LOCALID")


class RunningJob(NamedTuple):
    """It may yet turn out not to train."""

    # The first of its processes.
    process: Process
    pids: frozenset[int]
    command: CommandLine
    folder: str
    outputs: Outputs
    # The names of its script and of those that started it. One of them was typed.
    typed_names: tuple[str, ...]
    # Those of its environment's variables that say where things are kept.
    places: Mapping[str, str] = MappingProxyType({})


class _Member(NamedTuple):
    job: RunningJob
    words: tuple[str, ...]
    # The nearest first.
    ancestors: tuple[int, ...]
    is_rank: bool


class JobFinder:
    def __init__(self) -> None:
        self.jobs: list[RunningJob] = []
        self._members: dict[int, _Member] = {}
        self._looks: dict[int, int] = {}

    def scan(self) -> None:
        looks = {pid: self._looks.get(pid, 0) for pid in psutil.pids()}
        looks.pop(os.getpid(), None)
        before = self._members
        members = {
            pid: member
            for pid, member in before.items()
            if pid in looks and processes.is_running(pid, member.job.process.started)
        }
        for pid in [pid for pid, count in looks.items() if count < _LOOKS]:
            looks[pid] += 1
            try:
                if member := _as_member(psutil.Process(pid)):
                    members[pid] = member
                else:
                    members.pop(pid, None)
            except (psutil.Error, OSError):
                looks[pid] = _LOOKS
        self._looks, self._members = looks, members
        if members != before:
            self.jobs = _grouped(members)


def _as_member(process: psutil.Process) -> _Member | None:
    if process.uids().real != os.getuid():
        return None
    words = process.cmdline()
    if not words or (command := read_command(words, folder := process.cwd())) is None:
        return None
    ancestors, environment = process.parents()[:_ANCESTORS], process.environ()
    names = [command.name.split()[0], *filter(None, map(_script_of, ancestors))]
    job = RunningJob(
        processes.identity_of(process),
        frozenset([process.pid]),
        command,
        folder,
        Outputs() if command.is_worker else outputs_of(process),
        tuple(dict.fromkeys(names)),
        {name: value for name, value in environment.items() if name.endswith(_PLACE_ENDINGS)},
    )
    is_rank = not environment.keys().isdisjoint(_RANK_VARIABLES)
    return _Member(job, tuple(words), tuple(parent.pid for parent in ancestors), is_rank)


def _script_of(process: psutil.Process) -> str | None:
    try:
        words = process.cmdline()[:3]
    except psutil.Error:
        return None
    return next((os.path.basename(w) for w in words if w.endswith((".sh", ".py"))), None)


def _grouped(members: dict[int, _Member]) -> list[RunningJob]:
    """A script that starts other scripts, as a sweep does, is not one job with them."""
    groups = defaultdict[object, list[_Member]](list)
    drivers = set[int]()
    for member in sorted(members.values(), key=lambda m: (len(m.ancestors), m.job.process.pid)):
        top = member
        while (parent := _parent_of(top, members)) and _serves(top, parent):
            top = parent
        if parent and top.job.command.says_training:
            drivers.add(parent.job.process.pid)
        # The ranks that srun or mpirun starts have no parent among these.
        ranks = (top.words, top.job.folder, top.ancestors[:1])
        group = groups[ranks if top.is_rank else top.job.process.pid]
        group.insert(len(group) if member is not top or (group and top.is_rank) else 0, member)
    return [
        _joined(group)
        for group in groups.values()
        if not group[0].job.command.is_worker and group[0].job.process.pid not in drivers
    ]


def _parent_of(member: _Member, members: dict[int, _Member]) -> _Member | None:
    return next((members[pid] for pid in member.ancestors if pid in members), None)


def _serves(child: _Member, parent: _Member) -> bool:
    is_helper = child.job.command.is_worker or child.words[1:] == parent.words[1:]
    return is_helper or child.is_rank or parent.job.command.is_launcher


def _joined(group: list[_Member]) -> RunningJob:
    first, folders, settings = group[0].job, dict[str, bool](), dict[str, object]()
    for member in group:
        command = member.job.command
        folders |= {path: folders.get(path) or out for path, out in command.folders.items()}
        settings |= command.settings
    # A launcher may send its ranks' output to files of their own.
    files = first.outputs.files or next((m.job.outputs.files for m in group[1:]), ())
    return first._replace(
        pids=frozenset(member.job.process.pid for member in group),
        command=first.command._replace(folders=folders, settings=settings),
        outputs=first.outputs._replace(files=files),
    )
