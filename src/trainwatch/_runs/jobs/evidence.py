"""Whether a running job trains, where its command line does not say."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from trainwatch._discovery.stamps import stamp_of
from trainwatch._formats import registry
from trainwatch._formats.io.failures import READ_ERRORS
from trainwatch._formats.pane.request import PaneRequest
from trainwatch._formats.source import JobEnvironment
from trainwatch._model.log import Process
from trainwatch._system.jobs import RunningJob
from trainwatch._system.outputs import files_written_by
from trainwatch._system.tmux import TmuxError

# Looks come at once for a young job, and then ever more seldom.
_SECONDS_BETWEEN_LOOKS = (1.0, 30.0)
_SHARE_OF_AGE = 0.1
# A terminal's time of last output is this coarse.
_TERMINAL_GRAIN_SECONDS = 10.0


@dataclass
class _Findings:
    due: float = 0.0
    stamps: object = None
    prints_metrics: bool = False
    open_logs: tuple[str, ...] = ()
    open_files: tuple[str, ...] = ()


class JobEvidence:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.gpu_pids: Collection[int] = ()
        self._clock = clock
        self._findings: dict[Process, _Findings] = {}

    def keep_only(self, jobs: Sequence[RunningJob]) -> None:
        self._findings = {
            j.process: self._findings[j.process] for j in jobs if j.process in self._findings
        }

    def trains(self, job: RunningJob) -> bool:
        if job.command.says_training or not job.pids.isdisjoint(self.gpu_pids):
            return True
        found = self._about(job)
        return found.prints_metrics or bool(found.open_logs)

    def log_folders(self, job: RunningJob) -> list[str]:
        """Of the metric files that it keeps open."""
        return list(dict.fromkeys(map(os.path.dirname, self._about(job).open_logs)))

    def whereabouts(self, job: RunningJob) -> JobEnvironment:
        return JobEnvironment(job.folder, job.places, self._about(job).open_files)

    def _about(self, job: RunningJob) -> _Findings:
        found, now = self._findings.setdefault(job.process, _Findings()), self._clock()
        if now >= found.due:
            least, most = _SECONDS_BETWEEN_LOOKS
            found.due = now + min(max(_SHARE_OF_AGE * (now - job.process.started), least), most)
            written = tuple(path for pid in sorted(job.pids) for path in files_written_by(pid))
            found.open_files = written
            found.open_logs = found.open_logs or tuple(filter(registry.is_metrics_file, written))
            if not (job.command.says_training or found.prints_metrics):
                found.prints_metrics = self._has_news(job, found) and _prints_metrics(job)
        return found

    def _has_news(self, job: RunningJob, found: _Findings) -> bool:
        paths = filter(None, (*job.outputs.files, job.outputs.terminal))
        stamps, before = [stamp for path in paths if (stamp := stamp_of(path))], found.stamps
        found.stamps = stamps
        recent = self._clock() - _TERMINAL_GRAIN_SECONDS - _SECONDS_BETWEEN_LOOKS[1]
        return stamps != before or any(stamp.modified > recent for stamp in stamps)


def pane_request(job: RunningJob) -> PaneRequest | None:
    pane, terminal = job.outputs.pane, job.outputs.terminal
    if not (pane and terminal):
        return None
    key = f"tmux:{pane.target}:{job.process.pid}"
    return PaneRequest(key, pane, job.process, terminal, job.typed_names)


def _prints_metrics(job: RunningJob) -> bool:
    with contextlib.suppress(*READ_ERRORS, TmuxError):
        if any(map(registry.shows_training, job.outputs.files)):
            return True
        return (pane := pane_request(job)) is not None and registry.pane_shows_training(pane)
    return False
