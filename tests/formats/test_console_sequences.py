"""What a sequence of lines means within one run: resumes, scoring, workers and lost headings."""

import pytest

from support.runs import NOW, points, read, read_one, reported, write


def run_of(folder, lines):
    write(folder / "train.log", "".join(f"{line}\n" for line in lines), at=NOW)
    return read_one(folder)


def events(run):
    return [moment["event"] for moment in reported(run)["timeline"]]


def guesses(run):
    return [problem.message for problem in run.problems if problem.kind.value == "guess"]


def falling(step):
    return round(0.3 + 2 / (1 + step), 4)


def batches(epochs, more=""):
    return [
        f"epoch {e}, batch {b}{more}, auc: 0.{60 + e}, loss: {falling(3 * e + b / 50)}"
        for e in epochs
        for b in (50, 100, 150)
    ]


def test_scoring_saved_epochs_is_no_resume_and_each_score_is_at_its_epoch(tmp_path):
    scores = [f"epoch {e}, batch 0, auc: 0.9{e}" for e in (2, 3, 4)]
    run = run_of(tmp_path, [*batches(range(1, 7)), *scores])
    assert (events(run), len(run.series["loss"])) == (["start"], 18)
    assert points(run)["epoch_auc"] == ([300, 450, 600], ["0.92", "0.93", "0.94"])


def test_results_that_waited_in_a_buffer_are_placed_at_their_epochs(tmp_path):
    late = [f"epoch {e} val_loss: 0.{e}" for e in range(1, 6)]
    run = run_of(tmp_path, [*batches(range(1, 6)), *late])
    assert run.series["val_loss"].steps.tolist() == [150, 300, 450, 600, 750]


def test_an_epoch_that_is_done_again_is_a_resume(tmp_path):
    run = run_of(tmp_path, [*batches(range(1, 6)), *batches([5])])
    assert (run.step, events(run)) == (750, ["start", "stop", "resume"])


def test_a_second_line_with_other_results_does_not_make_epochs_positions(tmp_path):
    lines = [f"Epoch {e} loss_{n}: {falling(e)} time: 3.{e}s" for e in range(9) for n in "ab"]
    run = run_of(tmp_path, lines)
    assert run.series["loss_b"].steps.tolist() == list(range(9))


@pytest.mark.parametrize("total", ["", "/1000"])
def test_a_slower_worker_is_no_string_of_restarts_and_its_nan_shows(tmp_path, total):
    lines = []
    for step in range(10, 1001, 10):
        lines.append(f"step {step}{total} loss {falling(step)}")
        if step % 20 == 0:
            lines.append(f"step {step // 2}{total} loss {'nan' if step == 900 else 1.5}")
    run = run_of(tmp_path, lines)
    assert (run.step, len(run.series["loss"]), events(run)) == (1000, 100, ["start"])
    assert points(run)["loss"][1].count("nan") == 1
    assert "50 lines left out" in guesses(run)[0]


def test_resumes_that_redo_steps_are_not_taken_for_workers(tmp_path):
    steps = [*range(10, 100, 10), *range(60, 200, 10), *range(160, 300, 10), *range(260, 400, 10)]
    run = run_of(tmp_path, [f"step {step} loss {falling(step)}" for step in steps])
    assert (run.resumes, guesses(run)) == ((60, 160, 260), [])


def test_a_shorter_pass_in_each_epoch_is_guessed_to_be_validation(tmp_path):
    lines = []
    for epoch in range(1, 6):
        lines += [
            f"Epoch {epoch} [{b}/40] loss {falling(epoch * 40 + b)}" for b in (10, 20, 30, 40)
        ]
        lines += [f"Epoch {epoch} [{b}/8] loss {epoch}.{b}" for b in (4, 8)]
    run = run_of(tmp_path, lines)
    assert points(run)["val_loss"] == ([40, 80, 120, 160, 200], [f"{e}.8" for e in range(1, 6)])
    assert (len(run.series["loss"]), len(guesses(run))) == (20, 1)


def test_a_second_loss_under_each_heading_is_guessed_to_be_validation(tmp_path):
    lines = [f"Epoch: {e}\nLoss: {falling(e)}\nLoss: 1.{e}1" for e in range(1, 6)]
    run = run_of(tmp_path, lines)
    assert (len(run.series["val_Loss"]), len(guesses(run))) == (5, 1)


