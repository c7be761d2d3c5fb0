"""Consoles in which a result could be missed, or another number taken for it."""

import pytest

from trainwatch._model.corrections import Corrections, Project

from support.runs import NOW, loss_at, read, read_one, write

LOSSES = {1: 0.931, 2: 0.822, 3: 0.713, 4: 0.604, 5: 0.555, 6: 0.516}
HELD_OUT = {1: 1.231, 2: 1.122, 3: 1.013, 4: 0.904, 5: 0.955, 6: 0.976}
SETS = (("train", 5), ("held", 7), ("future", 9))


def run_of(folder, text):
    write(folder / "train.log", text.encode(), at=NOW)
    return read_one(folder)


def runs_of(folder, text):
    write(folder / "train.log", text.encode(), at=NOW)
    return read(folder).runs


def curves(run):
    return {
        name: dict(zip(one.steps.tolist(), one.values.tolist(), strict=True))
        for name, one in run.series.items()
        if name != "epoch"
    }


def lines(form):
    return "".join(form.format(n=n, v=v, h=HELD_OUT[n]) for n, v in LOSSES.items())


def bar(label, done, total, text=""):
    times = f"00:{done:02}<00:{total - done:02},  1.00it/s"
    return f"\r{label}{100 * done // total:3}%|####| {done}/{total} [{times}{text}]"


def epoch_bar(epoch):
    losses = (f", loss={LOSSES[epoch] + n % 2 / 10:.3f}" for n in range(10))
    return "".join(bar(f"Epoch {epoch}: ", n, 10, loss) for n, loss in enumerate(losses, 1)) + "\n"


@pytest.mark.parametrize(
    "form",
    [
        "Epoch {n} loss {v}\nvalidation loss ~ {h}\n",
        "Epoch {n} loss {v}\nThe loss on the held out data came to {h}\n",
        "Epoch {n} loss {v}, and then a dev loss <{h}>\n",
    ],
)
def test_a_result_in_an_unknown_wording_is_reported(tmp_path, form):
    run = run_of(tmp_path, lines(form))
    assert curves(run) == {"loss": LOSSES}
    [problem] = run.problems
    assert problem.kind.value == "guess"
    assert "6 lines" in problem.cause
    assert "0.976" in problem.cause


def test_a_result_in_an_unknown_wording_is_reported_in_a_long_streak(tmp_path):
    text = "".join(
        f"step {n} loss {1 / n:.4f}, dev loss <{3 + n / 7:.4f}>\n" for n in range(1, 200)
    )
    [problem] = run_of(tmp_path, text).problems
    assert "199 lines" in problem.cause


def test_a_pattern_settles_an_unknown_wording(tmp_path):
    write(tmp_path / "train.log", lines("Epoch {n} loss {v}\ndev loss ~ {h}\n").encode(), at=NOW)
    run = read_one(tmp_path, projects=(Project(None, Corrections((r"~ (?P<val_loss>\S+)",))),))
    assert curves(run) == {"loss": LOSSES, "val_loss": HELD_OUT}
    assert not run.problems


@pytest.mark.parametrize(
    "other",
    [
        "The loss has now come down to {v}",
        "The best loss so far comes to {h}",
        "The loss has a weight that is now about {h}",
        "Computing the loss has taken about {h} seconds",
        "The loss should come down to 0.05",
        "Wrote plots/loss_at_{h}.png",
    ],
)
def test_other_talk_of_the_loss_raises_no_doubt(tmp_path, other):
    assert not run_of(tmp_path, lines("Epoch {n} loss {v}\n" + other + "\n")).problems


def test_no_secret_is_quoted_with_an_unread_line(tmp_path):
    form = "Epoch {n} loss {v}\napi_key=abcdefghijklmnop dev loss ~ {h}\n"
    [problem] = run_of(tmp_path, lines(form)).problems
    assert "abcdefgh" not in problem.cause


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("running loss of epoch {n} is : {v}\n", "running_loss"),
        ("step {n} loss → {v}\n", "loss"),
        ("step {n} loss ≈ {v}\n", "loss"),
        ("[TRAIN(net)]: i: {n}, train_loss: {v}\n", "train_loss"),
        ("Client: 3, Round: {n} loss: {v}\n", "loss"),
        ("INFO:root:count: {n}, loss:{v}\n", "loss"),
        ("[0 {n}/400] loss {v}\n", "loss"),
        ("Итерация: {n} | loss: {v}\n", "loss"),
        ("val  {n}  mean auc :{v}\n", "val_mean_auc"),
        ("Epoch {n} box accuracy (IoU=0.7): {v}\n", "box_accuracy"),
    ],
)
def test_more_wordings(tmp_path, form, name):
    assert curves(run_of(tmp_path, lines(form))) == {name: LOSSES}


def test_a_mean_of_an_unknown_metric(tmp_path):
    run = run_of(tmp_path, lines("Episode {n} - Loss {v} - Mean Q Value {h}\n"))
    assert curves(run) == {"Loss": LOSSES, "Mean_Q_Value": HELD_OUT}


def test_nan_names_no_metric(tmp_path):
    assert "nan" not in run_of(tmp_path, lines("Epoch {n} loss {v} iou 0.5 nan {h}\n")).series


@pytest.mark.parametrize("name", ["val loss", "Mean val loss"])
def test_an_evaluations_result_wins_over_the_last_batch_on_its_bar(tmp_path, name):
    batches = "".join(bar("Validation: ", n, 3, f", loss={3 + n / 8}") for n in (1, 2, 3))
    text = "".join(f"{epoch_bar(n)}{batches}\n{name}: {h}\n" for n, h in HELD_OUT.items())
    run = run_of(tmp_path, text)
    assert curves(run)[run.roles.eval_loss] == {10 * n: h for n, h in HELD_OUT.items()}
    assert not run.problems


def test_a_score_after_a_second_bar_is_guessed_to_be_validation(tmp_path):
    second = "".join(bar("", n, 3) for n in (1, 2, 3))
    run = run_of(tmp_path, "".join(f"{epoch_bar(n)}{second}\nF1: 0.{n}5\n" for n in LOSSES))
    assert list(curves(run)["val_F1"].values()) == [0.15, 0.25, 0.35, 0.45, 0.55, 0.65]
    assert [problem.kind.value for problem in run.problems] == ["guess"]


