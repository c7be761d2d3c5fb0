"""Each usual way to print a loop, through each usual thing that befalls a job."""

import itertools
import json
import random

import pytest

from support.loops import COUNTS, CRASH, EVALUATIONS, NAMINGS, Loop, frame, validation_loss
from support.runs import NOW, append, following, points, read, read_one, reported, write

LOOPS = [Loop(count, naming) for count, naming in itertools.product(COUNTS, NAMINGS)]
SIX, USUAL = range(1, 7), [40] * 6


def story(name, loop):
    """Returns a console's text, and the lengths of the epochs of each run in it."""
    text, crashed = loop.text, loop.text(range(1, 6), upto=20) + CRASH
    folds = (f"Fold {n}\n" + text(range(1, n + 5), plan=50) for n in (1, 2))
    return {
        "one run": (text(SIX), [USUAL]),
        "folds": ("".join(folds), [USUAL[:5], USUAL]),
        "equal runs": (text(SIX) * 2, [USUAL] * 2),
        "other data": (text(SIX) + text(SIX, 60) + text(SIX, 25), [USUAL, [60] * 6, [25] * 6]),
        "a resume": (crashed + text(range(5, 7), done=160), [USUAL]),
        "an earlier checkpoint": (crashed + text(range(3, 7), done=80), [USUAL]),
        "a smaller batch": (crashed + text(SIX, 80), [[80] * 6]),
        "a resume with a smaller batch": (
            crashed + text(range(3, 7), 80, done=80),
            [[40, 40, 80, 80, 80, 80]],
        ),
        "longer epochs": (
            text(range(1, 4)) + text(range(4, 7), 80, done=120),
            [[40, 40, 40, 80, 80, 80]],
        ),
    }[name]


STORIES = (
    *("one run", "folds", "equal runs", "other data", "a resume", "an earlier checkpoint"),
    *("a smaller batch", "a resume with a smaller batch", "longer epochs"),
)


def assert_read_rightly(runs, lengths, first_epoch=1):
    assert len(runs) == len(lengths)
    for run, epochs in zip(runs, lengths, strict=True):
        ends, scores = list(itertools.accumulate(epochs)), run.series["val_loss"]
        assert scores.steps.tolist() == ends
        assert scores.values.tolist() == [validation_loss(n + 1) for n in range(len(ends))]
        best = reported(run)["best"]
        assert (best["step"], best["epoch"]) == (ends[3], first_epoch + 3)


@pytest.mark.parametrize("loop", LOOPS, ids=lambda loop: f"{loop.count}, {loop.naming}")
def test_each_evaluation_has_its_run_its_step_and_its_epoch(tmp_path, loop):
    for name in STORIES:
        text, lengths = story(name, loop)
        log = write(tmp_path / name / "train.log", text, at=NOW)
        assert_read_rightly(read(log).runs, lengths)


@pytest.mark.parametrize("seed", range(20))
def test_a_loop_that_is_followed_reads_as_it_does_afterwards(tmp_path, seed):
    choose = random.Random(seed).choice
    loop = Loop(choose(COUNTS), choose(NAMINGS), choose(EVALUATIONS), choose((0, 1)))
    text, lengths = story(choose(STORIES), loop)
    pipeline, log = following(tmp_path), write(tmp_path / "train.log", "", at=NOW)
    for start in range(0, len(text), 700):
        append(log, text[start : start + 700], at=NOW)
        pipeline.refresh()
    live = pipeline.refresh().runs
    assert_read_rightly(live, lengths, loop.first_epoch)
    assert list(map(points, live)) == list(map(points, read(tmp_path).runs))


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize("count", ["total", "from zero", "global"])
def test_a_line_that_each_rank_prints_begins_no_epoch(tmp_path, count, naming):
    lines = Loop(count, naming).text(SIX).splitlines(keepends=True)
    text = "".join(line * (3 if "step" in line else 1) for line in lines)
    assert_read_rightly(read(write(tmp_path / "train.log", text, at=NOW)).runs, [USUAL])


