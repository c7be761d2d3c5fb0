"""Starts with no label, of which the text must tell whether each is a run or a launch."""

import itertools

import pytest

from support.runs import NOW, append, following, read, reported, write

CRASH = 'Traceback (most recent call last):\n  File "a.py", line 1\n    f()\nMemoryError: none\n'


def epochs(last, form="Epoch {n} loss {v}\n", first=1):
    return "".join(
        form.format(n=n, v=round(0.3 + last / 1000 + 2 / (n + 1), 4))
        for n in range(first, last + 1)
    )


def batches(last, form):
    return "".join(form.format(n=n, v=round(0.3 + 20 / n, 4)) for n in range(10, last + 1, 10))


def runs_of(folder, text):
    """Returns each run's last step and whether it finished, alike when followed and read afresh."""
    pipeline, log = following(folder), write(folder / "train.log", "", at=NOW)
    lines = text.splitlines(keepends=True)
    for start in range(0, len(lines), 7):
        append(log, "".join(lines[start : start + 7]), at=NOW)
        pipeline.refresh()
    live, afresh = (
        {run.name.rpartition("/")[2]: (run.step, run.status == "finished") for run in snapshot.runs}
        for snapshot in (pipeline.refresh(), read(folder))
    )
    assert live == afresh
    return afresh


def steps_of(folder, text):
    return [step for step, _ in runs_of(folder, text).values()]


@pytest.mark.parametrize(
    ("heading", "tag"), [("Training {}\n", ""), ("model: {}\n", ""), ("", "[{}] ")]
)
def test_a_start_of_another_model_is_a_run_that_is_not_said_to_have_finished(
    tmp_path, heading, tag
):
    text = "".join(
        heading.format(name) + epochs(last, tag.format(name) + "Epoch {n} loss {v}\n")
        for name, last in (("ResNet18", 7), ("VGG16", 9), ("GRU", 5))
    )
    assert runs_of(tmp_path, text) == {
        "model=ResNet18": (7, False),
        "model=VGG16": (9, False),
        "model=GRU": (5, False),
    }


def test_a_run_is_not_named_after_the_one_that_was_saved_before_it(tmp_path):
    text = "".join(
        f"TRAINING: {name}\n" + epochs(20) + f"Results saved: {name}\n"
        for name in ("RNN", "LSTM", "GRU")
    )
    assert set(runs_of(tmp_path, text)) == {"model=RNN", "model=LSTM", "model=GRU"}


def test_a_smaller_model_after_a_crash_makes_no_other_run(tmp_path):
    text = "model: vgg19\n" + epochs(7) + CRASH + "model: vgg11\n" + epochs(9)
    assert steps_of(tmp_path, text) == [9]


@pytest.mark.parametrize(
    ("first", "between"),
    [
        ("model: net_20240101\n", "model: net_20240102\n"),
        ("Training started\n", "Training resumed\n"),
        ("lr=0.1\n", "lr=0.01\n"),
    ],
)
def test_a_changed_word_makes_no_run_of_a_try(tmp_path, first, between):
    start = batches(40, "Epoch 1 [{n}/400] loss {v}\n")
    assert (
        len(steps_of(tmp_path, first + start + between + start + "Epoch 2 [1/400] loss 0.4\n")) == 1
    )


@pytest.mark.parametrize(
    ("lengths", "kept"),
    [
        ((17, 4, 17), [17, 4, 17]),
        ((17, 2, 17), [17, 17]),
        ((13, 13, 24, 24, 13, 6), [13, 13, 24, 24, 13, 6]),
        ((30, 8), [30, 8]),
        ((31, 8), [31, 8]),
        ((2, 8), [8]),
    ],
)
def test_the_lengths_of_starts_with_no_total(tmp_path, lengths, kept):
    assert steps_of(tmp_path, "".join(map(epochs, lengths))) == kept


def test_a_start_that_was_given_up_short_of_its_total_has_not_finished(tmp_path):
    form = "Epoch {n}/100 loss {v}\n"
    assert runs_of(tmp_path, epochs(30, form) + epochs(8, form))["run=1"] == (30, False)