@pytest.mark.parametrize(("resumed_at", "total"), [(5000, None), (0, 50)])
def test_the_step_in_a_bars_text_counts_after_a_resume(tmp_path, resumed_at, total):
    texts = (f", step={resumed_at + n}, loss={1 / n:.4f}" for n in range(1, 21))
    run = run_of(tmp_path, "".join(bar("Training: ", n, 50, t) for n, t in enumerate(texts, 1)))
    assert list(curves(run)["loss"]) == list(range(resumed_at + 1, resumed_at + 21))
    assert run.max_steps == total


@pytest.mark.parametrize("is_printed_again", [False, True])
def test_a_closing_test_stays_with_its_run_and_a_switch_is_no_loss(tmp_path, is_printed_again):
    head = "without_js_loss: 0\nloading the data\n"
    jobs = [lines("Epoch {n} loss {v}\n") + f"Test AUC: 0.7{job}\n" for job in (1, 2, 3)]
    runs = runs_of(tmp_path, head + (head if is_printed_again else "").join(jobs))
    assert [curves(run) for run in runs] == [
        {"loss": LOSSES, "Test_AUC": {6: auc}} for auc in (0.71, 0.72, 0.73)
    ]
    assert not any(run.problems for run in runs)


@pytest.mark.parametrize(
    ("key", "names"),
    [("used", ["run=1", "run=2"]), ("dropout", ["dropout=0.1432", "dropout=0.2202"])],
)
def test_a_measured_value_names_no_run(tmp_path, key, names):
    text = "".join(f"{key}={v}\n" + lines("Epoch {n}/6 loss {v}\n") for v in (0.1432, 0.2202))
    assert [run.name.rpartition("/")[2] for run in runs_of(tmp_path, text)] == names


def test_an_epochs_last_frame_is_a_point_even_if_it_is_like_the_one_before(tmp_path):
    losses = [0.9, 0.5, 0.5, 0.5, 0.4]
    frames = (bar(f"Epoch {n}: ", 10, 10, f", loss={v}") for n, v in enumerate(losses, 1))
    run = run_of(tmp_path, "\n".join(frames) + "\n")
    assert curves(run) == {"loss": dict(zip(range(10, 60, 10), losses, strict=True))}


def test_a_closing_test_does_not_settle_what_an_unnamed_loss_is(tmp_path):
    text = lines("iter {n} train_loss {v}\nloss= {h}\n") + "Test set results: loss= 0.66\n"
    run = run_of(tmp_path, text)
    assert curves(run) == {"train_loss": LOSSES, "val_loss": HELD_OUT, "test_loss": {6: 0.66}}
    assert [problem.kind.value for problem in run.problems] == ["guess"]


def test_a_gan_that_prints_only_initials(tmp_path):
    run = run_of(tmp_path, lines("step {n} | G {h} | D {v}\n"))
    assert curves(run) == {"G": HELD_OUT, "D": LOSSES}
    assert (run.roles.generator_loss, run.roles.discriminator_loss) == ("G", "D")


def test_a_count_from_zero_up_to_its_total_loses_no_point(tmp_path):
    places = [(epoch, step) for epoch in range(3) for step in range(6)]
    text = "".join(f"epoch {e} step {s}/5 loss 0.{99 - 6 * e - s}\n" for e, s in places)
    run = run_of(tmp_path, text)
    assert curves(run) == {"loss": {n: (99 - n) / 100 for n in range(18)}}
    assert not run.problems


@pytest.mark.parametrize(("scale", "role"), [(1.1, "val_loss"), (80, None)])
def test_a_lone_val_is_a_loss_if_it_is_like_the_training_loss(tmp_path, scale, role):
    text = "".join(f"step {n} loss {v}\n>> val {v * scale:.4f}\n" for n, v in LOSSES.items())
    assert run_of(tmp_path, text).roles.eval_loss == role


def phase(number, first, closing):
    episodes = "".join(f"episode {n} reward {number + n / 100}\n" for n in range(first, 31))
    return f"Phase {number}{' resumes' * (first > 1)}\n{episodes}{closing}\n"


def test_a_phase_that_resumes_its_own_model_is_a_run(tmp_path):
    runs = runs_of(tmp_path, phase(1, 1, "Phase 1 done") + phase(2, 11, "Phase 2 done"))
    assert [list(curves(run)["reward"].items())[::19] for run in runs] == [
        [(1, 1.01), (20, 1.2)],
        [(11, 2.11), (30, 2.3)],
    ]


def test_a_resume_in_a_later_phase_is_no_run(tmp_path):
    assert len(runs_of(tmp_path, phase(1, 1, "Killed") + phase(2, 21, ""))) == 1


@pytest.mark.parametrize("lengths", [[200, 173, 200, 200, 91, 150, 40, 200, 12, 180], [200] * 70])
def test_the_steps_of_an_episode_are_its_length(tmp_path, lengths):
    text = "".join(f"Reward: {n}.5, Total Steps: {s}\n" for n, s in enumerate(lengths))
    assert curves(run_of(tmp_path, text)) == {
        "Reward": {n + 1: n + 0.5 for n in range(len(lengths))},
        "total_steps": dict(enumerate(lengths, 1)),
    }


def test_total_steps_that_go_back_at_each_resume_are_still_the_step(tmp_path):
    steps = [step for first in (1, 8, 15, 22, 29) for step in range(first, first + 10)]
    text = "".join(f"Reward: {s}.5, Total Steps: {s}00\n" for s in steps)
    assert list(curves(run_of(tmp_path, text))["Reward"]) == list(range(100, 3900, 100))


def test_a_bar_of_episodes_keeps_its_total_beside_a_count_of_frames(tmp_path):
    texts = (f", step={200 * n}, loss={1 / n:.4f}" for n in range(1, 21))
    run = run_of(tmp_path, "".join(bar("Training: ", n, 50, t) for n, t in enumerate(texts, 1)))
    assert (run.step, run.max_steps) == (20, 50)