@pytest.mark.parametrize("count", COUNTS)
def test_epochs_that_no_line_names_are_counted(tmp_path, count):
    text = Loop(count, "closing").text(range(1, 9), plan=8, every=2)
    run = read_one(write(tmp_path / "train.log", text, at=NOW))
    assert run.series["val_loss"].steps.tolist() == [80, 160, 240, 320]
    assert reported(run)["best"]["epoch"] == 4


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize(
    "opening", ["Train: 188 | Val: 21", "Training from epoch 0 to 5", "Target Episodes: 10"]
)
def test_a_number_before_training_that_looks_like_an_epoch_shifts_none(tmp_path, count, opening):
    text = f"{opening}\n" + Loop(count, "closing").text(SIX)
    assert_read_rightly(read(write(tmp_path / "train.log", text, at=NOW)).runs, [USUAL])


def test_an_epoch_that_is_named_with_each_evaluation_stays_the_same(tmp_path):
    text = "".join(
        f"step {n}/100 loss {2 / epoch + n % 7 / 100:.3f}\n"
        + f"Epoch {epoch}: val_loss {2 / epoch - n / 1000:.3f}\n" * (n % 50 == 0)
        for epoch in (1, 2, 3)
        for n in range(10, 101, 10)
    )
    run = read_one(write(tmp_path / "train.log", text, at=NOW))
    assert [run.epoch_at(step) for step in run.series["val_loss"].steps] == [1, 1, 2, 2, 3, 3]


def test_an_epoch_is_closed_by_a_line_that_follows_its_results(tmp_path):
    text = "".join(
        f"step 10/20 loss 0.{9 - n}5\nstep 20/20 loss 0.{9 - n}1\n"
        f"val_loss {validation_loss(n)}\nEpoch {n} done in 3s\n"
        for n in SIX
    )
    assert_read_rightly(read(write(tmp_path / "train.log", text, at=NOW)).runs, [[20] * 6])


def test_the_total_follows_the_length_of_the_epochs(tmp_path):
    loop = Loop("bar", "heading")
    text = loop.text(range(1, 4)) + loop.text([4], 80)
    assert read_one(write(tmp_path / "train.log", text, at=NOW)).max_steps == 3 * 40 + 3 * 80


@pytest.mark.parametrize(("first", "plan", "total"), [(0, 9, 400), (0, 10, 400), (1, 9, 360)])
def test_a_plan_that_ends_in_nine_names_the_last_epoch_if_they_count_from_zero(
    tmp_path, first, plan, total
):
    text = Loop("total", "on each line", first_epoch=first).text(range(1, 4), plan=plan)
    assert read_one(write(tmp_path / "train.log", text, at=NOW)).max_steps == total


def test_lightnings_rich_bar_names_its_last_epoch_whatever_that_is(tmp_path):
    text = "".join(
        f"Epoch {n}/8 ━━━━━━━━━━━━━━━━ 40/40 0:00:08 • 0:00:00 5.00it/s v_num: 0 loss: 0.{9 - n}1\n"
        for n in range(3)
    )
    assert read_one(write(tmp_path / "train.log", text, at=NOW)).max_steps == 9 * 40


def keras(epochs, batches=37):
    return "".join(
        f"Epoch {n}/50\n{batches}/{batches} - 1s - 11ms/step - loss: {2 / n:.4f}"
        f" - val_loss: {validation_loss(n)}\n"
        for n in range(1, epochs + 1)
    )


def test_fits_that_stop_early_in_silence_are_runs(tmp_path):
    runs = read(write(tmp_path / "train.log", keras(7) + keras(9) + keras(6, 56), at=NOW)).runs
    assert_read_rightly(runs, [[37] * 7, [37] * 9, [56] * 6])
    assert [run.status for run in runs[:2]] == ["stopped", "stopped"]


@pytest.mark.parametrize("opening", ["", "Loading the data set\n"])
def test_a_long_start_that_was_cut_short_is_a_run_of_its_own(tmp_path, opening):
    text = opening + keras(7) + "Epoch 8/50\n" + opening + keras(9)
    runs = read(write(tmp_path / "train.log", text, at=NOW)).runs
    assert [(run.step, run.status) for run in runs] == [(7 * 37, "stopped"), (9 * 37, "running")]


