"""Two writers of one job are one run, though no name, step or loss ties them together."""

import pytest

from support.events import write_timed
from support.runs import NOW, jsonl, read, write

SCORES = (0.31207, 0.52841, 0.60112, 0.59034, 0.64871)


def write_table(path, scores=SCORES, at=NOW):
    records = [{"epoch": epoch, "val_map": score} for epoch, score in enumerate(scores, 1)]
    return write(path, jsonl(records), at=at)


def write_board(folder, scores=SCORES, at=NOW):
    rows = [("Eval/mAP", 50 * n, score, at - 60 * (5 - n)) for n, score in enumerate(scores, 1)]
    write_timed(folder, rows, 1)


def test_a_logger_inside_each_trial_is_of_that_trial(tmp_path):
    for trial in range(2):
        scores = [score + trial / 10 for score in SCORES]
        write_table(tmp_path / f"trial_{trial}" / "log.jsonl", scores)
        write_board(tmp_path / f"trial_{trial}" / "boards" / "a", scores)
    runs = read(tmp_path).runs
    assert [(run.name, len(run.sources)) for run in runs] == [("trial_0", 2), ("trial_1", 2)]


@pytest.mark.parametrize(
    "other",
    [{"at": NOW - 5000}, {"scores": (*SCORES[:3], 0.7, 0.8)}, {"scores": SCORES[:3]}],
    ids=["run again with its seed", "a branch", "a shorter job"],
)
def test_another_job_that_begins_alike_stays_apart(tmp_path, other):
    write_table(tmp_path / "a" / "log.jsonl")
    write_board(tmp_path / "b", **other)
    assert len(read(tmp_path).runs) == 2


def test_events_that_fit_two_tables_join_neither(tmp_path):
    for name in "ab":
        write_table(tmp_path / name / "log.jsonl")
    write_board(tmp_path / "c")
    assert len(read(tmp_path).runs) == 3


def test_the_folds_of_two_writers_are_paired(tmp_path):
    lines = "epoch,loss\n"
    for fold in range(2):
        losses = [(2 + fold / 8) / epoch for epoch in range(1, 7)]
        lines += "".join(f"{epoch},{loss}\n" for epoch, loss in enumerate(losses, 1))
        rows = [("CE/loss", n, v, NOW - 2000 + 1000 * fold + n) for n, v in enumerate(losses, 1)]
        write_timed(tmp_path, rows, fold)
    write(tmp_path / "results.csv", lines, at=NOW - 994)
    assert [len(run.sources) for run in read(tmp_path).runs] == [2, 2]