@pytest.mark.parametrize(
    "form",
    [
        "Epoch {n} loss {v}\nval_loss:\n{h}\n",
        "Epoch {n}\nloss:\n{v}\nval loss =\n  {h}\n",
        "step {n} loss {v}\nsome text\n0.25\nval_loss:\n\n{h}\nmore text\n0.75\n",
        "12:00:0{n} INFO Epoch {n} loss {v}\n12:00:0{n} INFO val_loss:\n12:00:0{n} INFO {h}\n",
    ],
)
def test_a_value_on_the_line_after_its_name(tmp_path, form):
    assert curves(run_of(tmp_path, lines(form))) == {"loss": LOSSES, "val_loss": HELD_OUT}


@pytest.mark.parametrize(
    ("form", "names"),
    [
        ("Epoch {n} - Loss: Train={v}, Val={h}\n", ("Train_Loss", "Val_Loss")),
        ("Epoch {n}\nLoss:\n  train {v}\n  val {h}\n", ("train_Loss", "val_Loss")),
        ("epoch={n} loss={v} split=train\nepoch={n} loss={h} split=val\n", ("loss", "val_loss")),
        ("Epoch {n} | Train Loss {v} | CV Loss {h}\n", ("Train_Loss", "CV_Loss")),
        ("Epoch {n} | TrLoss:{v} | VLoss:{h}\n", ("TrLoss", "val_Loss")),
        ("Epoch {n} | Eğitim Loss: {v} | Doğrulama Loss: {h}\n", ("train_Loss", "val_Loss")),
        ("Epoch {n} loss {v}\nMean test loss of 796 batches: {h}.\n", ("loss", "Mean_test_loss")),
        ("Epoch {n} loss {v}\nValidation loss {n}00:  {h}\n", ("loss", "Validation_loss")),
        ("Epoch {n} loss {v}\nval loss {h} (Best: 0.904 @epoch 1)\n", ("loss", "val_loss")),
        ("Epoch {n} loss {v}\nClass 0: acc 0.{n}5\nval loss {h}\n", ("loss", "val_loss")),
        ("Config: {{'lr': 0.1}}, Epoch {n}/9, loss {v}, val_loss {h}\n", ("loss", "val_loss")),
        ("epoch: {{{n}/9}}, loss : {{{v}}}, val_loss : {{{h}}}\n", ("loss", "val_loss")),
        (
            "Epoch {n}\nloss: {v}\nEpoch {n} Results: loss = {v}, val_loss = {h}\n",
            ("loss", "val_loss"),
        ),
        ("Epoch {n} loss {v}\nTop 1 accuracy: {h}\n", ("loss", "Top_1_accuracy")),
    ],
)
def test_each_value_reaches_its_own_curve(tmp_path, form, names):
    run = run_of(tmp_path, lines(form))
    assert (curves(run), run.problems) == (dict(zip(names, (LOSSES, HELD_OUT), strict=True)), ())


def test_a_third_split_on_one_line(tmp_path):
    run = run_of(tmp_path, lines("[Epoch {n}] [Train] Loss {v} [Valid] Loss {h} [Test] Loss {v}\n"))
    assert curves(run) == {"Loss": LOSSES, "val_Loss": HELD_OUT, "test_Loss": LOSSES}


def test_a_second_loss_after_a_slash_is_reported(tmp_path):
    run = run_of(tmp_path, lines("Epoch {n} | loss {v}/{h}\n"))
    assert curves(run) == {"loss": LOSSES}
    assert ["0.516/0.976" in problem.cause for problem in run.problems] == [True]


def test_a_line_of_training_ends_what_an_evaluations_bar_began(tmp_path):
    form = "Epoch {n}/9\n" + bar("Validating: ", 5, 5) + "\nTrain Loss: {v}\nBox Loss: {h}\n"
    assert curves(run_of(tmp_path, lines(form))) == {"Train_Loss": LOSSES, "Box_Loss": HELD_OUT}


def test_a_loss_beside_the_best_score_is_guessed_to_be_validation(tmp_path):
    form = "Epoch {n} [5/10] Loss: {v}\nEpoch {n} [10/10] Loss: {v}\nSaving\n"
    run = run_of(tmp_path, lines(form + "Loss: {h}, MeanIU: 0.{n}1, Best_mIoU: 0.{n}1\n"))
    assert list(curves(run)["val_Loss"].values()) == list(HELD_OUT.values())
    assert [problem.kind.value for problem in run.problems] == ["guess"]


def counted_evaluations(values_of, closing=""):
    return "".join(
        "".join(f"Epoch {n} Train [{k}/100] loss {v}\n" for k in (50, 100))
        + "".join(f"Epoch {n} Val [{k}/8] loss {x}\n" for k, x in enumerate(values_of(n), 1))
        + closing.format(n=n, h=HELD_OUT[n])
        for n, v in LOSSES.items()
    )


def single_batches(epoch):
    return [round(HELD_OUT[epoch] + (0.4 if k % 2 else -0.4), 3) for k in range(1, 9)]


def test_an_evaluation_of_single_batches_is_their_mean_and_not_the_last(tmp_path):
    run = run_of(tmp_path, counted_evaluations(single_batches))
    assert list(curves(run)["val_loss"].values()) == pytest.approx(list(HELD_OUT.values()))
    assert [problem.kind.value for problem in run.problems] == ["guess"]


def test_an_evaluation_of_running_means_is_the_last(tmp_path):
    def running_means(epoch):
        return [round(sum(single_batches(epoch)[:k]) / k, 3) for k in range(1, 9)]

    run = run_of(tmp_path, counted_evaluations(running_means))
    assert (list(curves(run)["val_loss"].values()), run.problems) == (list(HELD_OUT.values()), ())


def test_an_evaluations_result_under_another_name_replaces_its_batches(tmp_path):
    text = counted_evaluations(single_batches, "Epoch {n} Validation Phase Loss: {h}\n")
    run = run_of(tmp_path, text)
    assert (set(curves(run)), run.problems) == ({"loss", "Validation_Phase_Loss"}, ())