@pytest.mark.parametrize("closing", ["MAE: 0.1823, RMSE: 0.2409\n", "stopped after  14 epochs\n"])
def test_a_start_that_closes_in_its_own_words(tmp_path, closing):
    assert runs_of(tmp_path, epochs(14) + closing + epochs(5))["run=1"] == (14, True)


def test_starts_that_all_fail_in_their_first_epoch_are_launches(tmp_path):
    start = batches(40, "Epoch 1/300 [{n}/40] loss {v}\n")
    assert steps_of(tmp_path, start * 3) == [40]


@pytest.mark.parametrize(("last", "kept"), [(40, [60]), (100, [100, 60])])
def test_a_start_in_its_only_epoch_has_not_run_to_its_end(tmp_path, last, kept):
    head, form = "Total train steps: 100\n", "Epoch 1/1 | Step {n} | Loss {v}\n"
    assert steps_of(tmp_path, head + batches(last, form) + head + batches(60, form)) == kept


def test_a_second_training_that_first_prints_its_tenth_epoch(tmp_path):
    head = "".join(f"Epoch {n}/30 loss {9 / n:.4f}\n" for n in (10, 20, 30))
    assert steps_of(tmp_path, epochs(50, first=1) + head) == [50, 30]


def test_trainers_that_print_an_evaluation_before_any_loss(tmp_path):
    def training(last):
        records = [
            {"eval_loss": 1 / n, "eval_runtime": 0.5, "epoch": n} for n in range(1, last + 1)
        ]
        records.append({"train_runtime": 9.5, "train_loss": 0.5, "epoch": float(last)})
        return "".join(f"{record}\n" for record in records)

    write(tmp_path / "train.log", training(3) + training(5), at=NOW)
    assert [len(run.series["eval_loss"]) for run in read(tmp_path).runs] == [3, 5]


def test_equal_starts_that_fall_short_of_their_total_have_not_finished(tmp_path):
    runs = runs_of(tmp_path, epochs(5, "Epoch {n}/50 loss {v}\n") * 3)
    assert list(runs.values()) == [(5, False)] * 3


@pytest.mark.parametrize(("total", "events"), [("", ["start"]), ("/50", ["start", "stop"])])
def test_a_long_silence_is_a_stop_only_if_work_was_left(tmp_path, total, events):
    write(tmp_path / "train.log", epochs(9, f"Epoch {{n}}{total} loss {{v}}\n"), at=NOW)
    [run] = read(tmp_path, now=NOW + 2 * 86400).runs
    assert [moment["event"] for moment in reported(run)["timeline"]] == events


def test_the_verdict_counts_the_resume_of_a_run_that_has_gone_quiet(tmp_path):
    write(tmp_path / "train.log", epochs(9) + epochs(13, first=7), at=NOW)
    [run] = read(tmp_path, now=NOW + 2 * 86400).runs
    assert "resumed once" in str(reported(run)["verdict"])


def test_the_last_start_has_the_checkpoints_but_none_is_spare(tmp_path):
    form = "Epoch {n} loss {v} val_loss {v}\n"
    write(tmp_path / "train.log", epochs(31, form) + epochs(8, form), at=NOW)
    for epoch in (2, 4, 6, 8):
        write(tmp_path / f"model_epoch_{epoch}.pt", bytes(5000), at=NOW - 80 + 10 * epoch)
    earlier, last = map(reported, read(tmp_path).runs)
    assert earlier["checkpoints"] == []
    assert [(one["step"], one["keep"]) for one in last["checkpoints"]] == [
        (epoch, True) for epoch in (2, 4, 6, 8)
    ]
    assert last["best"]["checkpoint_is_guess"]


def test_every_tenth_epoch_may_count_from_zero(tmp_path):
    one = "epochs = 40\n" + "".join(f"Epoch {n} loss {9 / n:.4f}\n" for n in range(9, 40, 10))
    assert runs_of(tmp_path, one + epochs(3)) == {"run=1": (39, True), "run=2": (3, False)}
    assert read(tmp_path).runs[0].max_steps == 39


