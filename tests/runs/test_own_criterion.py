"""A job that keeps its best model by a score of its own choice."""

import json

import pytest

from trainwatch._analysis.best import Criterion

from support.checkpoints import VALIDATION, Outcome, ended, write_log
from support.runs import NOW, jsonl, read_one, write

# The loss is best in the third epoch, and this in the fifth.
ACCURACY = (0.5113, 0.6213, 0.7013, 0.6913, 0.7513, 0.7213)


def printed(remark="", closing=""):
    lines = []
    for e, (loss, score) in enumerate(zip(VALIDATION, ACCURACY, strict=True), 1):
        lines.append(f"Epoch {e}/6 loss {2 / e:.4f} val_loss {loss + 0.0011:.4f} val_acc {score}\n")
        if score == max(ACCURACY[:e]):
            lines.append(remark.format(score=score, percent=100 * score))
    return "".join(lines) + closing


@pytest.mark.parametrize(
    "text",
    [
        printed("Saved best model with accuracy {score}\n"),
        printed("New best: {percent:.1f}%\n"),
        printed("val_acc improved from 0.1 to {score:.5f}, saving model to best.keras\n"),
        "".join(
            f"{line} | Best: {max(ACCURACY[:e])}\n"
            for e, line in enumerate(printed().splitlines(), 1)
        ),
    ],
    ids=["saving", "in percent", "Keras", "on each epoch's line"],
)
def test_the_best_values_that_it_prints_tell_the_score(tmp_path, text):
    write(tmp_path / "train.log", text, at=NOW)
    write(tmp_path / "best.pt", bytes(40_000), at=ended(5))
    best = read_one(tmp_path).best
    assert (best.metric, best.step, best.checkpoint.guess) == ("val_acc", 5, None)


@pytest.mark.parametrize(
    "text",
    [
        printed(closing="Best val acc: 0.7513\n"),
        printed("Best threshold: 0.4321\n"),
        printed("Saved best model (val_acc: {score})\n").replace(
            "Saved best model (val_acc: 0.7513)\n", ""
        ),
        printed(closing="Best training accuracy: 0.7513\n").replace("val_acc", "acc"),
        printed("Best accuracy: {score}\n").replace("val_acc", "test_acc"),
    ],
    ids=["only at the end", "no score fits", "saved by the loss", "of training", "of a test"],
)
def test_the_loss_chooses_if_a_printed_best_is_not_what_it_saves_by(tmp_path, text):
    assert read_one(write(tmp_path / "train.log", text)).best.step == 3


def test_the_user_outranks_it(tmp_path):
    log = write(tmp_path / "train.log", printed("New best: {score}\n"), at=NOW)
    assert read_one(log, best=Criterion("val_loss")).best.step == 3


@pytest.mark.parametrize(
    ("settings", "step"),
    [
        ({"callbacks": {"model_checkpoint": {"monitor": "val/acc"}}}, 5),
        ({"trainer": {"monitor": "max val_acc"}}, 5),
        ({"eval_metric": "acc"}, 5),
        ({"callbacks": {"early_stopping": {"monitor": "val_acc"}}}, 3),
        ({"reduce_lr": {"monitor": "val_acc"}}, 3),
        ({"monitor": "off"}, 3),
    ],
)
def test_its_settings_tell_the_score(tmp_path, settings, step):
    write_log(tmp_path / "log.csv", val_loss=VALIDATION, val_acc=ACCURACY)
    write(tmp_path / "config.json", json.dumps({"lr": 0.1, **settings}), at=ended(0))
    assert read_one(tmp_path).best.step == step


def test_the_score_in_the_names_of_the_few_that_it_kept_tells_it(tmp_path):
    write_log(tmp_path / "log.csv", first_epoch=0, val_loss=VALIDATION, val_acc=ACCURACY)
    for e in (4, 5):
        write(
            tmp_path / f"epoch={e}-val_acc={ACCURACY[e]:.2f}.ckpt", bytes(40_000), at=ended(e + 1)
        )
    outcome = Outcome(tmp_path)
    assert (outcome.runs[0].best.metric, outcome.spare) == ("val_acc", [])


def test_detr_is_judged_by_the_first_of_its_coco_scores(tmp_path):
    records = [
        {"epoch": e, "train_loss": 9 - e, "train_loss_bbox": 1 / (e + 1), "test_loss": loss}
        | {"test_coco_eval_bbox": [score, *[0.5] * 11]}
        for e, (loss, score) in enumerate(zip(VALIDATION, ACCURACY, strict=True))
    ]
    run = read_one(write(tmp_path / "log.txt", jsonl(records), at=NOW))
    assert (run.best.value, run.problems) == (0.7513, ())


def test_a_plain_score_beside_a_loss_that_says_training_is_guessed_to_choose(tmp_path):
    records = [{"step": e, "train_loss": 2 / e, "f1": f1} for e, f1 in enumerate(ACCURACY, 1)]
    run = read_one(write(tmp_path / "log.jsonl", jsonl(records), at=NOW))
    assert (run.best.step, [problem.hint for problem in run.problems]) == (5, ["--best f1"])