def test_an_evaluations_own_count_is_no_step_of_the_next_epoch(tmp_path):
    trained = "".join(f"Epoch [{{n}}][{k}/500] loss: {{v}}\n" for k in range(100, 501, 100))
    run = run_of(tmp_path, lines(trained + "Epoch(val) [{n}][196] accuracy: {h}\n"))
    assert curves(run)["val_accuracy"] == {500 * n: value for n, value in HELD_OUT.items()}


def test_a_count_of_steps_so_far_is_no_total(tmp_path):
    form = "step {n}00 loss {v}\nsaving the latest model (epoch {n}, total_steps {n}00)\n"
    run = run_of(tmp_path, lines(form))
    assert (run.step, run.max_steps) == (600, None)


def test_a_resume_in_the_last_epoch_counts_the_epochs_before_it(tmp_path):
    run = run_of(tmp_path, lines("Epoch [6/6], Step [{n}0/100], Loss: {v}\n"))
    assert (run.step, run.max_steps) == (560, 600)


@pytest.mark.parametrize("second", ["+0.0011", "-0.679", "0.02", "7.0m"])
def test_a_number_in_brackets_that_is_no_running_mean(tmp_path, second):
    run = run_of(tmp_path, lines(f"step {{n}} loss {{v}}\nval loss {{h}} ({second})\n"))
    assert curves(run) == {"loss": LOSSES, "val_loss": HELD_OUT}


@pytest.mark.parametrize("drawn", ["[==============================] -", "===================="])
def test_keras_whose_first_heading_is_lost(tmp_path, drawn):
    form = f"Epoch {{n}}/6\n4/10 {drawn} 1s 9ms/step - loss: 9.5\r"
    text = lines(form + f"10/10 {drawn} 2s 9ms/step - loss: {{v}}\n").removeprefix("Epoch 1/6\n")
    run = run_of(tmp_path, text)
    assert (curves(run)["loss"], run.max_steps) == ({10 * n: v for n, v in LOSSES.items()}, 60)


def test_a_second_loss_beside_a_count_with_no_name_is_reported(tmp_path):
    lines = (f"P1[{e:3}/20] Loss {LOSSES[e]}/{HELD_OUT[e]}  LR 5.0e-04\n" for e in LOSSES)
    [problem] = run_of(tmp_path, "".join(lines)).problems
    assert "leave out 6 lines" in problem.cause


def test_epochs_whose_loss_is_a_placeholder_are_reported(tmp_path):
    run = run_of(
        tmp_path, "".join(f"Epoch {e} loss: {LOSSES.get(e - 2, -1.0)}\n" for e in range(1, 9))
    )
    assert list(curves(run)["loss"]) == [3, 4, 5, 6, 7, 8]
    assert ["-1, on 2 lines" in problem.cause for problem in run.problems] == [True]


def test_the_evaluation_of_a_test_set_is_no_validation(tmp_path):
    text = "".join(f"Epoch {e} loss {LOSSES[e]} val_loss {HELD_OUT[e]}\n" for e in LOSSES)
    run = run_of(tmp_path, f"{text}TEST SET EVALUATION RESULTS\nPrecision: 90.41%\n")
    assert curves(run)["test_Precision"] == {6: 90.41}


def test_a_test_stays_with_its_run_after_last_words_that_every_run_prints(tmp_path):
    def training(level):
        lines = (f"Epoch {e}/6 loss {level + LOSSES[e]:.3f}\n" for e in LOSSES)
        ending = "Epoch 6: early stopping\nRestoring weights from the end of the best epoch: 5.\n"
        return "".join(lines) + ending

    text = f"{training(0)}Unfreezing\n{training(1)}Test accuracy: 0.9012\nNext crop\n{training(2)}"
    runs = sorted(runs_of(tmp_path, text), key=lambda run: run.series["loss"].last.value)
    assert ["Test_accuracy" in run.series for run in runs] == [False, True, False]


def test_the_last_word_of_a_sentence_is_no_part_of_a_name(tmp_path):
    run = run_of(tmp_path, "".join(f"Epoch[{e}] done. Loss: {LOSSES[e]}\n" for e in LOSSES))
    assert curves(run)["Loss"] == LOSSES


def test_a_count_before_a_colon_is_the_epoch_even_after_each(tmp_path):
    text = "".join(f"Train loss for each epoch {e}: {LOSSES[e]}\n" for e in LOSSES)
    assert curves(run_of(tmp_path, text))["Train_loss"] == LOSSES


def test_the_scores_of_one_saved_epoch_may_be_no_training(tmp_path):
    run = run_of(tmp_path, "Loading model\nEpoch: 230\nTest accuracy: 0.9123\nmAP: 0.5531\n")
    [problem] = run.problems
    assert "only score a saved model" in problem.cause
    assert not run_of(tmp_path, "Epoch: 1\nTest accuracy: 0.9123\nmAP: 0.5531\n").problems


@pytest.mark.parametrize("closing", ["Training finished.\n", ""])
def test_a_crash_says_whether_training_had_finished(tmp_path, closing):
    crash = "Traceback (most recent call last):\n  File \"test.py\", line 3\nKeyError: 'a'\n"
    run = run_of(tmp_path, lines("Epoch {n}/6 loss {v}\n") + closing + crash)
    [alert] = [alert for alert in run.alerts if alert.rule == "crashed"]
    assert run.status == "failed"
    assert ("had finished" in alert.message, "resume" in alert.advice) == (
        bool(closing),
        not closing,
    )


def test_an_evaluation_whose_name_is_like_a_settings_is_reported(tmp_path):
    run = run_of(tmp_path, lines("Epoch {n} loss {v}\nValidation error to signal ratio {h}\n"))
    assert "6 lines" in run.problems[0].cause


def test_several_data_sets_under_one_name_are_doubted(tmp_path):
    rounds = (f"on {name}: loss={level / n:.4f}\n" for n in range(9, 30) for name, level in SETS)
    causes = [problem.cause for problem in run_of(tmp_path, "".join(rounds)).problems]
    assert any("may be 3 in turn" in cause for cause in causes)


def test_noise_has_no_pattern(tmp_path):
    for seed in range(20):
        text = "".join(f"loss={loss_at(n, seed)}\n" for n in range(200, 230 + 10 * seed))
        assert [problem.kind.value for problem in run_of(tmp_path, text).problems] == ["inexact"]


