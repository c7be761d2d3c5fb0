"""This module reads one launch of a W&B run: its records, and what it printed."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from typing import Any

from trainwatch._discovery.stamps import Stamp, stamp_of
from trainwatch._formats.console.reader import OneRunReader
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import Content, open_content
from trainwatch._formats.io.failures import READ_ERRORS
from trainwatch._formats.source import ReadContext
from trainwatch._formats.trackers.requirements import packages_in
from trainwatch._formats.trackers.wandb_reader import WandbReader
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log, Printout
from trainwatch._model.run import Tracking

# A run's name and settings are logged as it starts, so they are within this many bytes.
_HEAD = 64 * 1024


class LaunchFiles:
    """The `.wandb` file of one launch and its `output.log`, which `read` merges into `log`."""

    def __init__(self, path: str, dialects: Dialects) -> None:
        self.path = path
        self._dialects = dialects
        self.output = os.path.join(os.path.dirname(path), "files", "output.log")
        self._requirements = os.path.join(os.path.dirname(self.output), "requirements.txt")
        self._metadata = os.path.join(os.path.dirname(self.output), "wandb-metadata.json")
        self._summary = os.path.join(os.path.dirname(self.output), "wandb-summary.json")
        self._environment = Tracking("")
        self.reader = WandbReader(path, "", dialects)
        self.stamps: tuple[Stamp | None, ...] = ()
        self.log: Log | None = None
        self._records_log: Log | None = None
        self._console: OneRunReader | None = None

    def stamps_now(self) -> tuple[Stamp | None, ...]:
        return tuple(map(stamp_of, (self.path, self.output, self._requirements, self._metadata)))

    @property
    def has_whole_opening(self) -> bool:
        """Whether the file is so long that `opening` can no longer change."""
        return bool(self.stamps and self.stamps[0] and self.stamps[0].size >= _HEAD)

    def opening(self) -> Tracking | None:
        """Reads the run's identity from just the start of the file."""
        with open_content(self.path) as content:
            head = Content(content.read, min(content.size, _HEAD), content.inode, None)
            return WandbReader(self.path, "", self._dialects).read(head)[0].tracking

    def read(self, context: ReadContext, counted_before: int) -> None:
        """Brings `log` up to date. It starts over if `counted_before` has changed."""
        if counted_before != self.reader.counted_before:
            self.reader = WandbReader(self.path, "", self._dialects)
            self._records_log = None
            self.reader.counted_before = counted_before
        before = self.stamps
        self.stamps = self.stamps_now()
        if before[2:] != self.stamps[2:]:
            self._environment = self._read_environment()
        if self.stamps[1] is not None:  # With an output.log, the printed records are not needed.
            self.reader.keeps_printed = False
        if self._records_log is None or before[:1] != self.stamps[:1]:
            self._records_log = None
            with open_content(self.path, lambda done: context.progress(self.path, done)) as content:
                [self._records_log] = self.reader.read(content)
        console = None
        with contextlib.suppress(*READ_ERRORS):  # The records are whole without it.
            console = self._read_console()
        log = with_console(self._records_log, console) if console else self._records_log
        if (own := log.tracking) and own.id and (known := self._environment) != Tracking(""):
            own = own._replace(commit=own.commit or known.commit, packages=known.packages)
            log = dataclasses.replace(log, tracking=own._replace(arguments=known.arguments))
        self.log = log

    def missing_steps(self) -> int:
        """Returns by how many steps the records fall short of the job's closing summary."""
        if self._records_log is None or self._records_log.ending != Ending():
            return 0
        summary = _object_in(self._summary)
        # Until the job exits, its records may lag in a buffer. W&B adds `_wandb` only then.
        last = summary.get("_step") if "_wandb" in summary else None
        return max(last + 1 - self.reader.next_count, 0) if type(last) is int else 0

    def _read_environment(self) -> Tracking:
        """Reads the packages, the commit and the arguments from the files beside the records."""
        metadata = _object_in(self._metadata)
        git, words = metadata.get("git"), metadata.get("args")
        return Tracking(
            "",
            commit=str(git.get("commit") or "") if isinstance(git, dict) else "",
            arguments=tuple(map(str, words)) if isinstance(words, list) else (),
            packages=packages_in(self._requirements),
        )

    def _read_console(self) -> Log | None:
        """Reads what the job printed, from `output.log` or else from the records.

        The file is fresher than the records, but older releases write none when offline.
        """
        if self.stamps[1]:
            if not isinstance(self._console, OutputLogReader):
                self._console = OutputLogReader(self.output, "", self._dialects)
            with open_content(self.output) as content:
                return self._console.read(content)[0]
        if not (printed := self.reader.printed):
            return None
        self._console = self._console or OneRunReader(self.path, "", self._dialects)
        text = Content(lambda at, count: bytes(printed[at : at + count]), len(printed), 0, None)
        return self._console.read(text)[0]


def _object_in(path: str) -> dict[str, Any]:
    with contextlib.suppress(*READ_ERRORS), open_content(path) as content:
        return jsontext.parse_object(content.text.whole()) or {}
    return {}


class OutputLogReader(OneRunReader):
    """Reads `output.log`, which is what a terminal of W&B's own shows of the output."""

    # W&B plays the output on a terminal of its own, and saves what that shows.
    is_scrollback = True


def with_console(log: Log, console: Log) -> Log:
    """Adds the console's progress, last lines and crash to the log of the records.

    The records have the points exactly, so printed ones count only where there are none.
    """
    ending = log.ending
    if console.ending.crash and not ending.finished:
        ending = ending._replace(crash=console.ending.crash, interrupted=False)
    if console.series and not console.positional and not log.series and log.ending != Ending():
        log = dataclasses.replace(log, curves=console.curves)
    progress, (step, total) = log.progress, (console.step or 0, console.progress.max_steps)
    if console.traits.counts_training or (
        log.traits.counts_training and total == progress.max_steps
    ):
        progress = console.progress._replace(max_steps=total or progress.max_steps)
    elif log.step is not None and total and log.step - 1 <= step <= max(total - 1, log.step + 1):
        progress = progress._replace(max_steps=progress.max_steps or total)
    return dataclasses.replace(
        log,
        ending=ending,
        progress=progress._replace(pulse=console.progress.pulse),
        printout=Printout(console.printout.tail, pages=console.printout.pages),
    )
