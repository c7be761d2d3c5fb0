"""Binds the tmux panes of jobs that have exited to the runs that they left unfinished.

No process is left to say which pane is whose. So a pane counts if its command names the run's
folder, or if its shell works in or above that folder and it shows the run's values.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence

from trainwatch._discovery.path_rules import is_within
from trainwatch._discovery.stamps import stamp_of
from trainwatch._formats import registry
from trainwatch._model.past_output import PastOutput
from trainwatch._model.problem import Problem, ProblemKind
from trainwatch._model.run import ObservedRun
from trainwatch._model.status import StatusReason
from trainwatch._runs.folders import RunFolder
from trainwatch._runs.jobs.homes import HomeFinder
from trainwatch._runs.matching.facts import Binding, FolderRelation, Home
from trainwatch._system import tmux
from trainwatch._system.command_lines import output_folders_in
from trainwatch._system.jobs import RunningJob

_MOST_PANES = 32
# A tmux that hangs holds up each try for seconds.
_MOST_TRIES = 3
# A terminal's time of last output is this coarse.
_GRAIN_SECONDS = 10.0
_ENDS_ON_RECORD = (StatusReason.CRASH, StatusReason.INTERRUPT, StatusReason.END_MARK_TOO_EARLY)


class PastPanes:
    """Looks through the panes once, when the runs have first been read. Later jobs are watched."""

    def __init__(self, homes: HomeFinder) -> None:
        self.bindings: dict[str, Binding] = {}
        self.problems: list[Problem] = []
        self._homes = homes
        self._tries_left = _MOST_TRIES

    def poll(
        self,
        folders: Mapping[str, RunFolder],
        jobs: Sequence[tuple[RunningJob, Home]],
        is_all_read: bool,
    ) -> None:
        """Finds the panes once all is read, and drops one when a job starts in its place."""
        if self._tries_left and is_all_read:
            self._tries_left -= 1
            runs = [run for folder in folders.values() for run in folder.runs]
            self._look(runs, busy={job.outputs.terminal for job, _ in jobs})
        if self.bindings:
            taken = {home.folder for _, home in jobs}
            self.bindings = {k: b for k, b in self.bindings.items() if b.home.folder not in taken}

    def _look(self, runs: Sequence[ObservedRun], busy: Collection[str | None]) -> None:
        """Binds the panes. If tmux fails, those found so far stay and the next poll tries again."""
        self.problems = []
        try:
            if not runs or any(map(_is_unended, runs)):
                for key, binding in self._found(runs, busy):
                    self.bindings[key] = binding
        except tmux.TmuxError as error:
            cause = f"{error}, so a crash that was printed only in a pane is not shown"
            self.problems = [Problem("tmux", cause, ProblemKind.UNREADABLE)] if runs else []
        else:
            self._tries_left = 0

    def _found(
        self, runs: Sequence[ObservedRun], busy: Collection[str | None]
    ) -> Iterator[tuple[str, Binding]]:
        self._homes.refresh()
        near = (
            (stamp.modified, pane)
            for pane in tmux.idle_panes()
            if self._homes.respelled(pane.folder) or self._homes.is_above(pane.folder)
            if pane.terminal not in busy and (stamp := stamp_of(pane.terminal))
        )
        oldest = min((run.timing.updated for run in runs if _is_unended(run)), default=0.0)
        bound = set[str]()
        for touched, pane in sorted(near, reverse=True)[:_MOST_PANES]:
            if touched + _GRAIN_SECONDS < oldest:
                return
            with contextlib.suppress(tmux.PaneGoneError):
                if output := registry.last_training_in_pane(tmux.shell_lines(pane)):
                    output = output._replace(pane=pane.id, folder=pane.folder, written=touched)
                    binding = self._binding(output, runs)
                    if binding and binding.home.folder not in bound:
                        if binding.home.relation is FolderRelation.OUTPUT_DIR:
                            bound.add(binding.home.folder)
                        yield f"tmux:{pane.id}:past", binding

    def _binding(self, output: PastOutput, runs: Sequence[ObservedRun]) -> Binding | None:
        """`output.written` is when its pane was last touched, which may be long after its job."""
        named = output_folders_in(output.command, output.folder)
        here = self._homes.respelled(output.folder)
        place = self._homes.respelled(named[0]) if named else here
        if named and not (place and os.path.isdir(place)):
            return None
        within = [r for r in runs if place is None or is_within(str(r.path), place)]
        earlier = [r for r in within if r.timing.updated <= output.written + _GRAIN_SECONDS]
        if not any(map(_is_unended, earlier)) and (runs or place is None):
            return None
        if named and place and all(str(run.path) == place for run in within):
            home = Home(place, FolderRelation.OUTPUT_DIR)
        elif here:
            home = Home(here, FolderRelation.WORKING_DIR)
        else:
            home = Home(output.folder, FolderRelation.ANCESTOR)
        # Dated just before the run's own files, it cannot supersede a launch that came after it.
        written = min((run.timing.updated - 1 for run in within), default=output.written)
        return Binding(home, past=output._replace(written=written))


def _is_unended(run: ObservedRun) -> bool:
    return run.status != "finished" and run.status_reason not in _ENDS_ON_RECORD
