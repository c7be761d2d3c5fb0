"""All the trainer states of one output folder, of which the current one is read."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence

from trainwatch._discovery.stamps import Stamp, stamp_of
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.huggingface.output_folder import CHECKPOINT, STATE, output_folder_of
from trainwatch._formats.huggingface.trainer_state import TrainerStateReader
from trainwatch._formats.huggingface.traits import NAME
from trainwatch._formats.io.content import open_content
from trainwatch._formats.io.failures import GONE, READ_ERRORS, FailedReads, Grace
from trainwatch._formats.io.file_source import sourced
from trainwatch._formats.io.folders import entries_of
from trainwatch._formats.source import Claim, ReadContext, SourceOfFiles
from trainwatch._model.log import Log, Provenance
from trainwatch._model.problem import Problem


def state_source_key(path: str) -> str | None:
    return os.path.join(output_folder_of(path), STATE) if os.path.basename(path) == STATE else None


class TrainerStateSource(SourceOfFiles):
    def __init__(self, dialects: Dialects, key: str, root: str, context: ReadContext) -> None:
        self.folder = os.path.dirname(key)
        self._key, self._context = key, context
        self._reader = TrainerStateReader(key, root, dialects)
        self._stamps: dict[str, Stamp | None] = {}
        self._log: Log | None = None
        self._log_stamp: Stamp | None = None
        self._failures, self._rotated = FailedReads(context), Grace(context)

    def set_files(self, files: Mapping[str, Claim]) -> None:
        for path in self._stamps.keys() - files.keys():
            self._failures.clear(path)
        self._stamps = {path: self._stamps.get(path) for path in files}

    def changed(self, thorough: bool) -> bool:
        """Older saves seldom change, so only a thorough look takes them in."""
        stamps, current = self._stamps, self._log.provenance.path if self._log else self._key
        for path in stamps if thorough else {current, self._key, *self._failures.paths}:
            if path in stamps and stamp_of(path) != stamps[path]:
                return True
        return self._rotated.has_run_out or self._failures.need_a_poll

    def logs(self) -> Sequence[Log]:
        return [self._log] if self._log else []

    def problems(self) -> Sequence[Problem]:
        return self._failures.problems()

    def watch_paths(self) -> Sequence[str]:
        return (self.folder,)

    def read(self) -> None:
        before, self._stamps = self._stamps, {path: stamp_of(path) for path in self._stamps}
        stamps = {path: stamp for path, stamp in self._stamps.items() if stamp}
        older = {p for p, s in stamps.items() if s == before[p] and s.modified < self._modified}
        tried = []
        for path in sorted(stamps, key=lambda p: (stamps[p].modified_ns, stamps[p].size, p))[::-1]:
            if path in older and self._holds_on(stamps):
                break
            tried.append(path)
            if self._read(path, stamps[path], only_if_longer=False):
                self._rotated.cancel()
                tried += self._read_continuation(stamps)
                break
        else:
            self._log = self._log if self._holds_on(stamps) else None
        for path in set(self._failures.paths).difference(tried):
            self._failures.clear(path)

    @property
    def _modified(self) -> float:
        return self._log.provenance.modified if self._log else 0.0

    def _holds_on(self, stamps: Mapping[str, Stamp]) -> bool:
        """Whether what was read stays, though its file is damaged or gone."""
        if self._log is None:
            return False
        if (path := self._log.provenance.path) in stamps:
            return path in self._failures.paths
        if not stamps and not any(CHECKPOINT.fullmatch(e.name) for e in entries_of(self.folder)):
            return False
        # As it ends, Trainer may delete its last save and keep the best. The run stays finished.
        return self._rotated.lasts() or (self._log.ending.finished and bool(stamps))

    def _read_continuation(self, stamps: Mapping[str, Stamp]) -> list[str]:
        """After `scp -r` the newest may be any of them, so one that continues it wins."""
        size, tried = self._log_stamp.size if self._log_stamp else 0, []
        for path in sorted(stamps, key=lambda path: (-stamps[path].size, path)):
            if stamps[path].size <= size:
                break
            tried.append(path)
            if self._read(path, stamps[path], only_if_longer=True):
                break
        return tried

    def _read(self, path: str, stamp: Stamp, only_if_longer: bool) -> bool:
        reader = self._reader
        if self._log and (path, stamp) == (self._log.provenance.path, self._log_stamp):
            return True
        try:
            with open_content(path, lambda done: self._context.progress(path, done)) as content:
                if only_if_longer and not reader.is_continued_by(content):
                    return False
                [log] = reader.read(content)
        except GONE:
            self._failures.clear(path)
            return False
        except READ_ERRORS as error:
            self._failures.add(path, error)
            return False
        self._failures.clear(path)
        whence = Provenance(
            self._key, path, self.folder, reader.format, reader.label, stamp.modified
        )
        traits = log.traits._replace(family=NAME, marks_output_folder=True)
        self._log, self._log_stamp = sourced(dataclasses.replace(log, traits=traits), whence), stamp
        return True
