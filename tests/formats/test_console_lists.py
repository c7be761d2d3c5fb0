"""Consoles that print a list of results, whose first number need not stand for the rest."""

import numpy as np
import pytest

from support.runs import NOW, read, read_one, write

HELD_OUT = [1.231, 1.122, 1.013, 0.904, 0.955, 0.976]


def epochs(after, count=6, first=1):
    return "".join(f"Epoch {n} loss {1 / n:.4f}{after(n)}\n" for n in range(first, count + 1))


def run_of(folder, text):
    write(folder / "train.log", text.encode(), at=NOW)
    return read_one(folder)


def values(run, name):
    return run.series[name].values.tolist()


@pytest.mark.parametrize("item", ["{}", "np.float64({})", "tensor({}, device='cuda:0')"])
@pytest.mark.parametrize("name", ["val_acc", "val_losses"])
@pytest.mark.parametrize("gap", ["\n", " "])
def test_a_growing_list_gives_its_newest_number(tmp_path, item, name, gap):
    text = epochs(lambda n: f"{gap}{name}: [{', '.join(map(item.format, HELD_OUT[:n]))}]")
    run = run_of(tmp_path, text)
    assert run.series[name].steps.tolist() == [1, 2, 3, 4, 5, 6]
    assert (values(run, name), run.problems) == (HELD_OUT, ())


@pytest.mark.parametrize(("item", "comma"), [("{}", ","), ("{} ", " "), ("'{}'", ", ")])
def test_a_growing_list_with_other_punctuation(tmp_path, item, comma):
    text = epochs(lambda n: f"\nval_loss: [{comma.join(map(item.format, HELD_OUT[:n]))}]")
    assert values(run_of(tmp_path, text), "val_loss") == HELD_OUT


def test_two_growing_lists_on_one_line(tmp_path):
    scores = [0.5, 0.6, 0.7, 0.8, 0.75, 0.7]
    run = run_of(tmp_path, epochs(lambda n: f"\nval_loss: {HELD_OUT[:n]} val_acc: {scores[:n]}"))
    assert (values(run, "val_loss"), values(run, "val_acc")) == (HELD_OUT, scores)


def test_a_growing_list_in_a_log_that_begins_at_a_resume(tmp_path):
    run = run_of(tmp_path, epochs(lambda n: f"\nval_loss: {HELD_OUT[:n]}", first=4))
    assert values(run, "val_loss") == HELD_OUT[3:]


def test_a_list_that_outgrows_the_longest_record(tmp_path):
    history = [2 + 1 / n for n in range(1, 1001)]
    run = run_of(tmp_path, epochs(lambda n: f"\nval_loss: {history[:n]}", 1000, first=850))
    assert values(run, "val_loss") == history[849:]


def test_a_growing_array_that_wraps_gives_no_old_value_and_is_reported(tmp_path):
    history = np.array([1 + 1 / n for n in range(1, 13)])
    run = run_of(tmp_path, epochs(lambda n: f"\nval_loss: {history[:n]}", 12))
    assert values(run, "val_loss") == pytest.approx(history[:6])
    assert ["several lines" in problem.cause for problem in run.problems] == [True]


def test_each_fold_has_its_own_growing_list(tmp_path):
    folds = [HELD_OUT, HELD_OUT[::-1]]
    text = "".join(
        f"Fold {fold}\n" + epochs(lambda n, own=own: f"\nval_loss: {own[:n]}")
        for fold, own in enumerate(folds)
    )
    write(tmp_path / "train.log", text.encode(), at=NOW)
    assert [values(run, "val_loss") for run in read(tmp_path).runs] == folds


def test_a_history_that_is_printed_only_at_the_end_gives_no_point(tmp_path):
    run = run_of(tmp_path, epochs(lambda n: "") + f"val_losses: {HELD_OUT}\n")
    assert "val_losses" not in run.series


@pytest.mark.parametrize("form", ["val_iou: [0.99{n}, 0.{n}5]", "val_losses: [0.9, 0.8, 0.{n}5]"])
def test_a_list_of_classes_or_batches_is_reported(tmp_path, form):
    [problem] = run_of(tmp_path, epochs(lambda n: "\n" + form.format(n=n))).problems
    assert "leave out 6 lines" in problem.cause


@pytest.mark.parametrize("form", ["lr: [0.00{n}, 0.0{n}]", "IoU: [0.9, 0.{n}1, 0.{n}5]"])
def test_other_lists_raise_no_doubt(tmp_path, form):
    assert not run_of(tmp_path, epochs(lambda n: "\n" + form.format(n=n))).problems