@pytest.mark.parametrize(
    ("named", "steps"), [((0, 2, 3, 4), [0, 1, 2, 3, 4]), ((0, 2, 4), [0, 2, 4])]
)
def test_a_result_whose_heading_was_lost_gets_the_skipped_epoch(tmp_path, named, steps):
    lines = [f"epoch {e}\n" * (e in named) + f"test accuracy 0.{e}51" for e in range(5)]
    assert run_of(tmp_path, lines).series["test_accuracy"].steps.tolist() == steps


def test_a_loss_that_falls_to_minus_one_keeps_its_points(tmp_path):
    run = run_of(tmp_path, [f"step {s} loss {max(-s / 20, -1):.4f}" for s in range(1, 61)])
    assert len(run.series["loss"]) == 60


def test_rewards_with_no_counter_are_training(tmp_path):
    run = run_of(tmp_path, [f"episodic return: {value}" for value in (10, 52, 84, 111)])
    assert run.series["episodic_return"].values.tolist() == [10, 52, 84, 111]


@pytest.mark.parametrize("hours", [(2, 2), (1, 3)])
def test_a_change_of_the_clocks_is_no_long_step(tmp_path, hours):
    times = [f"0{hours[0]}:5{m}" for m in range(5, 10)] + [f"0{hours[1]}:0{m}" for m in range(5)]
    lines = [f"2025-10-26 {t}:00 step {s} loss {falling(s)}" for s, t in enumerate(times, 1)]
    assert run_of(tmp_path, lines).timing.steps_per_second == pytest.approx(1 / 60)


def test_a_final_test_that_is_numbered_as_the_first_epoch_is_no_new_start(tmp_path):
    lines = [
        f"epoch {e} {text}" for e in range(6) for text in (f"loss {falling(e)}", f"auc 0.6{e}")
    ]
    run = run_of(tmp_path, [*lines, "epoch 0 auc 0.59"])
    assert (run.step, len(run.series["loss"]), events(run)) == (5, 6, ["start"])


def test_a_heading_makes_evaluations_of_lines_that_look_like_training(tmp_path):
    lines = [f"epoch {e} loss {falling(e)}\nTesting\nepoch {e} loss 0.9{e}1" for e in range(1, 5)]
    run = run_of(tmp_path, lines)
    assert (points(run)["test_loss"][0], len(run.series["loss"])) == ([1, 2, 3, 4], 4)
    assert not run.problems


def test_every_value_of_a_final_report_is_kept(tmp_path):
    lines = [f"step {s} loss {falling(s)}" for s in range(1, 5)]
    run = run_of(tmp_path, [*lines, *(f"test accuracy 0.{n}15" for n in (6, 7, 8))])
    assert run.series["test_accuracy"].last.value == 0.615
    assert (sorted(run.summary.values()), run.problems) == ([0.715, 0.815], ())


def test_a_resume_in_a_log_of_positions_goes_back_to_its_epoch(tmp_path):
    lines = [f"Epoch {e} loss {falling(e + b / 9)}" for e in (1, 2, 3, 4, 3) for b in range(5)]
    run = run_of(tmp_path, lines)
    assert (run.step, run.resumes) == (15, (11,))


def test_an_epoch_s_length_is_a_problem_only_if_epochs_differ(tmp_path):
    lines = batches(range(1, 6))
    assert run_of(tmp_path, lines).problems == ()
    del lines[8]
    assert "estimated" in run_of(tmp_path, lines).problems[0].message


def test_a_count_that_starts_again_with_no_epoch_is_a_guess(tmp_path):
    run = run_of(tmp_path, [f"step {s % 9} loss {falling(s)}" for s in range(30)])
    assert (len(run.series["loss"]), len(guesses(run))) == (30, 1)


def test_evaluations_alone_go_by_the_heading_that_is_some_way_above_them(tmp_path):
    lines = [f"Epoch {e}\nworking on it\nEvaluating\neval_accuracy=0.{e}15" for e in (2, 4, 6)]
    assert points(run_of(tmp_path, lines))["eval_accuracy"][0] == [2, 4, 6]


