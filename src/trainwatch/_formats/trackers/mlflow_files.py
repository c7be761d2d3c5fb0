"""Reads a run in MLflow's `mlruns/`, which has a file for each metric, parameter and tag.

mlruns/<experiment>/<run>/meta.yaml       the status and the start time
mlruns/<experiment>/<run>/metrics/loss    a line for each point
mlruns/<experiment>/<run>/params/lr       one value, as text
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache, partial

import numpy as np

from trainwatch._discovery.path_rules import Store
from trainwatch._discovery.stamps import Stamp, stamp_of
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.ingest import IngestHints
from trainwatch._formats.io.appending import LineReader
from trainwatch._formats.io.content import decode, open_content
from trainwatch._formats.io.failures import GONE, READ_ERRORS, FailedReads
from trainwatch._formats.io.file_source import sourced
from trainwatch._formats.io.folders import entries_of
from trainwatch._formats.io.reader import IncompleteError, Sample
from trainwatch._formats.rereading import read_until_settled
from trainwatch._formats.settings import MAX_SIZE, YAML_FILES
from trainwatch._formats.source import (
    MOST_NEARBY,
    Claim,
    JobEnvironment,
    ReadContext,
    SourceOfFiles,
    StoreKind,
)
from trainwatch._formats.trackers import mlflow_runs
from trainwatch._formats.trackers.history import RunFacts, TrackedHistory
from trainwatch._formats.trackers.mlflow_runs import (
    COMMIT_TAG,
    NAME_TAG,
    NOTE_TAG,
    OWN_TAGS,
    PARENT_TAG,
    SCRIPT_TAG,
    MetricPoints,
    Points,
)
from trainwatch._model.inference import FileNote
from trainwatch._model.log import Log, Provenance
from trainwatch._model.problem import Problem, ProblemKind
from trainwatch._model.run import Tracking

_META = "meta.yaml"
_RUN_ID = re.compile(r"[0-9a-f]{32}")
_STATUSES = {"3": "FINISHED", "4": "FAILED", "5": "KILLED"}
_DEEPEST = 8
# MLflow itself allows 8,000 characters.
_LONGEST_VALUE = 32 * 1024
_PLAIN_LINES = re.compile(rb"(?:\d{1,18} \S+ \d{1,18}\n)+")
# MLflow writes each field on a line of its own. A YAML parser would take a third of a run's time.
_FIELD = re.compile(r"(?m)^(\w+): *'?(.*?)'?\s*?$")


def source_key(path: str) -> str | None:
    return path if os.path.basename(path) == _META else None


def store_in(names: Collection[str]) -> Store | None:
    """Recognises a run's folder by its entries, so that the walk takes only `meta.yaml`.

    A logged model's folder looks alike, and has no runs beneath it either. A copy by git or
    through an object store lacks the folders that were empty.
    """
    is_run = _META in names and "metrics" in names and ("params" in names or "tags" in names)
    return Store([_META], has_runs_beneath=False) if is_run else None


def _places(job: JobEnvironment) -> Iterator[str]:
    uri = re.sub("^file:(//)?", "", job.environment.get("MLFLOW_TRACKING_URI", ""))
    yield os.path.join(job.folder, uri if uri and ":" not in uri else "mlruns")


def _experiments(place: str) -> list[str]:
    return [place, *(entry.path for entry in entries_of(place) if entry.name.isdigit())]


def _newest_files(place: str) -> list[str]:
    runs = (
        e.path for top in _experiments(place) for e in entries_of(top) if _RUN_ID.fullmatch(e.name)
    )
    made = {path: stamp.modified for path in runs if (stamp := stamp_of(path))}
    return [os.path.join(path, _META) for path in sorted(made, key=made.__getitem__)[-MOST_NEARBY:]]


STORES = StoreKind(_places, _newest_files, _experiments)


class _MetricFile(LineReader):
    """Follows one metric's lines: `milliseconds value step`, and perhaps a dataset's name."""

    format, label = "mlflow", "MLflow run"
    is_text = False
    has_begun = False

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return False  # Only its place tells what it is.

    def begin(self, again: bool) -> None:
        self.was_rewritten = self.has_begun
        self.has_begun = True
        self._times = list[int]()
        self._values = list[float]()
        self._steps = list[int]()
        self.damaged = 0
        self.is_torn = False

    def feed(self, block: bytes, count: int) -> None:
        if _PLAIN_LINES.fullmatch(block):
            fields = block.split()
            with contextlib.suppress(ValueError):
                self._values += list(map(float, fields[1::3]))
                self._times += map(int, fields[::3])
                self._steps += map(int, fields[2::3])
                return
        for fields in filter(None, map(bytes.split, block.splitlines())):
            try:
                time, value = int(fields[0]), float(fields[1])
                step = int(fields[2]) if len(fields) > 2 else 0
            except (ValueError, IndexError):
                self.damaged += 1
                continue
            if max(abs(time), abs(step)) >> 62:
                self.damaged += 1
            else:
                self._times.append(time)
                self._values.append(value)
                self._steps.append(step)

    def result(self, rest: bytes) -> Sequence[Log]:
        self.is_torn = bool(rest.strip())
        return ()

    def take(self, name: str) -> Points:
        """Returns the points that have come since the last call."""
        times, steps = np.array(self._times, np.int64), np.array(self._steps, np.int64)
        values = np.array(self._values, np.float64)
        self._times = []
        self._values = []
        self._steps = []
        return name, times, steps, values


class MlflowRunSource(SourceOfFiles):
    """Follows one run's folder. Outside the user's paths, it reads points only if wanted."""

    def __init__(self, dialects: Dialects, path: str, root: str, context: ReadContext) -> None:
        self.folder = os.path.dirname(path)
        self._dialects = dialects.corrected(context.corrections)
        self._path = path
        self._context = context
        self._claim = Claim(0)
        self._is_wanted = False
        self._stamps: dict[str, Stamp | None] = {}
        self._facts: RunFacts | None = None
        self._parameters: dict[str, str] = {}
        # The files of the user's tags and note, by name. MLflow rewrites them in place.
        self._written: dict[str, str] = {}
        self._log: Log | None = None
        self._failures = FailedReads(context)
        self._begin(IngestHints())

    def set_files(self, files: Mapping[str, Claim]) -> None:
        self._claim = files.get(self._path, Claim(0))

    def changed(self, thorough: bool) -> bool:
        facts = self._facts
        is_over = facts is not None and facts.ending != mlflow_runs.ending_of("RUNNING")
        paths = [self._path] if is_over and not thorough else self._stamps
        return any(stamp_of(p) != self._stamps[p] for p in paths) or self._failures.need_a_poll

    def logs(self) -> Sequence[Log]:
        return [self._log] if self._log else []

    def problems(self) -> Sequence[Problem]:
        if not self._is_wanted and self._claim is Claim.NEARBY:
            return ()
        damaged = ((path, file.damaged) for path, file in self._files.items() if file.damaged)
        cause = "has a line that is not a time, a value and a step; skipped"
        skipped = [Problem(path, cause, ProblemKind.SKIPPED, count - 1) for path, count in damaged]
        return [*self._failures.problems(), *skipped]

    def watch_paths(self) -> Sequence[str]:
        return [self.folder, *dict.fromkeys(map(os.path.dirname, self._files))]

    def previews(self) -> Sequence[Tracking]:
        return [self._facts.with_output_folder] if self._facts and not self._is_wanted else []

    def want(self, ids: Collection[str]) -> None:
        self._is_wanted = True

    def refusal(self) -> FileNote | None:
        is_read = self._facts is not None or self._failures.paths
        return None if is_read else FileNote(self._path, False, "is of no run, or of a deleted one")

    def read(self) -> None:
        before = self._stamps
        self._stamps = {self._path: stamp_of(self._path)}
        try:
            self._facts = self._read_facts(before) if self._claim else None
            self._failures.clear(self._path)
        except GONE:
            self._facts = None
        except READ_ERRORS as error:
            self._failures.add(self._path, error)
        if (facts := self._facts) is None:
            self._log = None
            return
        self._is_wanted |= self._claim is not Claim.NEARBY
        if self._is_wanted:
            read_until_settled(
                lambda: self._read_points(facts, before), lambda: self._begin(self._history.hints)
            )

    def _begin(self, hints: IngestHints) -> None:
        self._history = TrackedHistory(self._dialects, hints)
        self._points = MetricPoints(self._history)
        self._files: dict[str, _MetricFile] = {}

    def _read_facts(self, before: Mapping[str, Stamp | None]) -> RunFacts | None:
        """Reads the identity, settings and status. Returns None for a model or a deleted run."""
        for name in ("params", "tags"):
            folder = os.path.join(self.folder, name)
            self._stamps[folder] = stamp_of(folder)
        self._stamps |= {path: stamp_of(path) for path in self._written.values()}
        if self._facts and all(before.get(path) == stamp for path, stamp in self._stamps.items()):
            return self._facts
        with open_content(self._path) as content:
            meta = dict(_FIELD.findall(decode(content.text.read(0, MAX_SIZE))))
        if "lifecycle_stage" not in meta and "model_id" not in meta:
            raise IncompleteError("does not say what state its run is in")
        if "model_id" in meta or meta["lifecycle_stage"] == "deleted":
            return None
        experiment = os.path.dirname(self.folder)
        tags = dict(self._walk("tags"))
        parent, title, script = (
            _value(tags[tag]) if tag in tags else "" for tag in (PARENT_TAG, NAME_TAG, SCRIPT_TAG)
        )
        self._written = {
            n: p for n, p in tags.items() if n == NOTE_TAG or not n.startswith(OWN_TAGS)
        }
        self._stamps |= {path: stamp_of(path) for path in self._written.values()}
        written = {name: _value(path) for name, path in self._written.items()}
        above = _text(experiment, parent, "tags", NAME_TAG) if _RUN_ID.fullmatch(parent) else ""
        if not title and meta.get("run_name"):
            title = str(YAML_FILES.read(self._path)[0].values.get("run_name") or "")
        began = meta.get("start_time", "")
        project, working_folder = _about(experiment, stamp_of(os.path.join(experiment, _META)))
        tracking = Tracking(
            id=os.path.basename(self.folder),
            name="/".join(filter(None, (above, title))),
            project=project,
            parent=parent,
            began=int(began) / 1000 if re.fullmatch(r"\d{1,18}", began) else None,
            working_folder=working_folder,
            script=script,
            commit=_value(tags[COMMIT_TAG]) if COMMIT_TAG in tags else "",
            tags=mlflow_runs.tags_of(written),
            note=written.get(NOTE_TAG, ""),
        )
        # One that was empty may have been caught between its making and its writing.
        known = self._parameters
        self._parameters = {
            name: known.get(name) or _value(path) for name, path in self._walk("params")
        }
        status = meta.get("status", "")
        return RunFacts(
            tracking,
            mlflow_runs.settings_of(self._parameters),
            mlflow_runs.ending_of(_STATUSES.get(status, status)),
            (os.path.join(self.folder, "artifacts"),),
        )

    def _read_points(self, facts: RunFacts, before: Mapping[str, Stamp | None]) -> None:
        new = self._new_points(before)
        if new is None:
            self._begin(self._history.hints)
            new = self._new_points(before)
        self._history.configure(facts.settings.values)
        self._points.add(new or ())
        log = self._points.log(facts)
        modified = log.launch.last_wall_time or facts.tracking.began or 0.0
        provenance = Provenance(
            key=self._path,
            path=self.folder,
            folder=self.folder,
            format=_MetricFile.format,
            label=_MetricFile.label,
            modified=modified,
        )
        self._log = sourced(log, provenance._replace(is_outside=self._claim is Claim.NEARBY))

    def _new_points(self, before: Mapping[str, Stamp | None]) -> list[Points] | None:
        """Returns what the metrics' files have gained, or None if one has lost anything."""
        files = dict(self._walk("metrics"))
        new = []
        if gone := self._files.keys() - set(files.values()):
            for path in gone:
                self._failures.clear(path)
            return None
        for name, path in files.items():
            self._stamps[path] = stamp_of(path)
            if path in self._files and self._stamps[path] == before.get(path):
                continue
            file = self._files.setdefault(path, _MetricFile(path, "", self._dialects))
            try:
                had_points = file.offset > 0
                with open_content(path, partial(self._context.progress, self._path)) as content:
                    file.read(content)
                if file.was_rewritten and had_points:
                    return None
                file.was_rewritten = False
                new.append(file.take(name))
                if file.is_torn:
                    raise IncompleteError("ends in the middle of a line, which is left out")
                self._failures.clear(path)
            except READ_ERRORS as error:
                self._failures.add(path, error)
        return new

    def _walk(self, top: str, within: str = "") -> Iterator[tuple[str, str]]:
        """Yields the name and path of each file under `top`. A slash in a name is a folder."""
        folder = os.path.normpath(os.path.join(self.folder, top, within))
        if folder not in self._stamps:
            self._stamps[folder] = stamp_of(folder)
        for entry in sorted(entries_of(folder), key=lambda entry: entry.name):
            if entry.name.startswith("."):
                continue
            if entry.is_file(follow_symlinks=False):
                yield within + entry.name, entry.path
            elif entry.is_dir(follow_symlinks=False) and within.count("/") < _DEEPEST:
                yield from self._walk(top, f"{within}{entry.name}/")


@lru_cache(maxsize=64)
def _about(experiment: str, stamp: Stamp | None) -> tuple[str, str]:
    """Returns an experiment's name, as of that stamp, and the folder that holds its store."""
    name: str = dict(_FIELD.findall(_text(experiment, _META))).get("name", "")
    return name, os.path.dirname(os.path.dirname(os.path.realpath(experiment)))


def _value(path: str) -> str:
    """Returns a parameter or a tag. A listing has just shown that its file is a regular one."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | os.O_NOFOLLOW)
        with open(descriptor, "rb", buffering=0) as file:
            return decode(file.read(_LONGEST_VALUE) or b"")
    return ""


def _text(*parts: str) -> str:
    with contextlib.suppress(*READ_ERRORS), open_content(os.path.join(*parts)) as content:
        return decode(content.read(0, MAX_SIZE))
    return ""