def test_one_evaluation_is_a_run_if_its_training_then_finished(tmp_path):
    text = "step 100 eval loss 0.58\nTraining completed!\n" + "".join(
        f"step {n} eval loss 0.5{9 - n // 50}\n" for n in (50, 100, 150)
    )
    runs = read(write(tmp_path / "train.log", text, at=NOW)).runs
    assert [run.step for run in runs] == [100, 150]


def bar(label, length, loss=lambda n: 0.3 + 20 / (n + 10)):
    counts = range(5, length + 1, 5)
    return "".join(frame(label, n, length, f", loss={loss(n):.4f}") for n in counts) + "\n"


def test_a_bar_of_another_length_whose_loss_starts_afresh_is_another_run(tmp_path):
    runs = read(write(tmp_path / "train.log", bar("", 200) + bar("", 120), at=NOW)).runs
    assert [(run.step, list(run.series)) for run in runs] == [(200, ["loss"]), (120, ["loss"])]


@pytest.mark.parametrize(("label", "is_shown"), [("", True), ("Training", False)])
def test_a_second_bar_that_names_no_evaluation_is_a_guess(tmp_path, label, is_shown):
    second = bar(label, 20, lambda n: 0.5 + n / 1000)
    text = "".join(f"Epoch {n}/3\n" + bar(label, 60) + second for n in (1, 2, 3))
    run = read_one(write(tmp_path / "train.log", text, at=NOW))
    assert (run.step, "val_loss" in run.series) == (180, is_shown)
    assert [problem.kind.value for problem in run.problems] == ["guess"]


def test_two_passes_of_one_length_in_each_epoch_are_a_guess(tmp_path):
    text = "".join(f"Epoch {n}/3\n" + bar("", 40, lambda n: 1 - n / 400) * 2 for n in (1, 2, 3))
    run = read_one(write(tmp_path / "train.log", text, at=NOW))
    assert [problem.kind.value for problem in run.problems] == ["guess"]


@pytest.mark.parametrize(("heading", "problems"), [("", ["guess"]), ("Epoch 1/1\n", [])])
def test_a_lone_bar_of_keras_may_be_an_evaluation(tmp_path, heading, problems):
    text = heading + "19/19 ━━━━━━━━━━━━━━━━━━━━ 74s 4s/step - accuracy: 0.5509 - loss: 1.2155\n"
    run = read_one(write(tmp_path / "train.log", text, at=NOW))
    assert [problem.kind.value for problem in run.problems] == problems


def test_a_score_from_before_training_alone_is_no_best(tmp_path):
    text = "val_acc 0.11\n" + "".join(f"step {n}0 loss 0.{9 - n}1\n" for n in SIX)
    assert read_one(write(tmp_path / "train.log", text, at=NOW)).best is None
    assert read_one(write(tmp_path / "train.log", text + "val_acc 0.1\n", at=NOW)).best.step == 0


@pytest.mark.parametrize("evaluates_first", [True, False])
@pytest.mark.parametrize("resumed", [3, 5])
def test_a_resume_keeps_its_own_first_evaluation(tmp_path, evaluates_first, resumed):
    def text(epochs, noise):
        lines = (
            (f"Epoch {n} train loss {2 / n:.3f}\n", f"Epoch {n} val loss {n / 10 + noise:.2f}\n")
            for n in epochs
        )
        return "".join(b + a if evaluates_first else a + b for a, b in lines)

    both = text(range(1, 6), 0) + CRASH + text(range(resumed, 7), 0.01)
    scores = read_one(write(tmp_path / "train.log", both, at=NOW)).series["val_loss"]
    assert scores.values.tolist() == [round(n / 10 + 0.01 * (n >= resumed), 2) for n in SIX]


def test_one_closing_loss_does_not_outrank_a_curve_with_a_longer_name(tmp_path):
    rounds = (
        f"[{n}]\ttrain-logloss:{1 / n:.3f}\tvalid-logloss:{validation_loss(n)}\n" for n in SIX
    )
    run = read_one(write(tmp_path / "train.log", "".join(rounds) + "Val loss: 0.5\n", at=NOW))
    assert (run.best.metric, run.best.step) == ("valid-logloss", 4)


def test_a_bare_count_that_outruns_its_last_round_was_started_afresh(tmp_path):
    text = "".join(
        f"Iter {n} reward_mean={800 + n % 7}.5\n"
        for last in (10, 10, 40)
        for n in range(1, last + 1)
    )
    runs = read(write(tmp_path / "train.log", text, at=NOW)).runs
    assert [run.step for run in runs] == [10, 10, 40]