def test_a_score_from_before_training_is_the_first_point_of_its_curve(tmp_path):
    lines = [f"Epoch {e} loss {falling(e)}\nMRR: 0.6{e}1" for e in (1, 2, 3)]
    run = run_of(tmp_path, ["MRR: 0.578", *lines])
    assert (points(run)["MRR"][0], run.problems) == ([0, 1, 2, 3], ())


def test_training_is_found_between_long_stretches_of_other_text(tmp_path):
    chatter = ["a picture could not be opened, and is left out"] * 25_000
    steps = [f"step {s} loss {falling(s)}" for s in range(1, 4001)]
    assert run_of(tmp_path, [*chatter, *steps, *chatter[:5000]]).step == 4000


def test_a_plain_loss_after_each_training_loss_is_guessed_to_be_validation(tmp_path):
    lines = [f"train loss = {falling(e)}\nloss: 0.{90 - e}, saving the model" for e in range(5)]
    run = run_of(tmp_path, lines)
    assert (run.roles.loss, run.roles.eval_loss) == ("train_loss", "val_loss")
    assert points(run)["val_loss"][0] == points(run)["train_loss"][0] == [1, 2, 3, 4, 5]
    assert "val_loss is taken for validation" in guesses(run)[0]


def test_a_plain_loss_is_no_validation_where_that_is_named_or_it_comes_first(tmp_path):
    named = [f"train loss: {falling(e)}\nloss: 0.{90 - e}\nval loss: 1.{e}" for e in range(5)]
    run = run_of(tmp_path, named)
    assert (len(run.series["loss"]), run.series["val_loss"].last.value) == (5, 1.4)
    run = run_of(tmp_path, [f"loss: 0.{90 - e}\ntrain loss: {falling(e)}" for e in range(5)])
    assert (run.roles.eval_loss, guesses(run)) == (None, [])


@pytest.mark.parametrize(("loss", "eval_loss"), [("0.85", "val_loss"), ("3.5", None)])
def test_an_unnamed_metric_that_falls_is_a_loss_if_it_is_like_the_loss(tmp_path, loss, eval_loss):
    lines = [f"Epoch {e}, loss: {loss}{e}, train: 0.{90 - e}, val: 0.{80 - e}" for e in range(5)]
    assert run_of(tmp_path, lines).roles.eval_loss == eval_loss


def test_a_numbered_loss_is_a_loss(tmp_path):
    lines = [f"Epoch {e} loss1: {falling(e)} loss2: 0.{90 - e}" for e in range(5)]
    assert run_of(tmp_path, lines).roles.loss == "loss1"


def test_an_overall_loss_comes_before_its_parts(tmp_path):
    lines = [f"Epoch {e} loss_span 0.{90 - e} loss_overall {falling(e)}" for e in range(5)]
    assert run_of(tmp_path, lines).roles.loss == "loss_overall"


def test_a_step_that_is_the_same_in_each_epoch_is_the_epochs_length(tmp_path):
    run = run_of(tmp_path, [f"epoch: {e} step: 62, loss is {falling(e)}" for e in range(1, 5)])
    assert (run.series["loss"].steps.tolist(), run.problems) == ([62, 124, 186, 248], ())


def evaluated_in_lines(values):
    return [
        line
        for step in (10, 20, 30)
        for line in (f"step {step} loss {falling(step)}", *(f"val_loss {v:.4f}" for v in values))
    ]


def test_many_lines_of_one_evaluation_give_their_mean(tmp_path):
    run = run_of(tmp_path, evaluated_in_lines([0.25, 0.75] * 10))
    assert points(run)["val_loss"] == ([10, 20, 30], ["0.5"] * 3)
    assert ["mean over each evaluation" in problem.message for problem in run.problems] == [True]


def test_running_means_of_one_evaluation_give_their_last(tmp_path):
    run = run_of(tmp_path, evaluated_in_lines([0.5 + n % 2 / n for n in range(1, 41)]))
    assert points(run)["val_loss"] == ([10, 20, 30], ["0.5"] * 3)


def test_a_few_lines_of_one_evaluation_are_not_averaged(tmp_path):
    run = run_of(tmp_path, evaluated_in_lines([0.25, 0.5, 0.75]))
    assert points(run)["val_loss"][1] == ["0.25"] * 3