def test_a_count_that_goes_as_far_as_the_runs_before_it_is_no_epoch(tmp_path):
    def job(last):
        steps = (f"step {n}, training accuracy 0.{n + 10}\n" for n in range(last + 1))
        return "".join(steps) + "test accuracy 0.512\n"

    text = "".join(f"Run {n}\n" * (n < 3) + job(19) for n in (1, 2)) + job(5)
    assert steps_of(tmp_path, text) == [19, 19, 5]


def test_trials_of_one_uncounted_result_are_runs(tmp_path):
    trials = (f"Starting Run: {n}\nlr: 0.{n + 1}\ntrain loss: 1.{n}23\n" for n in range(5))
    assert list(runs_of(tmp_path, "".join(trials))) == [f"run={n}" for n in range(5)]


def test_a_label_on_each_uncounted_line_is_no_run(tmp_path):
    assert steps_of(tmp_path, "".join(f"run {n} loss 1.{9 - n}23\n\n" for n in range(6))) == [6]


def test_jobs_of_one_epoch_are_runs_if_each_prints_the_opening(tmp_path):
    jobs = (f"Loading the data set\nEpoch 1/1 loss 0.{n}23\n" for n in (5, 7, 6))
    assert steps_of(tmp_path, "".join(jobs)) == [1, 1, 1]


def test_a_remark_on_the_best_fold_names_no_run(tmp_path):
    folds = "".join(f"Fold {n}\n" + epochs(5) for n in (1, 2))
    last = "Best fold for the final model: Fold 1\n" + epochs(5)
    assert list(runs_of(tmp_path, folds + last)) == ["fold=1", "fold=2", "run=3"]


def test_a_crash_before_a_later_job_trains_is_doubted(tmp_path):
    job = "Loading the data set\n"
    write(tmp_path / "train.log", job + epochs(9, "Epoch {n}/9 loss {v}\n") + job + CRASH, at=NOW)
    [run] = read(tmp_path).runs
    assert ["another job" in problem.cause for problem in run.problems] == [True]


@pytest.mark.parametrize("tries", [1, 2, 7])
def test_tries_of_one_epoch_give_way_to_the_start_that_goes_on(tmp_path, tries):
    text = "".join(f"Epoch 1 loss 1.3{n}17\n" for n in range(tries)) + epochs(9)
    assert steps_of(tmp_path, text) == [9]
    [run] = read(tmp_path).runs
    assert (len(run.launches), run.series["loss"].first.value) == (tries + 1, 1.309)


def test_jobs_that_plan_one_epoch_are_runs_before_a_longer_one(tmp_path):
    short = "".join(f"Episode 1/1 | Loss: 3.{n}17\n" for n in range(4))
    assert steps_of(tmp_path, short + epochs(9, "Episode {n}/30 | Loss: {v}\n")) == [1, 1, 1, 1, 9]


def test_a_start_may_print_its_first_line_in_a_later_epoch(tmp_path):
    def job(printed):
        return "".join(f"epoch: {n}, loss: {0.3 + 2 / n:.4f}\n" for n in printed)

    text = job([1, *range(3, 40, 3)]) + job(range(3, 30, 3))
    assert steps_of(tmp_path, text) == [39, 27]


def test_long_starts_that_end_alike_have_all_finished(tmp_path):
    found = runs_of(tmp_path, epochs(23) + epochs(23) + epochs(4))
    assert list(found.values()) == [(23, True), (23, True), (4, False)]


def test_a_label_parts_uncounted_runs_whose_losses_are_alike(tmp_path):
    jobs = (f"Experiment {job}/3\n" + epochs(3, "loss = 2.{n}5\n") for job in (1, 2, 3))
    assert list(runs_of(tmp_path, "".join(jobs))) == [f"experiment={job}" for job in (1, 2, 3)]


