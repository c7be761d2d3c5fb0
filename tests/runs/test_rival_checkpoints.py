"""A file such as `best.pt`, where another run or another file has the same claim."""

import pytest

from trainwatch._model.checkpoint import Reason

from support.checkpoints import VALIDATION, write_log, write_saves
from support.runs import NOW, read, read_one, write

DAY = 86400


def write_console(path, best, at=NOW, level=1):
    lines = (
        f"Epoch {e}/6 loss {2 * level / e:.4f} val_loss {level + abs(e - best) / 9:.4f}\n"
        for e in range(1, 7)
    )
    write(path, "".join(lines), at=at)


def save(folder, *names, at=NOW - 300):
    for name in names:
        write(folder / name, bytes(40_000), at=at)


def claims(folder):
    """Says for each run whether its best checkpoint is sure, a guess or missing."""
    found = {run.name: run.best.checkpoint for run in read(folder).runs}
    return {name: one and ("guess" if one.guess else "sure") for name, one in found.items()}


@pytest.mark.parametrize(
    ("first_ended", "saved", "first", "second"),
    [
        (NOW - DAY, NOW - 50, None, "sure"),
        (NOW - DAY, NOW - DAY - 50, "sure", "guess"),
        (NOW - 10, NOW - 50, "guess", "guess"),
        (NOW, NOW, "guess", "guess"),
    ],
    ids=["the second overwrote it", "the second saved nothing", "side by side", "copied"],
)
def test_one_file_is_surely_the_best_of_at_most_one_run(
    tmp_path, first_ended, saved, first, second
):
    write_console(tmp_path / "cnn.log", best=3, at=first_ended)
    write_console(tmp_path / "vit.log", best=4, level=2)
    save(tmp_path, "best.pt", at=saved)
    assert claims(tmp_path) == {"cnn.log": first, "vit.log": second}


def test_files_that_are_named_after_their_logs_are_no_rivals(tmp_path):
    write_console(tmp_path / "cnn.log", best=3)
    write_console(tmp_path / "vit.log", best=4, level=2)
    save(tmp_path, "cnn_best.pt", "vit_best.pt")
    assert claims(tmp_path) == {"cnn.log": "sure", "vit.log": "sure"}


@pytest.mark.parametrize("names", [("best_cnn.pt", "best_vit.pt"), ("best_v1.pt", "best_v2.pt")])
def test_two_files_that_claim_one_best_are_guesses(tmp_path, names):
    write_console(tmp_path / "train.log", best=3)
    save(tmp_path, *names)
    assert read_one(tmp_path).best.checkpoint.guess.reason is Reason.SEVERAL_SERIES


def test_the_parts_of_one_best_are_no_rivals(tmp_path):
    write_console(tmp_path / "train.log", best=3)
    save(tmp_path, "best_encoder.pt", "best_decoder.pt")
    assert read_one(tmp_path).best.checkpoint.guess is None


def test_of_files_stamped_with_the_time_the_latest_is_the_best_even_in_a_copy(tmp_path):
    write_console(tmp_path / "train.log", best=3)
    save(tmp_path, *(f"net_best_20260101_1000{second}.pth" for second in (10, 20, 30)))
    run = read_one(tmp_path)
    assert run.best.checkpoint.path.endswith("100030.pth")
    assert [one.guess is None for one in run.checkpoints] == [False, False, True]


@pytest.mark.parametrize("form", ["best_model_{:.4f}.pth", "best_loss_{:.2f}.pth"])
def test_a_score_in_the_name_places_each_best(tmp_path, form):
    write_console(tmp_path / "train.log", best=3)
    names = [form.format(1 + (3 - epoch) / 9) for epoch in (1, 2, 3)]
    save(tmp_path, *names)
    run = read_one(tmp_path)
    found = [(one.step, one.path) for one in run.checkpoints]
    assert found == [(epoch, str(tmp_path / name)) for epoch, name in enumerate(names, 1)]


@pytest.mark.parametrize("name", ["final_model.pt", "last.pt", "best.pt", "model_epoch6.pt"])
@pytest.mark.parametrize(("age", "is_guess"), [(100, False), (3 * DAY, True)])
def test_what_an_earlier_job_left_is_not_surely_of_the_last_step(tmp_path, name, age, is_guess):
    write_log(tmp_path / "log.csv", at=NOW - 2 * DAY, val_loss=[0.9, 0.8, 0.7, 0.6, 0.5, 0.4])
    save(tmp_path, name, at=NOW - 2 * DAY - age)
    run = read_one(tmp_path)
    assert (run.best.checkpoint.guess is not None) == is_guess
    assert (run.status == "finished") == (name == "final_model.pt" and not is_guess)


@pytest.mark.parametrize(("age", "is_guess"), [(3 * 3600, False), (3 * DAY, True)])
def test_the_durations_in_a_log_tell_how_old_its_best_can_be(tmp_path, age, is_guess):
    hours = [3600 * epoch for epoch in range(1, 7)]
    write_log(tmp_path / "log.csv", val_loss=VALIDATION, elapsed=hours)
    save(tmp_path, "best.pt", at=NOW - age)
    assert (read_one(tmp_path).best.checkpoint.guess is not None) == is_guess


@pytest.mark.parametrize("name", ["best_model_lr0.001.pt", "best_lr_0.0111.pt", "best_0.011.pt"])
def test_a_setting_in_the_name_is_no_score(tmp_path, name):
    write_console(tmp_path / "train.log", best=3)
    save(tmp_path, name)
    assert [one.step for one in read_one(tmp_path).checkpoints] == [3]


def test_an_old_file_does_not_say_which_score_chooses(tmp_path):
    write_log(tmp_path / "log.csv", val_loss=VALIDATION, val_acc=[0.5, 0.6, 0.7, 0.8, 0.9, 0.8])
    write_saves(tmp_path, "epoch_{epoch}.pt")
    save(tmp_path, "best_acc.pt", at=NOW - 9 * DAY)
    assert read_one(tmp_path).best.metric == "val_loss"
