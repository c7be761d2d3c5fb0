"""The tracker with sources and readers that it has never heard of."""

import itertools
import json
import os
from types import SimpleNamespace

import pytest

from trainwatch._formats import registry
from trainwatch._formats.ingest import Ingest
from trainwatch._formats.io.file_source import sourced
from trainwatch._formats.source import SourceKind, SourceOfFiles
from trainwatch._formats.tables.csv_reader import CsvReader
from trainwatch._model.log import Provenance
from trainwatch._model.problem import ProblemKind
from trainwatch._model.traits import Traits
from trainwatch._monitor.events import EventFinder
from trainwatch._monitor.options import Options
from trainwatch._monitor.pipeline import Pipeline

from support.runs import (
    NOW,
    Clock,
    append,
    closing,
    console,
    following,
    history,
    jsonl,
    only,
    write,
    write_state,
)


class Ledger(SourceOfFiles):
    """One file of many runs, each with a folder of its own: `{"name": [loss, ...]}`."""

    failing = None

    def __init__(self, path, root, context):
        self.path, self.folder, self.text = path, os.path.dirname(path), None

    def __getattribute__(self, name):
        if name == Ledger.failing:
            raise ZeroDivisionError("unforeseen")
        return super().__getattribute__(name)

    def set_files(self, files):
        assert list(files) == [self.path]

    def changed(self, thorough):
        with open(self.path) as file:
            return file.read() != self.text

    def read(self):
        with open(self.path) as file:
            self.text = file.read()

    def logs(self):
        for name, losses in json.loads(self.text).items():
            draft, folder = Ingest(registry.DIALECTS), os.path.join(self.folder, name)
            for step, loss in enumerate(losses, 1):
                draft.points.put(step, {"loss": loss})
            yield sourced(
                draft.log(Traits()), Provenance(folder, self.path, folder, "ledger", "", NOW)
            )

    def problems(self):
        return []

    def watch_paths(self):
        return [self.folder]


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    kind = SourceKind(lambda path: path if path.endswith(".ledger") else None, Ledger)
    monkeypatch.setattr(registry, "SOURCE_KINDS", (kind, *registry.SOURCE_KINDS))
    return Pipeline(Options((str(tmp_path),)), live=True, clock=Clock())


def steps(snapshot):
    return {run.name: run.step for run in snapshot.runs}


def all_problems(snapshot):
    return {*snapshot.problems, *(problem for run in snapshot.runs for problem in run.problems)}


def test_one_registration_adds_a_source_of_any_number_of_runs(tmp_path, pipeline):
    for runs in ({"a": [2]}, {"a": [2, 1], "b": [3]}, {"b": [3, 2]}, {}):
        write(tmp_path / "all.ledger", json.dumps(runs))
        assert steps(pipeline.refresh()) == {name: len(losses) for name, losses in runs.items()}


@pytest.mark.parametrize(
    "method", ["set_files", "changed", "read", "logs", "problems", "watch_paths"]
)
def test_whatever_a_source_raises_is_its_own_problem(tmp_path, pipeline, monkeypatch, method):
    ledger = write(tmp_path / "all.ledger", '{"a": [2]}')
    pipeline.refresh()
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "failing", method)
        write(ledger, '{"a": [2, 1]}')
        write_state(tmp_path / "other", history(50))
        snapshot = pipeline.refresh()
    assert steps(snapshot) == {"a": 1, "other": 50}
    [problem] = all_problems(snapshot)
    assert (problem.path, problem.kind) == (str(ledger), ProblemKind.INTERNAL)
    write(ledger, '{"a": [2, 1, 1]}')
    snapshot = pipeline.refresh()
    assert (steps(snapshot)["a"], all_problems(snapshot)) == (3, set())


def test_a_source_need_be_no_file_and_may_fail_to_open(tmp_path, pipeline):
    draft, attempts = Ingest(registry.DIALECTS), []
    whence = Provenance("memory", "memory", "/nowhere/job", "memory", "", NOW)

    def connect():
        attempts.append("connect")
        if len(attempts) == 1:
            raise ConnectionError("not yet")
        return SimpleNamespace(
            folder=whence.folder,
            changed=lambda thorough: True,
            read=lambda: draft.points.put(max(draft.step, 0) + 1, {"loss": 1.0}),
            logs=lambda: [sourced(draft.log(Traits()), whence)],
            problems=list,
            watch_paths=list,
        )

    pipeline.index.follow("memory", connect)
    assert [steps(pipeline.refresh()) for _ in range(2)] == [{"job": 1}, {"job": 2}]
    assert len(attempts) == 2


def test_a_reader_that_fails_keeps_its_last_good_data(tmp_path, pipeline, monkeypatch):
    path = write(tmp_path / "a.csv", "step,loss\n1,2\n")
    pipeline.refresh()
    with monkeypatch.context() as patch:
        patch.setattr(CsvReader, "feed", lambda *given: 1 / 0)
        append(path, "2,1\n")
        run = only(pipeline.refresh())
    assert (run.step, "ZeroDivisionError" in run.problems[0].message) == (1, True)
    append(path, "3,1\n")
    assert only(pipeline.refresh()).series["loss"].steps.tolist() == [1, 2, 3]


def test_a_runs_key_is_the_same_in_any_order_of_discovery_and_its_end_is_told_once(tmp_path):
    records = [*history(50), closing(50)]
    writers = (
        lambda folder: write_state(folder, records, at=NOW),
        lambda folder: write(folder / "a.log", console(records, 1000), at=NOW),
        lambda folder: write(folder / "log.jsonl", jsonl(records), at=NOW),
    )
    keys = set()
    for number, order in enumerate(itertools.permutations(writers)):
        folder, finder, events = tmp_path / str(number), EventFinder(), []
        pipeline = following(folder)
        for writer in order:
            writer(folder)
            events += finder.events(snapshot := pipeline.refresh())
        keys.add(os.path.relpath(only(snapshot).key, folder))
        assert [event.kind for event in events] == ["end"]
    assert len(keys) == 1