def test_training_that_stops_since_it_has_not_improved_has_finished(tmp_path):
    last = "Stop the training, since the score has not improved for 10 epochs!\n"
    assert list(runs_of(tmp_path, epochs(13, "Epoch {n}/50 loss {v}\n") + last).values()) == [
        (13, True)
    ]


def test_a_start_is_judged_by_its_own_plan_and_not_by_the_next(tmp_path):
    text = "".join(
        f"epochs: {planned}\n" + epochs(done) for planned, done in ((9, 9), (5, 5), (7, 2))
    )
    assert sorted(runs_of(tmp_path, text).values()) == [(2, False), (5, True), (9, True)]


def test_text_may_part_the_first_heading_from_its_results(tmp_path):
    job = epochs(23, "===Epoch {n}===\nTraining loss: {v}\n", first=0)
    text = job.replace("===\n", "===\nLoading the data\n", 1) + job + epochs(3, first=0)
    assert steps_of(tmp_path, text)[:2] == [23, 23]


def test_keras_may_have_lost_its_first_heading(tmp_path):
    form = "Epoch {n}/4\n50/50 ━━━━━━━━━━━━━━━━━━━━ 9s 49ms/step - loss: {v} - val_loss: {v}\n"
    text = epochs(4, form).removeprefix("Epoch 1/4\n") + "{'accuracy': 0.8818, 'recall': 0.8812}\n"
    write(tmp_path / "train.log", text, at=NOW)
    [run] = read(tmp_path).runs
    assert (run.step, run.max_steps, run.epoch) == (200, 200, 4)


@pytest.mark.parametrize(
    ("last", "is_finished"),
    [
        ("training Res18 finished", True),
        ("Training of experiment is done and the best AP is 90.00", True),
        ("Training Batch1 done", False),
        ("training sample done", False),
    ],
)
def test_a_closing_line_may_name_its_model(tmp_path, last, is_finished):
    assert list(runs_of(tmp_path, f"{epochs(9)}{last}\n").values()) == [(9, is_finished)]


def test_a_log_that_ends_within_a_stride_of_its_total_is_not_called_short(tmp_path):
    for total, is_short in ((97, False), (300, True)):
        write(tmp_path / "train.log", batches(90, f"step {{n}}/{total} loss {{v}}\n"), at=NOW)
        [run] = read(tmp_path, now=NOW + 10**6).runs
        assert ("short of its end" in reported(run, NOW + 10**6)["verdict"]) is is_short


@pytest.mark.parametrize(
    "text",
    [
        "seed: 42\n"
        + "".join(
            f"loss 0.{n}21\n" + f"Samples with seed {n}\n" * (n == 6) for n in range(9, 0, -1)
        ),
        "".join(
            f"Epoch {n} loss {9 / (n + 9):.4f}\n"
            for n in (*range(0, 600, 100), *range(100, 900, 100))
        ),
    ],
    ids=["a seed among uncounted lines", "a resume among sparse epochs"],
)
def test_one_training_is_not_parted(tmp_path, text):
    assert len(runs_of(tmp_path, text)) == 1


@pytest.mark.parametrize(("first", "losses"), [(0, (2.31, 2.25)), (1, (2.31, 1.9, 1.6, 1.4))])
def test_several_reports_on_the_first_epoch_are_no_tries(tmp_path, first, losses):
    text = "".join(f"Epoch {first} loss {loss}\n" for loss in losses) + epochs(9, first=first + 1)
    write(tmp_path / "train.log", text, at=NOW)
    assert [len(run.launches) for run in read(tmp_path).runs] == [1]


def test_a_new_launch_with_another_rate_has_that_rate_and_the_checkpoints(tmp_path):
    jobs = (f"lr: {lr}\nbatch_size: 32\nseed: 1\n" + epochs(n) for lr, n in ((0.1, 23), (0.01, 40)))
    write(tmp_path / "train.log", "".join(jobs), at=NOW)
    write(tmp_path / "last.pt", bytes(5000), at=NOW)
    found = {run.config["lr"]: len(run.checkpoints) for run in read(tmp_path).runs}
    assert found == {0.1: 0, 0.01: 1}


