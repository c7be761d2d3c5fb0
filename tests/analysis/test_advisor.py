import math
import os
import shlex
from dataclasses import replace

import pytest

from trainwatch._analysis import advisor
from trainwatch._analysis.best import Criterion, best_of
from trainwatch._model.run import RecordedBest, SourceNote
from trainwatch._model.traits import Traits

from support.runs import NOW, history, jsonl, made_up, read_one, save, write, write_state

LOSSES = {100: 0.9, 200: 0.5, 300: 0.6, 400: 0.7}
ACCURACIES = {100: 0.6, 200: 0.7, 300: 0.9, 400: 0.8}


def records(last):
    evaluations = [
        {"step": s, "eval_loss": LOSSES[s], "eval_accuracy": ACCURACIES[s]}
        for s in LOSSES
        if s <= last
    ]
    return sorted(history(last) + evaluations, key=lambda record: record["step"])


def advice_for(folder, saved, best=None, **fields):
    for step in saved:
        save(folder, records(step), at=NOW + step - 400, **fields)
    run = read_one(folder, best=best)
    return run, advisor.advise(run, run.best)


def test_the_lowest_eval_loss_is_best_and_a_dissenting_metric_is_named(tmp_path):
    _, advice = advice_for(tmp_path, LOSSES)
    assert [(row.rank, row.state, row.notes) for row in advice.rows[:2]] == [
        (4, "resumable", ()),
        (1, "resumable", ("best",)),
    ]
    assert advice.lines[0].startswith("Best: checkpoint-200; lowest eval_loss 0.5 at step 200")
    assert "highest eval_accuracy 0.9 at step 300" in advice.lines[1]


def test_the_trainers_choice_is_traced_to_its_metric_and_direction(tmp_path):
    run, _ = advice_for(
        tmp_path, [300, 400], best_metric=0.9, best_model_checkpoint="D:\\out\\checkpoint-300"
    )
    assert run.best[:4] == ("eval_accuracy", "max", 0.9, 300)
    assert run.best.checkpoint.path == str(tmp_path / "checkpoint-300")


def test_an_evaluation_since_the_last_save_may_beat_the_recorded_best(tmp_path):
    write(tmp_path / "log.jsonl", jsonl(records(300)), at=NOW)
    assert advice_for(tmp_path, [200], best_metric=0.7)[0].best[:4] == (
        "eval_accuracy",
        "max",
        0.9,
        300,
    )


def test_the_user_chooses_and_the_direction_is_inferred(tmp_path):
    assert advice_for(tmp_path, [400], Criterion.parse("eval_accuracy"))[0].best.step == 300
    assert advice_for(tmp_path, [400], Criterion.parse("eval_accuracy:min"))[0].best.step == 100


def test_a_best_that_was_rotated_away_or_never_saved(tmp_path):
    _, advice = advice_for(tmp_path / "a", [300, 400], save_steps=100)
    assert (
        advice.lines[1]
        == "That step has been rotated away; the best on disk is checkpoint-300 (0.6)."
    )
    _, advice = advice_for(tmp_path / "b", [400], save_steps=400)
    assert advice.lines[1] == "That step was never saved; the best on disk is checkpoint-400 (0.7)."


def test_rows_say_what_is_being_written_and_what_rotates_next(tmp_path):
    write(tmp_path / "args.json", '{"save_total_limit": 3}')
    os.utime(write(tmp_path / "checkpoint-500" / "model.safetensors", "").parent, (NOW + 9,) * 2)
    _, advice = advice_for(
        tmp_path,
        [200, 300, 400],
        optimizer=False,
        best_metric=0.5,
        best_model_checkpoint="checkpoint-200",
    )
    assert [row.state for row in advice.rows] == ["weights only"] * 3 + ["being written"]
    assert [row.checkpoint.step for row in advice.rows if "rotates next" in row.notes] == [300]


