"""Finds the user's own running trainers. It only looks: no process is ever signalled."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Iterator
from typing import NamedTuple

import psutil

from trainwatch._hook.callback import pid_namespace
from trainwatch._model.log import Process

_PROGRAM = re.compile(
    r"(python|pypy)[\d.]*\w?|torchrun|accelerate|deepspeed|swift|axolotl|tune|yolo|llamafactory-cli"
)
_VIEWER = re.compile(
    r"trainwatch|tensorboard(\.main)?|terminalboard|wandb|jupyter.*|ipykernel.*|http\.server|pytest"
    r"|aim|mlflow|vllm.*|hf|huggingface-cli|aws|gsutil|nvitop"
)
_TRAINING = re.compile(
    r"train|tun(e|ing)|sft|[dp]po|grpo|torchrun|accelerate|deepspeed|distributed"
)
_OTHER_WORK = re.compile(r"plot|eval|infer|predict|convert|merge|upload|export|visuali")
_OUTPUT_FLAG = re.compile(r"(output|out|save|work|run|exp|default.root)(.?(dir|path|folder))?$")
_INPUT_FLAG = re.compile(
    r"model|adapter|lora|data|resume|checkpoint|ckpt|input|cache|config|logdir"
)
# A process may exec another program soon after it starts, so a new one is looked at again.
_LOOKS = 3


class TrainingProcess(NamedTuple):
    pid: int
    started: float
    # Folders that its command line names, and whether each is plainly named as its output.
    folders: dict[str, bool]
    logs: tuple[str, ...]
    # Whether its script or subcommand is called like one that trains.
    named_so: bool


class ProcessFinder:
    def __init__(self) -> None:
        self.trainers: dict[int, TrainingProcess] = {}
        self._looks: dict[int, int] = {}

    def scan(self) -> None:
        looks = {pid: self._looks.get(pid, 0) for pid in psutil.pids()}
        looks.pop(os.getpid(), None)
        self.trainers = {
            p: t for p, t in self.trainers.items() if p in looks and _runs(p, t.started)
        }
        for pid in [pid for pid, count in looks.items() if count < _LOOKS]:
            looks[pid] += 1
            try:
                if trainer := _as_trainer(psutil.Process(pid)):
                    self.trainers[pid] = trainer
                else:
                    self.trainers.pop(pid, None)
            except (psutil.Error, OSError):
                looks[pid] = _LOOKS
        self._looks = looks


def is_alive(process: Process) -> bool | None:
    """None if it ran on another machine or in another container."""
    if process.host != socket.gethostname() or process.namespace != pid_namespace():
        return None
    return _runs(process.pid, process.started)


def family_of(pid: int) -> frozenset[int]:
    """A trainer's process, with the other ranks if a launcher started it."""
    try:
        parent = psutil.Process(pid).parent()
        ranks = parent and re.search(
            "torchrun|accelerate|deepspeed|distributed", " ".join(parent.cmdline()[:4])
        )
        return frozenset(
            [pid, *(child.pid for child in parent.children())] if parent and ranks else [pid]
        )
    except (psutil.Error, OSError):
        return frozenset([pid])


def _runs(pid: int, started: float) -> bool:
    try:
        process = psutil.Process(pid)
        # A process that is younger has only been given the same number.
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= started + 60
    except (psutil.Error, OSError, ValueError, OverflowError):
        return False


def _as_trainer(process: psutil.Process) -> TrainingProcess | None:
    if process.uids().real != os.getuid():
        return None
    command = process.cmdline()
    programs = [os.path.basename(word) for word in command[:4] if not word.startswith("-")][:3]
    if (
        not programs
        or not _PROGRAM.fullmatch(programs[0])
        or any(map(_VIEWER.fullmatch, programs[:2]))
    ):
        return None
    folder = process.cwd()
    folders: dict[str, bool] = {}
    for flag, value in _arguments(command[1:]):
        is_output = bool(_OUTPUT_FLAG.search(flag))
        if is_output or not _INPUT_FLAG.search(flag):
            path = os.path.realpath(os.path.join(folder, value))
            folders[path] = folders.get(path, False) or is_output
    words = " ".join(programs[:2] if programs[0].startswith("py") else programs)
    if _OTHER_WORK.search(words) and not _TRAINING.search(words):
        return None
    named_so = _TRAINING.search(words) is not None
    return TrainingProcess(
        process.pid, process.create_time(), folders, _redirects(process), named_so
    )


def _arguments(words: list[str]) -> Iterator[tuple[str, str]]:
    flag = ""
    for word in words:
        name, equals, value = word.partition("=")
        if equals and (word.startswith("-") or "/" not in name):
            yield name.lower(), value
        elif word and not word.startswith("-") and len(word) < 1024:
            yield flag, word
        flag = word.lower() if word.startswith("-") and not equals else ""


def _redirects(process: psutil.Process) -> tuple[str, ...]:
    """The regular files that its output goes to. Pipes and terminals are left alone."""
    if os.path.isdir("/proc/self/fd"):
        paths = [os.path.realpath(f"/proc/{process.pid}/fd/{number}") for number in (1, 2)]
    else:
        paths = [file.path for file in process.open_files() if file.fd in (1, 2)]
    return tuple(path for path in dict.fromkeys(paths) if os.path.isfile(path))