def test_an_evaluations_average_is_chosen_over_its_first_batch(tmp_path):
    lines = []
    for e in (1, 2, 3):
        lines += [f"epoch {e} train step {n} loss: {falling(e + n)}" for n in (0, 100)]
        lines += [f"epoch {e} val step 0 loss: 2.5", f"END epoch {e} val loss_avg: 0.{e}5"]
    run = run_of(tmp_path, lines)
    assert points(run)[run.roles.eval_loss] == ([100, 300, 500], ["0.15", "0.25", "0.35"])


def with_running_means(*closing):
    return [
        line
        for e in (1, 2, 3)
        for line in (
            *(f"Epoch: [{e}][{n}/20] Loss 0.5 (0.6) Prec@1 90.0 (91.5)" for n in (10, 20)),
            *closing,
        )
    ]


def test_a_lone_score_after_running_means_is_guessed_to_be_validation(tmp_path):
    run = run_of(tmp_path, with_running_means(" * Prec@1 88.25"))
    assert points(run)["val_Prec@1"] == ([20, 40, 60], ["88.25"] * 3)
    assert "taken for validation" in guesses(run)[0]


def test_a_lone_score_is_training_if_other_lines_evaluate(tmp_path):
    test = "Test: [5/5] Loss 0.7 (0.8) Prec@1 80.0 (81.5)"
    run = run_of(tmp_path, with_running_means(" * Prec@1 91.25", test, " * Prec@1 81.5"))
    assert ("val_Prec@1" in run.series, guesses(run)) == (False, [])


def test_a_bare_bar_keeps_the_split_of_the_heading_above_it(tmp_path):
    bar = "100%|##########| 30/30 [00:03<00:00, 9.69it/s]"
    lines = [line for e in (1, 2, 3) for line in (*batches([e]), "Testing", bar, f"mAP: 0.{e}5")]
    assert points(run_of(tmp_path, lines))["test_mAP"][1] == ["0.15", "0.25", "0.35"]


def test_the_episodes_of_an_evaluation_are_not_those_of_training(tmp_path):
    lines = []
    for n in range(1, 61):
        lines.append(f"Episode {n}, Reward: {n}.5")
        if n % 20 == 0:
            lines += ["Evaluation episode 0/10", f"Eval reward: {n}.25"]
    assert run_of(tmp_path, lines).series["Eval_reward"].steps.tolist() == [20, 40, 60]


def test_a_second_training_of_one_epoch_is_not_hidden(tmp_path):
    lines = [f"Epoch 1/1, {split} Loss: {v}" for v in (0.51, 0.68) for split in ("Train", "Val")]
    assert "is not shown" in run_of(tmp_path, lines).problems[0].message


def test_a_bar_that_runs_past_its_total_is_still_training(tmp_path):
    lines = []
    for e in (1, 2):
        for n in range(1, 7):
            count = f"{25 * n}%|##| {n}/4 [00:0{n}<00:01" if n <= 4 else f"{n}it [00:0{n}"
            lines.append(f"Epoch {e}: {count}, 1.00it/s, loss={falling(6 * e + n)}]")
    run = run_of(tmp_path, lines)
    assert (run.series["loss"].steps.tolist(), run.roles.eval_loss) == (list(range(1, 13)), None)


def test_tot_loss_is_the_whole_loss(tmp_path):
    lines = [f"step {n}, Loc Loss: 0.25, Tot Loss: {falling(n)}" for n in (1, 2, 3)]
    assert run_of(tmp_path, lines).roles.loss == "Tot_Loss"


def test_xlm_counts_its_steps_with_no_name(tmp_path):
    form = "INFO - 01/02/24 10:00:46 - 0:00:46 -     {} -  267.19 sent/s - MLM:  {} - LR: 1.0e-04"
    lines = [form.format(n, falling(n)) for n in (200, 400, 600, 800)]
    run = run_of(tmp_path, ["=== Starting epoch 0 ... ===", *lines])
    assert run.series["MLM"].steps.tolist() == [200, 400, 600, 800]