def test_after_a_nan_the_last_good_checkpoint_is_named(tmp_path):
    spoilt = [
        {**record, "loss": math.nan} if record["step"] > 250 else record for record in history(400)
    ]
    for step in (100, 200, 300):
        save(tmp_path, spoilt[: step // 5], at=NOW + step)
    lines = advisor.advise(read_one(tmp_path), None).lines
    assert lines[-1] == "The last good checkpoint before the NaN at step 255 is checkpoint-200."


def test_a_checkpoint_saved_while_the_loss_exploded_is_not_the_last_good_one(tmp_path):
    log = history(300)
    for index, loss in enumerate([30, 1e9, 1e27, 1e30, *[math.nan] * 18], 38):
        log[index]["loss"] = loss
    log[10]["loss"] = 9  # a spike that passes spoils nothing
    for step in (100, 200, 300):
        save(tmp_path, log[: step // 5], at=NOW + step)
    advice = advisor.advise(read_one(tmp_path), None)
    assert advice.lines[-1].endswith("before the blow-up at step 195 is checkpoint-100.")
    assert [row.notes for row in advice.rows] == [("last good",), *[("after the blow-up",)] * 2]
    assert advice.keep.step == 100


@pytest.mark.parametrize("norm", [math.nan, 1.0])
def test_a_nan_logged_as_zero_is_not_the_lowest_loss(tmp_path, norm):
    log = [{**r, "loss": 0.0, "grad_norm": norm} if r["step"] > 200 else r for r in history(300)]
    for step in (100, 200, 300):
        save(tmp_path, log[: step // 5], at=NOW + step)
    run = read_one(tmp_path, best=Criterion("loss"))
    advice = advisor.advise(run, run.best)
    assert run.best.value == min(record["loss"] for record in log[:40])
    assert ([row.rank for row in advice.rows], advice.keep.step) == ([2, 1, None], 200)


def test_a_half_written_checkpoint_is_not_recommended(tmp_path):
    write(tmp_path / "log.jsonl", jsonl(records(200)), at=NOW)
    write(tmp_path / "checkpoint-200" / "model.safetensors", "half")
    _, advice = advice_for(tmp_path, [100])
    assert advice.lines[1] == (
        "That step's save is being written; the best on disk is checkpoint-100 (0.9)."
    )
    assert ([row.notes for row in advice.rows], advice.keep.step) == ([("best on disk",), ()], 100)


def test_a_save_that_the_job_did_not_live_to_make_was_not_rotated_away(tmp_path):
    write(tmp_path / "log.jsonl", jsonl(records(200)), at=NOW)
    run = replace(advice_for(tmp_path, [100], save_steps=100)[0], status="failed")
    assert advisor.advise(run, run.best).lines[1].startswith("That step was never saved;")


def test_a_score_chooses_the_best_where_there_is_no_eval_loss(tmp_path):
    save(tmp_path, [*history(100), {"step": 100, "eval_wer": 0.3}], at=NOW)
    assert read_one(tmp_path).best[:4] == ("eval_wer", "min", 0.3, 100)
    chosen = read_one(tmp_path, best=Criterion("wer"))
    assert (chosen.best.metric, chosen.problems) == ("eval_wer", ())


def test_a_summary_that_contradicts_itself_says_so_beside_the_ranking():
    run = made_up(
        {"loss": [0.9, 0.5, 0.7]},
        sources=(
            SourceNote("summary.json", "checkpoint_summary", "", Traits(scores_checkpoints=True)),
        ),
        recorded_best=RecordedBest(0.7, 3, None, 3),
    )
    assert "contradicts its list" in advisor.advise(run, best_of(run, None)).lines[1]


def test_the_resume_argument_is_quoted_for_the_shell(tmp_path):
    path = str(save(tmp_path / "my runs" / "it's $(x)", history(5)))
    assert shlex.split(advisor.resume_argument(read_one(tmp_path).checkpoints[0])) == [
        "--resume_from_checkpoint",
        path,
    ]


def test_a_nan_hidden_as_zero_is_never_called_the_best_on_disk(tmp_path):
    spoilt = [{**r, "loss": 0.0, "grad_norm": math.nan} for r in history(400, first=225)]
    for step in (100, 300, 400):
        kept = [record for record in history(220) + spoilt if record["step"] <= step]
        save(tmp_path, kept, at=NOW + step - 400)
    run = read_one(tmp_path, best=Criterion("loss"))
    [alert] = (alert for alert in run.alerts if alert.rule == "best_checkpoint_missing")
    assert (run.best.step <= 220, run.failure) == (True, ("NaN", 225))
    assert alert.message.endswith("The best on disk is checkpoint-100.")


def test_the_last_good_checkpoint_and_the_way_to_resume_can_come_first(tmp_path):
    records = history(200, evaluate_every=50)
    save(tmp_path, history(100, evaluate_every=50))
    write_state(tmp_path, [*records, {"loss": float("nan"), "step": 205}])
    run = replace(read_one(tmp_path), status="failed")
    *choice, last_good, resume = advisor.in_words(run, run.best)[0]
    assert last_good == "The last good checkpoint before the NaN at step 205 is checkpoint-100."
    assert resume.startswith("To resume: --resume_from_checkpoint")
    assert advisor.in_words(run, run.best, urgent_first=True)[0] == [last_good, resume, *choice]