def test_tries_that_are_given_up_at_one_batch_have_not_finished(tmp_path):
    start = batches(60, "Epoch[0] Batch [{n}] loss={v}\n")
    assert not any(has_finished for _, has_finished in runs_of(tmp_path, start * 3).values())


def test_a_long_start_of_a_job_with_one_epoch_is_a_run(tmp_path):
    form = "Epoch 1/1 step {n}/9000 loss {v}\n"
    assert steps_of(tmp_path, batches(800, form) + batches(100, form)) == [800, 100]


@pytest.mark.parametrize("block", [1, 4])
def test_a_second_job_that_joins_late_does_not_end_the_first(tmp_path, block):
    first, second = (epochs(last).splitlines(keepends=True) for last in (30, 20))
    turns = (
        second[at : at + block] + first[10 + at : 10 + at + block] for at in range(0, 20, block)
    )
    text = "".join(first[:10]) + "".join(line for turn in turns for line in turn)
    assert steps_of(tmp_path, text) == [30]


def test_a_start_that_was_given_up_stays_a_run_once_the_next_has_gone_far(tmp_path):
    form = "step {n} loss {v}\n"
    assert steps_of(tmp_path, batches(900, form) + batches(2500, form)) == [900, 2500]


def test_a_resume_that_has_lost_its_count_hides_no_curve_and_is_doubted(tmp_path):
    again = "".join(f"Epoch {n} loss {0.4 - n / 1000:.4f}\n" for n in range(1, 6))
    assert steps_of(tmp_path, epochs(30) + again) == [30, 5]
    [guess] = read(tmp_path).runs[1].guesses
    assert "further round" in guess.message


def test_a_start_keeps_a_first_value_that_the_last_start_had_too(tmp_path):
    def start(last, other):
        form = "Epoch {0} loss_a {1:.3f}\nEpoch {0} loss_b {2:.3f}\n"
        return "".join(form.format(n, 2 / n, other / n) for n in range(1, last + 1))

    runs = read(write(tmp_path / "train.log", start(9, 3.1) + start(5, 3.2), at=NOW)).runs
    assert [len(run.series["loss_a"]) for run in runs] == [9, 5]


@pytest.mark.parametrize("between", [190, 230])
def test_a_first_job_that_comes_back_late_reads_alike_when_followed(tmp_path, between):
    first, second = (epochs(last).splitlines(keepends=True) for last in (320, 300))
    turns = (a + b for a, b in zip(first[250:], second[between:], strict=False))
    text = "".join((*first[:250], *second[:between], *turns))
    assert len(runs_of(tmp_path, text)) == 1 + (between > 200)


def test_an_earlier_run_keeps_its_last_value_of_an_unknown_metric(tmp_path):
    form = "Epoch {n} loss {v}\nHausdorff: {v}\n"
    runs = read(write(tmp_path / "train.log", epochs(6, form) + epochs(9, form), at=NOW)).runs
    assert [len(run.series["Hausdorff"]) for run in runs] == [6, 9]


def test_the_next_launchs_done_does_not_close_a_start_that_was_cut_off(tmp_path):
    form = "Epoch {n}/50 loss {v}\n"
    text = epochs(8, form) + "Loading the datasets...\n- done.\n" + epochs(5, form)
    assert list(runs_of(tmp_path, text).values()) == [(8, False), (5, False)]


