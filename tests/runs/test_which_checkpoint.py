"""Ordinary loops in which an evaluation could be credited to the wrong checkpoint."""

import json

import pytest

from trainwatch._analysis.advisor import best_saved

from support.loops import validation_loss
from support.runs import NOW, append, following, points, read_one, write

EPOCHS = range(1, 9)
BEGAN = NOW - 9000


def save(folder, name, epoch):
    write(folder / name, b"weights" * 300, at=BEGAN + 600 * epoch)


def logged(folder, name, text):
    return write(folder / name, text, at=BEGAN + 600 * EPOCHS[-1])


def kinds(run):
    return [problem.kind.value for problem in run.problems]


def above(is_timed=False, first=1, loss=2.0):
    def time(epoch):
        return f"2026-01-01 10:{5 * epoch:02}:00,000 - INFO - " * is_timed

    return "".join(
        f"{time(n)}Validation: loss {validation_loss(n)}\n"
        f"{time(n)}Epoch {n - 1 + first} done, train loss {loss / n:.4f}\n"
        for n in EPOCHS
    )


@pytest.mark.parametrize(
    ("text", "step", "problems"),
    [
        (above(), 4, ["guess"]),
        (above(is_timed=True), 4, []),
        (above() + "Training finished\n", 4, []),
        (above(loss=0.6), 3, ["guess"]),
        (above() + "Validation: loss 0.9\n", 3, []),
    ],
    ids=["plain", "timed", "finished", "a poor first", "a baseline"],
)
def test_an_evaluation_above_its_epochs_line(tmp_path, text, step, problems):
    run = read_one(logged(tmp_path, "train.log", text))
    assert (run.best.step, kinds(run)) == (step, problems)


def test_evaluations_above_epochs_that_count_from_zero_are_all_kept(tmp_path):
    run = read_one(logged(tmp_path, "train.log", above(is_timed=True, first=0)))
    assert run.series["val_loss"].values.tolist() == list(map(validation_loss, EPOCHS))
    assert run.best.step == 3


def test_evaluations_above_their_epochs_are_followed_as_they_are_read(tmp_path):
    pipeline, log = following(tmp_path), write(tmp_path / "train.log", "", at=NOW)
    for line in above(is_timed=True).splitlines(keepends=True):
        append(log, line, at=NOW)
        [run] = pipeline.refresh().runs or [None]
    assert points(run) == points(read_one(tmp_path))


@pytest.mark.parametrize(("more", "problems"), [([], ["guess"]), ([{"val_loss": 0.9}], [])])
def test_a_record_of_an_evaluation_before_its_epochs_is_a_guess(tmp_path, more, problems):
    pairs = (({"val_loss": validation_loss(n)}, {"epoch": n, "loss": 2 / n}) for n in EPOCHS)
    records = [*(record for pair in pairs for record in pair), *more]
    text = "".join(json.dumps(record) + "\n" for record in records)
    assert kinds(read_one(logged(tmp_path, "a.jsonl", text))) == problems


@pytest.mark.parametrize(
    ("last_row", "is_guess"),
    [("830,0.2,0.48", True), ("800,0.2,0.48", True), ("900,0.2,0.48", False), ("830,0.2,1", False)],
)
def test_a_sudden_best_that_is_out_of_turn_may_be_a_reloaded_model(tmp_path, last_row, is_guess):
    rows = "".join(f"{100 * n},{2 / n},{validation_loss(n)}\n" for n in EPOCHS)
    run = read_one(logged(tmp_path, "a.csv", f"step,loss,val_loss\n{rows}{last_row}\n"))
    assert ("guess" in kinds(run)) == is_guess


def test_a_list_of_evaluations_with_one_value_more_begins_before_training(tmp_path):
    history = {"loss": [2 / n for n in EPOCHS], "val_loss": [2.3, *map(validation_loss, EPOCHS)]}
    run = read_one(logged(tmp_path, "history.json", json.dumps(history)))
    assert (run.step, run.best.step, kinds(run)) == (8, 4, ["guess"])