def test_a_first_epoch_that_is_trained_again_is_no_closing_total(tmp_path):
    text = "Epoch 1: loss 2.5, val_loss 2.1\nEpoch 1: loss 2.4, val_loss 1.9\n"
    run = read_one(write(tmp_path / "train.log", text, at=NOW))
    assert (dict(run.summary), [problem.kind.value for problem in run.problems]) == (
        {},
        ["replaced"],
    )


@pytest.mark.parametrize(
    ("name", "slope", "kinds"), [("test.log", 0, ["guess"]), ("test.log", 1, []), ("a.log", 0, [])]
)
def test_a_level_loss_in_a_file_that_is_called_like_a_test_may_be_one(tmp_path, name, slope, kinds):
    text = "".join(f"Batch {n}, loss = {3 + n % 3 / 9 - slope * n / 20:.3f}\n" for n in range(40))
    run = read_one(write(tmp_path / name, text, at=NOW))
    assert [problem.kind.value for problem in run.problems] == kinds


def test_a_loss_that_is_rounded_away_does_not_choose_the_best(tmp_path):
    text = "".join(
        f"Epoch {n} loss {1 / n:.3f} val_loss 0.000 val_acc {1 - validation_loss(n):.2f}\n"
        for n in SIX
    )
    run = read_one(write(tmp_path / "train.log", text, at=NOW))
    assert (run.best.metric, run.best.step, run.roles.preference_accuracy) == ("val_acc", 4, None)


def test_two_evaluations_of_one_length_around_an_epochs_name_are_no_training(tmp_path):
    scoring = bar("", 10, lambda n: 0.5 + n / 1000)
    text = "".join(
        bar("", 40) + scoring + f"Epoch {n}: val_loss {validation_loss(n)}\n" + scoring for n in SIX
    )
    assert read_one(write(tmp_path / "train.log", text, at=NOW)).step == 240


def test_a_list_of_words_and_their_counts_is_no_log(tmp_path):
    words = ["".join(letters) for letters in itertools.product("bdfgklmnpw", repeat=4)]
    words[100:104] = "epoch", "bleu", "round", "loss"
    write(tmp_path / "counts.txt", "".join(f"{w} {n}\n" for n, w in enumerate(words)), at=NOW)
    assert not read(tmp_path).runs


def test_a_loop_is_found_after_a_long_list(tmp_path):
    words = ("".join(letters) for letters in itertools.product("bdfgklmnpw", repeat=4))
    listing = "".join(f"{word} {n}\n" for n, word in enumerate(words))
    write(tmp_path / "train.log", listing + keras(6), at=NOW)
    assert read_one(tmp_path).step == 6 * 37


def records(batches, names_epoch=True):
    """Counts steps from 0, so that an evaluation shares its step with the next epoch's first."""
    for epoch in SIX:
        steps = range((epoch - 1) * batches, epoch * batches, 5)
        yield from ({"epoch": epoch, "step": n, "loss": round(20 / (n + 9), 4)} for n in steps)
        counters = {"epoch": epoch, "step": epoch * batches} if names_epoch else {}
        yield counters | {"val_loss": validation_loss(epoch)}


def as_csv(rows, extra=""):
    names = ("epoch", "step", "loss", "val_loss")
    cells = [names, *([row.get(name, "") for name in names] for row in rows)]
    return "".join(",".join(map(str, row)) + "\n" for row in cells) + extra