def test_an_unknown_counter_that_starts_again_is_doubted(tmp_path):
    rows = (f"t: {t}, k: {k}, loss: {loss_at(k + t)}\n" for t in (0, 10) for k in range(9))
    assert "k looks like a count" in run_of(tmp_path, "".join(rows)).problems[-1].cause


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("epoch_end={n} train_loss={v}\n", {"train_loss": LOSSES}),
        ("Epoch {n} loss {v} AUC (5-fold): {h}\n", {"loss": LOSSES, "AUC": HELD_OUT}),
        ("Epoch {n} loss {v}\naccuracy: [(0, 0.29), (1, 0.35)]\n", {"loss": LOSSES}),
    ],
)
def test_a_number_beside_a_result_is_not_taken_for_it(tmp_path, form, expected):
    assert curves(run_of(tmp_path, lines(form))) == expected


def test_an_epoch_and_a_batch_in_brackets_with_a_comma(tmp_path):
    run = run_of(tmp_path, lines("[1/200], [{n}/288], global_step: {n}, loss: {v}\n"))
    assert (run.epoch, run.max_epochs, curves(run)) == (1, 200, {"loss": LOSSES})


def test_a_total_of_epochs_in_the_singular(tmp_path):
    run = run_of(tmp_path, "total_epoch: 300\n" + lines("Epoch {n} loss {v}\n"))
    assert (run.step, run.max_steps) == (6, 300)


def test_the_mean_in_an_evaluations_bar_is_its_result(tmp_path):
    def evaluation(n):
        text = f", loss:{2 * HELD_OUT[n]},epoch mean:{HELD_OUT[n]}"
        return bar("validating: ", 5, 5, text) + "\n"

    run = run_of(tmp_path, "".join(epoch_bar(n) + evaluation(n) for n in LOSSES))
    assert list(curves(run)["val_loss"].values()) == list(HELD_OUT.values())


def test_one_line_with_a_loss_and_a_rate_is_training(tmp_path):
    text = "Loading some more of the data\n" * 200 + "iter: 19  total_loss: 1.268  lr: 0.0002\n"
    assert curves(run_of(tmp_path, text))["total_loss"] == {19: 1.268}


def test_a_penalty_is_not_the_main_loss(tmp_path):
    run = run_of(tmp_path, lines("Epoch {n} kl_loss {h} mel_loss {v}\n"))
    assert run.roles.loss == "mel_loss"


def test_an_evaluation_that_repeats_the_epochs_count_is_no_batch(tmp_path):
    batches = "".join(f"epoch [{{n}}/50] [{b}/20] loss: {{v}}\n" for b in (10, 20))
    run = run_of(tmp_path, lines(batches + "val [{n}/50] validation loss: {h}\n"))
    assert curves(run)["validation_loss"] == {20 * n: value for n, value in HELD_OUT.items()}
    assert not run.problems


def test_detectron2_has_its_solvers_total_and_its_last_word(tmp_path):
    settings = "SOLVER:\n  MAX_ITER: 6\nTEST:\n  PRECISE_BN:\n    NUM_ITER: 2\n"
    closing = "d2.engine.hooks INFO: Total training time: 6:04:38 (0:11:25 on hooks)\n"
    run = run_of(tmp_path, settings + lines("iter: {n}  total_loss: {v}\n") + closing)
    assert (run.status, run.max_steps) == ("finished", 6)


@pytest.mark.parametrize("shown", ["nan.0", "inf.0", "-inf."])
def test_lightnings_padded_nan_is_an_alert(tmp_path, shown):
    losses = [*(f"{2 / n:.3f}" for n in range(1, 20)), *[shown] * 5]
    frames = (
        bar("Epoch 0: ", n, 50, f", v_num=0, train_loss={v}") for n, v in enumerate(losses, 1)
    )
    assert "non_finite" in [alert.rule for alert in run_of(tmp_path, "".join(frames)).alerts]


@pytest.mark.parametrize(
    "form",
    ["epoch: {n}, train: {v}, valid: 6.826\n", "[Epoch {n}/30] [Losses: x 0.250, total {v}]\n"],
)
@pytest.mark.parametrize("end", ["inf", "nan"])
def test_a_loss_with_a_vague_name_stays_one_when_it_breaks(tmp_path, form, end):
    losses = [*(f"{9 / n:.3f}" for n in range(1, 20)), *[end] * 5]
    run = run_of(tmp_path, "".join(form.format(n=n, v=v) for n, v in enumerate(losses, 1)))
    assert "non_finite" in [alert.rule for alert in run.alerts]


@pytest.mark.parametrize("form", ["Losses {{'ner': {v}}}\n", "('Losses', {{u'ner': {v}}})\n"])
def test_a_dict_of_losses(tmp_path, form):
    assert curves(run_of(tmp_path, lines(form))) == {"ner_loss": LOSSES}


def test_a_count_that_stands_still_through_epochs_is_added_up(tmp_path):
    first = "".join(f"epoch: 0, iteration: {n}, loss: 1.5\n" for n in (25, 50, 70))
    run = run_of(tmp_path, first + lines("epoch: {n}, iteration: 70, loss: {v}\n"))
    assert list(curves(run)["loss"])[-3:] == [350, 420, 490]


@pytest.mark.parametrize(("power", "is_doubted"), [(1, True), (4, False)])
def test_a_loss_that_rises_evenly_may_be_a_sum(tmp_path, power, is_doubted):
    text = "".join(f"step {n} loss {(n + n % 2 / 9) ** power:.3f}\n" for n in range(1, 30))
    causes = [problem.cause for problem in run_of(tmp_path, text).problems]
    assert any("a sum over the batches" in cause for cause in causes) is is_doubted


def test_the_lowest_loss_so_far_is_no_training_loss(tmp_path):
    run = run_of(tmp_path, lines("epoch {n} val_loss:{h}, min_loss:{v}\n"))
    assert (run.roles.loss, run.roles.eval_loss) == (None, "val_loss")