@pytest.mark.parametrize("line", ["Got 90 / 100 correct ({})", "# correct:\t90/100 = {}%"])
def test_a_count_of_right_answers_is_an_accuracy(tmp_path, line):
    text = "".join(f"Epoch {n} loss {2 / n:.3f}\n{line.format(80.5 + n)}\n" for n in EPOCHS)
    series = read_one(logged(tmp_path, "train.log", text)).series
    assert [one.last.value for name, one in series.items() if "acc" in name] == [88.5]


@pytest.mark.parametrize(("length", "is_guess"), [(300, False), (391, True)])
def test_steps_in_names_are_a_guess_if_the_logs_own_are_estimated_otherwise(
    tmp_path, length, is_guess
):
    rows = (
        f"{n},{batch},{2 / n},{validation_loss(n) if batch == 300 else ''}\n"
        for n in EPOCHS
        for batch in (100, 200, 300)
    )
    logged(tmp_path, "a.csv", "epoch,batch,loss,val_loss\n" + "".join(rows))
    for n in EPOCHS:
        save(tmp_path, f"step_{length * n}.pt", n)
    assert {one.guess is not None for one in read_one(tmp_path).checkpoints[:5]} == {is_guess}


def table(folder, step=lambda epoch: epoch, column="epoch"):
    rows = "".join(f"{step(n)},{2 / n},{validation_loss(n)}\n" for n in EPOCHS)
    logged(folder, "a.csv", f"{column},loss,val_loss\n{rows}")


@pytest.mark.parametrize(("each", "is_guess"), [(400, False), (200, True)])
def test_names_that_end_far_short_of_the_log_at_its_time_count_otherwise(tmp_path, each, is_guess):
    table(tmp_path, lambda epoch: 400 * epoch, "step")
    for n in EPOCHS:
        save(tmp_path, f"step_{each * n}.pt", n)
    assert (best_saved(read_one(tmp_path)).guess is not None) == is_guess


@pytest.mark.parametrize(("saved_in", "name"), [(4, "best.pt"), (6, "epoch_4.pt")])
def test_a_best_file_that_was_written_in_a_later_epoch_is_not_chosen(tmp_path, saved_in, name):
    table(tmp_path)
    for n in EPOCHS:
        save(tmp_path, f"epoch_{n}.pt", n)
    save(tmp_path, "best.pt", saved_in)
    assert best_saved(read_one(tmp_path)).path == str(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "peak", "has_numbered", "step", "is_guess"),
    [
        ("best.pt", 4, False, 4, False),
        ("best.pt", 7, False, 4, True),
        ("best.pt", 7, True, 4, False),
        ("best_acc.pt", 7, False, 7, False),
    ],
)
def test_a_best_file_is_a_guess_if_either_metric_may_have_chosen_it(
    tmp_path, name, peak, has_numbered, step, is_guess
):
    rows = "".join(f"{n},{2 / n},{validation_loss(n)},{90 - abs(n - peak)}\n" for n in EPOCHS)
    logged(tmp_path, "a.csv", f"epoch,loss,val_loss,val_acc\n{rows}")
    for n in EPOCHS if has_numbered else ():
        save(tmp_path, f"epoch_{n}.pt", n)
    save(tmp_path, name, step)
    [best] = [one for one in read_one(tmp_path).checkpoints if one.label == "best"]
    assert (best.step, best.guess is not None) == (step, is_guess)


def test_a_series_that_lacks_its_last_epoch_may_count_either_way(tmp_path):
    table(tmp_path, lambda epoch: epoch - 1)
    for n in EPOCHS[:-1]:
        save(tmp_path, f"epoch_{n}.pt", n)
    assert best_saved(read_one(tmp_path)).guess is not None


def test_tables_of_one_metric_on_two_splits_are_one_run(tmp_path):
    for name in ("loss", "accuracy"):
        rows = "".join(f"{n},{len(name) / n},{validation_loss(n)}\n" for n in EPOCHS)
        logged(tmp_path, f"{name}.csv", f"epoch,train,val\n{rows}")
    assert {"val_loss", "val_accuracy"} <= read_one(tmp_path).series.keys()