def as_json(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(("name", "written"), [("log.csv", as_csv), ("log.jsonl", as_json)])
def test_a_table_keeps_an_evaluations_epoch_and_tells_runs_of_other_batch_sizes(
    tmp_path, name, written
):
    log = write(tmp_path / name, written([*records(40), *records(60)]), at=NOW)
    assert_read_rightly(read(log).runs, [USUAL, [60] * 6])


@pytest.mark.parametrize("delimiter", ",;")
def test_a_row_with_only_an_evaluation_is_a_point_unless_its_step_has_one(tmp_path, delimiter):
    text = as_csv(records(40, names_epoch=False), extra=",,,0.1\n").replace(",", delimiter)
    run = read_one(write(tmp_path / "log.csv", text, at=NOW))
    assert run.series["val_loss"].values.tolist() == list(map(validation_loss, SIX))
    assert [problem.kind.value for problem in run.problems] == ["skipped"]


@pytest.mark.parametrize("count", ["step {step}", "batch {within}/30"])
def test_epochs_with_no_line_of_training_keep_their_evaluations(tmp_path, count):
    # Equal neighbours are points too.
    scores = [round(0.9 - 1 / (epoch // 2 + 2), 4) for epoch in range(1, 21)]
    lines = []
    for step in range(1, 601):
        epoch, within = divmod(step - 1, 30)
        if step % 100 == 1:
            counter = count.format(step=step, within=within + 1)
            lines.append(f"epoch {epoch + 1} {counter} loss {round(9 / (step + 9), 4)}\n")
        if step % 30 == 0:
            lines.append(f"val_acc {scores[epoch]}\n")
    write(tmp_path / "train.log", "".join(lines), NOW)
    run = read_one(tmp_path)
    curve = run.series["val_acc"]
    assert curve.values.tolist() == scores
    assert [run.epoch_at(step) for step in curve.steps.tolist()] == list(range(1, 21))
    assert run.problems == ()


def test_a_result_that_rises_as_a_counter_does_is_doubted(tmp_path):
    text = "".join(f"step {n} loss {1 / n:.3f} val loss {200 * n}\n" for n in range(1, 7))
    write(tmp_path / "train.log", text, NOW)
    [problem] = read_one(tmp_path).problems
    assert "val_loss is taken for a result, though it may be a counter" in problem.cause


def test_a_resume_with_no_total_reaches_the_end_of_all_its_epochs(tmp_path):
    lines = (f"Epoch {e}/30 batch {n} loss {9 / e:.3f}\n" for e in (28, 29, 30) for n in (50, 100))
    write(tmp_path / "train.log", "".join(lines), NOW)
    run = read_one(tmp_path)
    assert (run.step, run.max_steps) == (3000, 3000)


def test_a_bar_of_scores_that_starts_from_the_first_epoch_is_another_run(tmp_path):
    def fit(epochs, length):
        return "".join(
            f"Epoch {e}: 100%|#| {n}/{length} [00:01<00:00, 1.0it/s, train_acc=0.{e + 1}{n}]\n"
            for e in range(epochs)
            for n in (1, length)
        )

    write(tmp_path / "train.log", fit(6, 64) + fit(2, 128), NOW)
    assert [run.step for run in read(tmp_path).runs] == [384, 256]


def test_the_bar_of_ignites_evaluator_counts_no_epochs(tmp_path):
    text = "".join(
        f"Epoch [{e}/3]: [{n}/166] 100%|#, loss={1 / (e + n):.3f} [00:58<00:00]\n"
        + f"Epoch: [17/18]  94%|#, loss={2 / e:.3f} [00:00<00:00]\n" * (n == 166)
        for e in (1, 2, 3)
        for n in (1, 166)
    )
    write(tmp_path / "train.log", text, NOW)
    run = read_one(tmp_path)
    assert (run.step, run.max_steps, run.max_epochs) == (498, 498, 3)


def test_an_evaluation_after_its_epochs_average_stays_in_that_epoch(tmp_path):
    text = "".join(
        "".join(f"Train Epoch: {e} [{n}/320 (0%)]\tLoss: {30 / e:.4f}\n" for n in (0, 80, 160, 240))
        + f"====> Epoch: {e} Average loss: {31 / e:.4f}\n====> Test set loss: {abs(e - 2) + 1.5}\n"
        for e in (1, 2, 3)
    )
    write(tmp_path / "train.log", text, NOW)
    best = read_one(tmp_path).best
    assert (best.step, best.epoch) == (640, 2)


def test_a_boosters_last_round_is_not_out_of_turn(tmp_path):
    scores = {10: 0.81, 20: 0.85, 30: 0.84, 33: 0.86}
    lines = (f"[{n}]\ttrain-auc:0.9{n}\teval-auc:{auc}\n" for n, auc in scores.items())
    write(tmp_path / "train.log", "".join(lines), NOW)
    assert read_one(tmp_path).problems == ()