def test_an_evaluation_may_have_as_many_batches_as_the_run_has_epochs(tmp_path):
    batches = "".join(f"Val [{b}/6] loss: 0.1{b}1\n" for b in range(1, 7))
    run = run_of(tmp_path, lines("Epoch {n}/6 loss: {v}\n" + batches + "Val loss: {h}\n"))
    assert list(curves(run)[run.roles.eval_loss].values()) == list(HELD_OUT.values())


def test_a_plain_mean_in_a_bar_may_be_of_anything(tmp_path):
    frames = (bar("Val: ", 5, 5, f", loss={HELD_OUT[n]}, mean=0.{n}2") + "\n" for n in LOSSES)
    run = run_of(tmp_path, "".join(epoch_bar(n) + f for n, f in zip(LOSSES, frames, strict=True)))
    assert list(curves(run)["val_loss"].values()) == list(HELD_OUT.values())


def test_a_last_word_before_the_total_leaves_a_crash_as_it_is(tmp_path):
    crash = "Training finished.\nTraceback (most recent call last):\nKeyError: 'a'\n"
    [alert] = run_of(tmp_path, lines("Epoch {n} loss {v}\n") + crash).alerts
    assert alert.message == "KeyError: 'a'"


def test_a_run_may_be_called_best(tmp_path):
    run = run_of(tmp_path, lines("Best (seed=3) | Episode {n} | Avg reward: {v}\n"))
    assert curves(run)["Avg_reward"] == LOSSES


def test_records_that_are_taken_for_remarks_are_reported(tmp_path):
    others = "".join(f"Best config | Epoch {n} | loss {h}\n" for n, h in HELD_OUT.items())
    [problem] = run_of(tmp_path, lines("Epoch {n} loss {v}\n") + others).problems
    assert "6 lines like `Best config" in problem.cause


def test_a_remark_on_an_old_best_raises_no_doubt(tmp_path):
    losses = {n: round(1 + abs(n - 10) / 97, 4) for n in range(1, 100)}
    text = "".join(
        f"Epoch {n} loss {v}\nBest so far: epoch {min(n, 10)} loss {losses[min(n, 10)]}\n"
        for n, v in losses.items()
    )
    assert not run_of(tmp_path, text).problems


@pytest.mark.parametrize("setting", ["Total Epoch:300", "max epoch = 300", "num_epoch: 300"])
def test_a_total_of_epochs_is_no_heading(tmp_path, setting):
    run = run_of(tmp_path, f"{setting}\n" + lines("Epoch {n} loss {v}\n"))
    assert (run.step, run.max_steps) == (6, 300)


@pytest.mark.parametrize(
    "form",
    [
        "Epoch {n} loss {v}\nHausdorff: {h}\n",
        "Epoch {n}\nHausdorff: {h}\nloss {v}\n",
        "step {n} loss {v}\nHausdorff: {h}\n",
        "step {n} loss {v}\n[Episode {n}] Hausdorff: {h}\n",
        "[Episode {n}] Hausdorff: {h}\nEpisode {n} global_step {n} loss {v}\n",
    ],
)
def test_an_unknown_metric_on_a_line_of_its_own_is_kept(tmp_path, form):
    run = run_of(tmp_path, lines(form))
    assert curves(run) == {"loss": LOSSES, "Hausdorff": HELD_OUT}
    assert not run.problems


@pytest.mark.parametrize(
    "other", ["Temperature: 0.75", "Human {h} 0.98 0.97", "Overlap: {h}\nOverlap: {v}"]
)
def test_a_setting_a_tables_row_or_a_value_for_each_batch_is_no_metric(tmp_path, other):
    assert curves(run_of(tmp_path, lines("Epoch {n} loss {v}\n" + other + "\n"))) == {
        "loss": LOSSES
    }


def test_a_resume_replaces_the_first_values_of_an_unknown_metric(tmp_path):
    first = "".join(f"step {n} loss {LOSSES[n]}\nHausdorff: 7.{n}\n" for n in (1, 2, 3))
    second = "".join(f"step {n} loss {LOSSES[n]}1\nHausdorff: 8.{n}\n" for n in range(2, 7))
    run = run_of(tmp_path, first + second)
    assert list(curves(run)["Hausdorff"].values()) == [7.1, 8.2, 8.3, 8.4, 8.5, 8.6]


def test_each_run_of_a_grid_has_its_own_setting_and_not_the_list(tmp_path):
    grid = "Config: {'lr': [0.1, 0.01], 'batch_size': 32, 'seed': 1, 'epochs': 6}\n"
    jobs = (f"Training with lr={lr}\n" + lines("Epoch {n}/6 loss {v}\n") for lr in (0.1, 0.01))
    runs = runs_of(tmp_path, grid + "".join(jobs))
    assert sorted(run.config["lr"] for run in runs) == [0.01, 0.1]


def test_the_sizes_of_the_splits_are_no_epoch(tmp_path):
    head = "Dataset split - Train: 7000, Val: 1000, Test: 2000\nTest accuracy: 0.805\n"
    assert run_of(tmp_path, head + lines("Epoch {n}/20 loss {v}\n")).step == 6


@pytest.mark.parametrize("tag", ["[flux-dev]", "[lr-test]"])
def test_a_tag_that_names_the_job_names_no_split(tmp_path, tag):
    assert curves(run_of(tmp_path, lines(tag + " Epoch {n} loss: {v}\n"))) == {"loss": LOSSES}


def test_two_losses_in_every_epoch_are_doubted(tmp_path):
    run = run_of(tmp_path, lines("[A] Epoch {n}: loss = {v}\n[B] Epoch {n}: loss = {h}\n"))
    assert any("may be 2 in turn" in problem.message for problem in run.problems)


@pytest.mark.parametrize(
    ("closing", "status"),
    [
        ("Training selesai.", "finished"),
        ("예상 학습 종료 시간: 18:30", "running"),
        ("训练已完成 14%", "running"),
        ("Обучение завершено!", "finished"),
        ("End training....", "finished"),
        ("第6轮训练完成", "running"),
    ],
)
def test_closing_lines_in_other_words(tmp_path, closing, status):
    assert run_of(tmp_path, lines("Epoch {n} loss {v}\n") + closing + "\n").status == status