@pytest.mark.parametrize("remark", ["Best train acc", "Best acc"])
def test_the_best_accuracy_on_the_training_data_chooses_nothing(tmp_path, remark):
    lines = (
        f"Epoch {e}/6 loss {2 / e:.4f} acc 0.{e}123 val_loss {loss} val_acc {score}\n"
        f"{remark}: 0.{e}123\n"
        for e, (loss, score) in enumerate(zip(VALIDATION, ACCURACY, strict=True), 1)
    )
    write(tmp_path / "train.log", "".join(lines), at=NOW)
    assert read_one(tmp_path).best.metric == "val_loss"


LOSSES, ACCURACIES = (0.91, 0.72, 0.53, 0.54, 0.55, 0.56), (0.61, 0.72, 0.71, 0.83, 0.82, 0.81)


def with_saves(folder, saved, says_first=False, name="ckpt.pt", at=NOW - 3, ending=""):
    """A console that says `Saving model` at each of the `saved` epochs, and its one file."""
    lines = []
    for epoch, (loss, accuracy) in enumerate(zip(LOSSES, ACCURACIES, strict=True), 1):
        own = [f"Epoch {epoch} loss {1 / epoch:.3f} val_loss {loss} val_acc {accuracy}\n"]
        own += ["Saving model to out\n"] * (epoch in saved)
        lines += own[::-1] if says_first else own
    write(folder / "train.log", "".join(lines) + ending, at=NOW)
    write(folder / name, bytes(4000), at=at)
    run = read_one(folder)
    return run.best.metric, [one.step for one in run.checkpoints]


@pytest.mark.parametrize("says_first", [False, True])
@pytest.mark.parametrize(
    ("saved", "expected"), [((1, 2, 3), ("val_loss", [3])), ((1, 2, 4), ("val_acc", [4]))]
)
def test_the_saves_that_a_console_announces_show_its_criterion_and_its_files_step(
    tmp_path, says_first, saved, expected
):
    assert with_saves(tmp_path, saved, says_first) == expected


@pytest.mark.parametrize("saved", [(1, 2, 3, 4, 5, 6), (2, 4, 6), ()])
def test_saves_at_other_epochs_than_the_bests_show_nothing(tmp_path, saved):
    assert with_saves(tmp_path, saved) == ("val_loss", [6])


@pytest.mark.parametrize(("at", "ending"), [(NOW - 1, ""), (NOW - 3, "Saved the final model\n")])
def test_a_model_that_was_saved_at_the_end_is_not_of_the_last_best(tmp_path, at, ending):
    found = with_saves(tmp_path, (1, 2, 3), name="model.pt", at=at, ending=ending)
    assert found == ("val_loss", [6])


def test_a_score_of_one_point_is_not_compared_with_the_saves(tmp_path):
    text = "".join(
        f"Epoch {n} loss {1 / n:.3f} val_loss {2 / n:.3f}\nModel saved\n" for n in (1, 2, 3)
    )
    write(tmp_path / "train.log", text + "test_acc 0.912\n", at=NOW)
    assert read_one(tmp_path).best.metric == "val_loss"


@pytest.mark.parametrize("column", ["is_best", "improved"])
@pytest.mark.parametrize("written", [str, int])
def test_a_column_that_marks_the_bests_tells_the_score(tmp_path, column, written):
    marks = [written(score == max(ACCURACY[:e])) for e, score in enumerate(ACCURACY, 1)]
    log = write_log(tmp_path / "log.csv", val_loss=VALIDATION, val_acc=ACCURACY, **{column: marks})
    best = read_one(log).best
    assert (best.metric, best.step) == ("val_acc", 5)


@pytest.mark.parametrize(("saved", "chosen"), [(5, "val_acc"), (4, "val_loss"), (2, "val_loss")])
def test_the_time_of_the_best_file_tells_the_score(tmp_path, saved, chosen):
    times = [ended(epoch) for epoch in range(1, 7)]
    write_log(tmp_path / "log.csv", val_loss=VALIDATION, val_acc=ACCURACY, timestamp=times)
    write(tmp_path / "best.pt", bytes(40_000), at=ended(saved) + 0.5)
    assert read_one(tmp_path).best.metric == chosen


def test_a_best_file_that_was_not_saved_again_leaves_the_loss_in_charge(tmp_path):
    times = [ended(epoch) for epoch in range(1, 7)]
    early = (0.5113, 0.8213, *ACCURACY[2:])
    write_log(tmp_path / "log.csv", val_loss=VALIDATION, val_acc=early, timestamp=times)
    write(tmp_path / "best.pt", bytes(40_000), at=ended(2) + 0.5)
    assert read_one(tmp_path).best.metric == "val_loss"


def test_a_settings_file_may_sum_up_the_best(tmp_path):
    write_log(tmp_path / "log.csv", val_loss=VALIDATION, val_acc=ACCURACY)
    summary = {"lr": 0.1, "best_epoch": 5, "best_val_acc": 0.7513}
    write(tmp_path / "config.json", json.dumps(summary), at=NOW)
    assert read_one(tmp_path).best.metric == "val_acc"