def test_a_count_that_runs_on_is_resumed_and_not_started_again(tmp_path):
    places = [(n, n // 300) for n in range(100, 1200, 100)] + [(n, 4) for n in (1000, 1100, 1200)]
    text = "".join(f"Step [{n}/5000] | Epoch {e} | Loss {1 + 100 / n:.3f}\n" for n, e in places)
    assert list(runs_of(tmp_path, text).values()) == [(1200, False)]


def test_lightgbms_notes_are_no_results(tmp_path):
    lines = "".join(f"[{10 * n}]\tvalid_0's auc: 0.{70 + n}\n" for n in range(1, 6))
    text = "[LightGBM] [Info] Start training from score -1.006805\n" + lines
    [run] = read(write(tmp_path / "train.log", text)).runs
    assert (list(run.series), run.problems) == (["valid_0_auc"], ())


BOOSTERS = {
    "LightGBM": ("[{n}]\tvalid_0's rmse: {v}\n", 600),
    "XGBoost": ("[{n}]\ttrain-rmse:{v}\tvalid-rmse:{v}1\n", 400),
    "CatBoost": ("{n}:\tlearn: {v}\ttest: {v}1\tbest: {v}1 ({n})\ttotal: 2s\tremaining: 5s\n", 800),
}


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(BOOSTERS, 2)))
def test_each_booster_of_a_blend_is_a_run(tmp_path, first, second):
    (one, one_end), (other, other_end) = BOOSTERS[first], BOOSTERS[second]
    text = "".join(f"Fold {k}\n{batches(one_end, one)}{batches(other_end, other)}" for k in (1, 2))
    text = "[2/5] Building features, density 0.35\n" + text
    assert {name: step for name, (step, _) in runs_of(tmp_path, text).items()} == {
        "fold=1": one_end,
        "fold=1 (2)": other_end,
        "fold=2": one_end,
        "fold=2 (2)": other_end,
    }


def test_a_later_scoring_of_its_steps_is_no_other_model(tmp_path):
    text = batches(100, "step {n} loss {v} val_loss {v}1\n") + batches(
        100, "step {n} val_bleu {v}\n"
    )
    assert len(runs_of(tmp_path, text)) == 1


def test_a_relaunch_within_the_first_epoch_gives_no_length_of_an_epoch(tmp_path):
    form = "Epoch1/12 Batch: {n} loss: {v}\n"
    [run] = read(write(tmp_path / "train.log", epochs(13, form) + epochs(85, form))).runs
    assert (run.step, run.max_steps, len(run.get("loss"))) == (85, None, 85)


@pytest.mark.parametrize(("last", "status"), [(30, "finished"), (12, "stopped")])
def test_the_second_of_two_equal_runs_has_finished_at_a_round_number(tmp_path, last, status):
    text = epochs(last) + epochs(last).replace("loss ", "loss 1")
    runs = read(write(tmp_path / "train.log", text, at=NOW - 200_000)).runs
    assert [run.status for run in runs] == ["finished", status]


def test_the_sizes_of_a_split_do_not_name_a_run(tmp_path):
    text = "".join(f"Train/Dev split: {size}/252\n{epochs(12)}" for size in (1010, 840))
    assert not any("split" in run.config for run in read(write(tmp_path / "train.log", text)).runs)


def test_rare_evaluations_by_step_do_not_outrank_those_of_each_epoch(tmp_path):
    text = "".join(
        f"Validating at step {n}...\nValidation loss: 3.5\n" * (n < 3)
        + f"Epoch {n} validation loss: {2 + 1 / n:.4f}\n"
        for n in range(1, 13)
    )
    [run] = read(write(tmp_path / "train.log", text)).runs
    assert run.step == 12


def test_counted_lines_lead_though_many_uncounted_ones_came_first(tmp_path):
    text = batches(300, "acc: 0.5 | loss: {v}\n") + batches(3000, "step {n} loss: {v}\n")
    assert read(write(tmp_path / "train.log", text)).runs[-1].step == 3000


def test_a_baselines_score_does_not_take_the_rounds_from_a_booster(tmp_path):
    text = "[Ridge] SMAPE: 68.67%\n" + batches(100, BOOSTERS["LightGBM"][0])
    assert read(write(tmp_path / "train.log", text)).runs[0].step == 100


def test_a_booster_that_goes_on_from_its_model_may_be_a_further_round(tmp_path):
    text = "".join(
        f"[{n}]\ttrain-rmse:{0.3 + 9 / (18 + n + done):.5f}\tvalid-rmse:0.7{n:04d}\n"
        for done in (0, 40)
        for n in range(40)
    )
    assert [len(run.guesses) for run in read(write(tmp_path / "train.log", text)).runs] == [0, 1]