@pytest.mark.parametrize(("is_summed_up", "step"), [(True, 1200), (False, 1100)])
def test_the_last_epochs_summary_completes_an_estimated_total(tmp_path, is_summed_up, step):
    form = "epoch: {n}, batch_id: 0, loss: {h}\nepoch: {n}, batch_id: 100, loss: {v}\n"
    text = "epochs: 6\n" + lines(form + "epoch: {n} done, loss: {v}1\n")
    run = run_of(tmp_path, text if is_summed_up else text.rpartition("epoch: 6 done")[0])
    assert (run.step, run.max_steps) == (step, 1200)


def test_a_bar_that_mentions_training_and_keeps_pace_gives_the_total(tmp_path):
    text = "".join(
        f"{bar('dqn train: ', n - 1, 20)}[step={n}] return={n / 7:.3f}\n" for n in range(1, 12)
    )
    assert run_of(tmp_path, text).max_steps == 20


def test_a_bar_that_loaded_the_training_data_gives_no_total(tmp_path):
    text = lines("step {n} loss {v}\n" + bar("Loading train: ", 6, 6) + "\n")
    assert run_of(tmp_path, text).max_steps is None


def test_the_summary_that_wandb_prints_adds_no_curve(tmp_path):
    closing = "wandb: Run summary:\nwandb: epoch 2000\nwandb:  loss 0.51637\n"
    run = run_of(tmp_path, lines("step {n} loss {v}\n") + closing)
    assert list(run.series) == ["loss"]


def test_the_losses_of_a_gan_may_have_short_names(tmp_path):
    text = "".join(bar(f"d: {v};gen: {HELD_OUT[n]}: ", n, 20) for n, v in LOSSES.items())
    assert curves(run_of(tmp_path, text)) == {"d": LOSSES, "gen": HELD_OUT}


@pytest.mark.parametrize(("threads", "status"), [(2, "running"), (1, "failed")])
def test_threads_that_fail_at_once_do_not_end_the_job(tmp_path, threads, status):
    both = "Traceback (most recent call last):\n" * 2 + "OSError: handle is closed\n" * 2
    text = lines("Epoch {n} loss {v}\n") + "Exception in thread Thread-1:\n" * threads + both
    assert run_of(tmp_path, text).status == status


def test_a_crash_is_doubted_once_the_script_has_been_started_again(tmp_path):
    opening, crash = "Loading the data set\n", "Traceback (most recent call last):\nKeyError: 1\n"
    text = opening + lines("Epoch {n}/50 loss {v}\n") + crash
    assert not run_of(tmp_path, text).problems
    [problem] = run_of(tmp_path, text + opening).problems
    assert "has been started again" in problem.message
    assert not run_of(tmp_path, text + opening + "Epoch 7/50 loss 0.5\n").problems


@pytest.mark.parametrize(("later", "total"), [(4, 50), (80, 80)])
def test_a_total_that_is_printed_after_training_may_only_extend_it(tmp_path, later, total):
    text = "max_steps: 50\n" + lines("step {n} loss {v}\n") + f"max_steps: {later}\n"
    assert run_of(tmp_path, text).max_steps == total


@pytest.mark.parametrize("last", ["Batch 173/28 loss 0.5\n", "Batch 7/28 loss 0.5\n"])
def test_a_step_far_past_its_total_is_doubted(tmp_path, last):
    run = run_of(tmp_path, lines("Batch {n}/28 loss {v}\n") + last)
    assert any("173 of 28" in problem.message for problem in run.problems) == ("173" in last)


def test_an_agents_own_steps_are_doubted(tmp_path):
    [problem] = run_of(tmp_path, lines("Step {n}: Action=2, Reward={v}\n")).problems
    assert "steps of an agent's episodes" in problem.message


def test_a_time_after_the_results_is_no_loggers_prefix(tmp_path):
    form = "Eval num_timesteps={n}000, episode_reward={v} +/- 9.10 [ 0:00:09 < 0:01:21 ]\n"
    assert list(curves(run_of(tmp_path, lines(form)))["val_episode_reward"]) == [
        1000 * n for n in LOSSES
    ]


def test_the_bar_that_tqdm_draws_through_rich_gives_the_total(tmp_path):
    frame = "  12% ━━━━╺━━━━━━━━━━━ 6,100/50,000  [ 0:00:09 < 0:01:21 , 557 it/s ]\n"
    run = run_of(tmp_path, lines("total_timesteps={n}000 reward={v}\n") + frame)
    assert (run.step, run.max_steps) == (6100, 50_000)


def test_what_a_score_has_reached_is_no_curve_beside_the_bar(tmp_path):
    said = "Epoch {n}, global step {n}0: 'val_acc' reached {h} (best {h}), saving model as top 1\n"
    text = "".join(epoch_bar(n) + said.format(n=n, h=h) for n, h in HELD_OUT.items())
    assert set(curves(run_of(tmp_path, text))) == {"loss"}


def test_a_closing_report_under_other_names_is_no_resume(tmp_path):
    run = run_of(tmp_path, lines("epoch: {n} cost: {v}\n") + "Epoch: 4 Cost: 0.604\n")
    assert (curves(run), len(run.launches)) == ({"cost": LOSSES}, 1)


def test_a_name_keeps_its_power_of_ten(tmp_path):
    assert "KIDx1e3" in run_of(tmp_path, lines("Epoch {n} loss {v} KIDx1e3: {h}\n")).series


def test_ctrl_c_that_the_script_handles_is_a_stop(tmp_path):
    text = lines("Epoch {n}/50 loss {v}\n") + "KeyboardInterrupt - saving checkpoint.\n"
    run = run_of(tmp_path, text)
    assert (run.status, run.alerts) == ("stopped", ())


def test_a_plan_of_epochs_with_its_plural_in_brackets(tmp_path):
    text = "Starting training for 20 epoch(s)\n" + lines("Epoch {n} loss {v}\n")
    assert run_of(tmp_path, text).max_steps == 20


def test_a_resume_may_go_past_the_epochs_that_it_announces(tmp_path):
    text = "Training for 6 epochs\n" + lines("Epoch 2{n} loss {v}\n")
    assert not run_of(tmp_path, text).problems


