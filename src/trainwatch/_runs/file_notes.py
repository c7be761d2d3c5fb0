"""Says what each file was taken for, or why it was passed over. `--explain` and Details show it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from trainwatch._discovery.listing import why_passed_over
from trainwatch._discovery.path_rules import is_within
from trainwatch._discovery.tree import Tree
from trainwatch._formats import registry
from trainwatch._formats.io.folders import entries_of
from trainwatch._model.inference import FileNote
from trainwatch._model.run import ObservedRun
from trainwatch._runs.folders import RunFolder
from trainwatch._runs.sources import FollowedSource, SourceTable
from trainwatch._text.formatting import natural_order


class FileNotes:
    """Works out the notes for one moment. It lists folders again, so it runs only on request."""

    def __init__(
        self,
        tree: Tree,
        sources: SourceTable,
        folders: Iterable[RunFolder],
        runs: Sequence[ObservedRun],
        hidden: Mapping[str, str],
    ) -> None:
        """`runs` have their final names. `hidden` says why a log is in no folder, by its key."""
        self._tree, self._sources, self._hidden = tree, sources, hidden
        self._run_of_log = {key: run.name for run in runs for key in (run.key, *run.aliases)}
        scored = (run for run in runs if run.late_metrics)
        self._run_of_log |= {
            one.path: run.name
            for run in scored
            for one in run.sources
            if one.path not in self._run_of_log
        }
        # The files and folders that serve a run, though they are no logs.
        self._uses: dict[str, str] = {}
        for followed in (one for folder in folders for one in folder.followed):
            self._uses |= dict.fromkeys(followed.settings_paths, "is read as settings")
            self._uses |= dict.fromkeys(followed.sample_folders, "is searched for samples")
        for checkpoint in (one for run in runs for one in run.checkpoints):
            text = f"is a checkpoint, of step {checkpoint.step:,}"
            self._uses |= dict.fromkeys(checkpoint.paths, text)

    def beneath(self, places: Sequence[str]) -> list[FileNote]:
        """Returns the notes on these files and folders, and on all that they hold."""

        def is_wanted(path: str) -> bool:
            return any(is_within(path, place) for place in places)

        notes: dict[str, FileNote] = {}
        for source in self._sources.by_key.values():
            # A log outside the user's paths has no other way into the list.
            shown = (log.provenance.folder for log in source.logs if log.key in self._run_of_log)
            if (
                is_wanted(source.key)
                or any(map(is_wanted, (*source.files, *shown)))
                or "" in places
            ):
                notes |= {note.path: note for note in self._of_source(source)}
        for folder in filter(is_wanted, self._tree.folders):
            if not self._is_within_a_use(folder):
                for note in list(self._of_folder(folder, notes)):
                    notes.setdefault(note.path, note)
        return sorted(notes.values(), key=lambda note: natural_order(note.path))

    def _is_within_a_use(self, path: str) -> bool:
        while path not in self._uses:
            if (above := os.path.dirname(path)) == path:
                return False
            path = above
        return True

    def _of_source(self, source: FollowedSource) -> Iterator[FileNote]:
        by_path: dict[str, list[str]] = {}
        for log in source.logs:
            path, label = log.provenance.path, log.provenance.label
            if name := self._run_of_log.get(log.key):
                by_path.setdefault(path, [label]).append(name)
            elif log.key in self._hidden:
                yield FileNote(path, False, f"is not shown, because {self._hidden[log.key]}")
            else:
                yield FileNote(path, False, f"has no metric as a {label}, and fits no run here")
        for path, (label, name, *others) in by_path.items():
            runs = f"{len(others) + 1:,} runs" if others else f"the run {name}"
            yield FileNote(path, True, f"is read as {label}, for {runs}")
        noted = {log.provenance.path for log in source.logs}
        for problem in source.problems:
            if problem.path not in noted:
                yield FileNote(problem.path, False, problem.message, hint=problem.hint)
        is_silent = not (source.logs or source.problems or self._is_within_a_use(source.key))
        if is_silent and (refusal := source.refusal()):
            yield refusal

    def _of_folder(self, folder: str, noted: Mapping[str, FileNote]) -> Iterator[FileNote]:
        """Yields a note on each other entry, but only one for those passed over for one reason."""
        entries = sorted(entries_of(folder), key=lambda entry: natural_order(entry.name))
        names = {entry.name for entry in entries}
        passed_over: dict[str, list[str]] = {}
        root = self._tree.folders[folder].root
        for entry in entries:
            if entry.path in self._uses:
                yield FileNote(entry.path, True, self._uses[entry.path])
            elif entry.path not in noted and entry.path not in self._tree.folders:
                if folder in noted and noted[folder].is_used:
                    continue  # The folder as a whole is one log.
                if note := registry.note_on_unread_tracker(entry.path):
                    yield note
                    continue
                source = self._sources.of_file(entry.path)
                if source and source.logs and entry.path in source.files:
                    why = f"is not needed beside {source.logs[0].provenance.path}"
                elif source and entry.path in source.files:
                    why = "has nothing to show yet"
                else:
                    why = why_passed_over(entry, names, root, registry.FILE_RULES)
                passed_over.setdefault(why, []).append(entry.path)
        for why, paths in passed_over.items():
            yield FileNote(paths[0], False, why, others=len(paths) - 1)