@pytest.mark.parametrize(("since", "is_doubted"), [(0, False), (1, True)])
def test_a_score_that_joins_the_bar_after_an_epoch_is_doubted(tmp_path, since, is_doubted):
    lines = [
        f"Epoch {e}: 50%|##| {n}/4 [00:01<00:01, 1.00it/s, loss={falling(4 * e + n)}"
        + (f", mAP=0.{e}5]" if e >= since else "]")
        for e in range(3)
        for n in range(1, 5)
    ]
    assert any("mAP is taken" in guess for guess in guesses(run_of(tmp_path, lines))) == is_doubted


def test_the_scores_of_benchmarks_are_no_rewards(tmp_path):
    lines = [f"score: {50 + n}.5\nAccuracy: 0.8{n}\nRunning the next task" for n in range(6)]
    write(tmp_path / "eval.out", "\n".join(lines), at=NOW)
    assert not read(tmp_path).runs


def test_a_trainers_evaluation_does_not_void_the_lines_that_gave_the_loss(tmp_path):
    lines = [f"step {n} loss: {falling(n)}" for n in range(1, 7)]
    lines.insert(4, "{'eval_loss': 1.25, 'eval_runtime': 2.5, 'epoch': 1.0}")
    run = run_of(tmp_path, lines)
    assert (len(run.series["loss"]), points(run)["eval_loss"]) == (6, ([4], ["1.25"]))


def test_an_unknown_metric_is_summed_up_with_the_rest_of_its_evaluation(tmp_path):
    lines = [f"{line}, Pk: 0.25" for line in evaluated_in_lines([0.25, 0.75] * 10)]
    run = run_of(tmp_path, [line.replace("val_loss", "Val: loss") for line in lines])
    assert points(run)["val_Pk"] == ([10, 20, 30], ["0.25"] * 3)


def six_epochs():
    return [
        f"Epoch {e}/6 loss {falling(e)} val_loss {falling(e) + (e > 4):.4f}" for e in range(1, 7)
    ]


@pytest.mark.parametrize("again", [[0], [3], [4, 2, 1]])
def test_a_closing_report_that_repeats_earlier_epochs_is_no_resume(tmp_path, again):
    lines = six_epochs()
    run = run_of(tmp_path, [*lines, "The top epochs", *(lines[index] for index in again)])
    assert (run.step, len(run.series["loss"]), run.best.epoch) == (6, 6, 4)
    assert "resume" not in events(run)


def test_a_resume_that_repeats_its_values_is_a_resume(tmp_path):
    lines = six_epochs()
    run = run_of(tmp_path, [*lines[:5], *lines[2:4]])
    assert (run.step, events(run).count("resume")) == (4, 1)


def test_the_scores_of_a_closing_report_do_not_undo_early_stopping(tmp_path):
    bar = "Training: 100%|##########| 9/9 [00:01<00:00,  9.00it/s]"
    epochs = [
        line
        for e in range(1, 6)
        for line in (f"Epoch {e}/20", bar, f"Train Loss: {falling(e)}, Val Loss: {falling(e / 2)}")
    ]
    run = run_of(tmp_path, [*epochs, "Early stopping", "Category 1:", "  Accuracy: 94.20%"])
    assert run.status == "finished"


def test_one_evaluation_after_training_does_not_choose_the_best(tmp_path):
    lines = [f"Epoch {e} loss {falling(e)} test_acc 0.{a}" for e, a in enumerate((71, 88, 84), 1)]
    run = run_of(tmp_path, [*lines, "Evaluation Results: Accuracy: 0.84"])
    assert (run.best.metric, run.best.step) == ("test_acc", 2)


def test_arrow_keys_that_the_terminal_echoed_hide_no_line(tmp_path):
    lines = six_epochs()
    pressed = [lines[0], f"^[[B^[[A{lines[1]}", f"^[[5~^[OA{lines[2]}", *lines[3:]]
    assert points(run_of(tmp_path / "pressed", pressed)) == points(run_of(tmp_path / "not", lines))


def test_the_evaluations_of_td3_choose_its_best(tmp_path):
    lines = []
    for episode, tested in enumerate((120.5, 450.25, 300.75), 1):
        lines.append(f"Total T: {episode}000 Episode Num: {episode} Reward: {episode * 13.5}")
        lines.append(f"Evaluation over 10 episodes: {tested}")
    assert run_of(tmp_path, lines).best[:4] == ("eval_reward", "max", 450.25, 2)