def test_a_real_crash_after_harmless_tracebacks_that_overlap(tmp_path):
    opening = "Traceback (most recent call last):\n"
    harmless = "Exception ignored in: <x>\n" * 2 + opening * 2 + "OSError: closed\n"
    text = lines("Epoch {n} loss {v}\n") + harmless + opening + "RuntimeError: bad\n"
    assert run_of(tmp_path, text).status == "failed"


def test_two_evaluations_under_one_name_are_both_kept(tmp_path):
    form = "Epoch {n} loss {v}\nValidation accuracy: {h}\nValidation accuracy: {v}\n"
    run = run_of(tmp_path, lines(form))
    both = {"Validation_accuracy": HELD_OUT, "Validation_accuracy_2": LOSSES}
    assert (curves(run), run.best.metric) == ({"loss": LOSSES, **both}, "Validation_accuracy")
    assert [problem.kind.value for problem in run.problems] == ["guess"]


def test_evaluations_that_all_come_after_the_last_step_are_doubted(tmp_path):
    text = "".join(map(epoch_bar, LOSSES)) + lines("val_mae: {h}\n")
    [problem] = run_of(tmp_path, text).problems
    assert "only the first of several" in problem.message


def test_an_early_stop_ends_a_run_that_has_only_remarks(tmp_path):
    text = lines("Metric val_loss improved. New best score: {v}\n")
    assert run_of(tmp_path, text).status == "running"
    assert run_of(tmp_path, text + "Signaling Trainer to stop.\n").status == "finished"


def test_a_stray_result_of_a_late_epoch_keeps_no_later_one_out(tmp_path):
    form = "Epoch {n}, loss: {v}\nEpoch {n}, test_rmse: {h}\n"
    run = run_of(tmp_path, "Epoch 49, test_rmse: 0.9539\n" + lines(form))
    assert curves(run) == {"loss": LOSSES, "test_rmse": HELD_OUT}


def test_a_later_script_that_opens_like_training_scores_the_run_before_it(tmp_path):
    opening = "There are 2 GPUs available.\n"
    job = opening + lines("Epoch {n}/6 loss {v}\n") + opening + "F1 score: 0.348\n"
    assert ["F1_score" in run.series for run in runs_of(tmp_path, job * 2)] == [True, True]


def test_the_shape_of_a_tensor_counts_nothing(tmp_path):
    shapes = "".join(f"w{n} - torch.Size([{64 * n}, 2]):\nInit: a=-2, b=2\n" for n in range(1, 9))
    lines = "".join(f"Epoch {n} loss {1 / n:.3f}\n" for n in range(1, 5))
    run = read_one(write(tmp_path / "train.log", shapes + lines))
    assert (run.step, sorted(run.series)) == (4, ["epoch", "loss"])


def test_a_tag_says_which_data_was_evaluated(tmp_path):
    form = (
        "Epoch {n}\n- [TRAIN] Eval metrics : loss: 0.{n}1\n- [TEST] Eval metrics : loss: 0.{n}2\n"
    )
    run = read_one(write(tmp_path / "train.log", "".join(form.format(n=n) for n in (1, 2, 3))))
    assert (run.series["loss"].last.value, run.series["test_loss"].last.value) == (0.31, 0.32)


def test_a_dash_may_stand_between_an_epoch_and_its_number(tmp_path):
    text = "".join(f"Epoch - {n:03} learning_rate: 0.1\nTRAIN: loss: 0.{n}5\n" for n in (2, 4, 6))
    run = read_one(write(tmp_path / "train.log", text))
    assert (run.series["loss"].steps.tolist(), run.problems) == ([2, 4, 6], ())


def test_a_row_that_is_marked_as_saved_is_a_row(tmp_path):
    text = (
        "  epoch    train_loss    valid_loss    cp     dur\n"
        "      1        0.9048        0.6230     +  3.0233\n"
        "      2        0.4680        0.5191     +  3.0164\n"
        "      3        0.2913        0.5638        3.0162\n"
    )
    assert read_one(write(tmp_path / "train.log", text)).best.step == 2


def test_the_number_that_a_file_is_called_by_is_no_value(tmp_path):
    text = "".join(
        f"epoch {n} loss 0.{9 - n}\nTest 1004{n}.jpg: 100%|##| 2/2 [00:01<00:00, 1.30s/image]\n"
        for n in (1, 2, 3)
    )
    assert set(read_one(write(tmp_path / "train.log", text)).series) == {"epoch", "loss"}


@pytest.mark.parametrize("name", ["F-1", "F-beta"])
def test_an_f_score_keeps_its_name_and_its_split(tmp_path, name):
    text = "".join(f"epoch {n} val Loss: 0.{9 - n} {name} score: 0.{n}5\n" for n in (1, 2, 3))
    run = read_one(write(tmp_path / "train.log", text))
    assert run.series[f"val_{name}_score"].last.value == 0.35


def test_basicsr_gives_its_total_and_its_correlations(tmp_path):
    text = "  total_iter: 10000\nINFO: Training statistics:\n\tTotal epochs: 10; iters: 560.\n"
    for n, score in enumerate((0.91, 0.93, 0.92), 1):
        text += f"INFO: [epoch: {n}, iter: {n}00, lr:(2.9e-05,)] l_pix: {9 - n}.1e-03\n"
        text += f"INFO: Validation koniq\n\t # srcc: {score}\tBest: 0.93 @ 200 iter\n\n"
    run = read_one(write(tmp_path / "train.log", text))
    assert (run.max_steps, run.series["val_srcc"].steps.tolist()) == (560, [100, 200, 300])


@pytest.mark.parametrize(("epochs", "status"), [(3, "finished"), (2, "stopped")])
def test_a_bar_that_is_wiped_before_its_last_batch_still_ends_the_run(tmp_path, epochs, status):
    text = ""
    for epoch in range(1, epochs + 1):
        for n in range(1, 20):
            text += f"\rLoss 0.{99 - n}: {5 * n}%|## | {n}/20 [00:01<00:01, 2.73it/s]"
        text += f"\r   \rEpoch [{epoch}/3] | Loss (train/val): 0.52/0.{9 - epoch}1\n"
    assert read_one(write(tmp_path / "train.log", text, at=NOW - 10**6)).status == status
