"""The files that a job leaves beside its curves: summaries, reports, and logs of other things."""

import json
import shutil

import pytest

from trainwatch._analysis import advisor
from trainwatch._analysis.ranking import ranked, ranking_metric_for
from trainwatch._analysis.tasks import difference_in_task

from support.runs import (
    NOW,
    closing,
    history,
    jsonl,
    only,
    read,
    read_one,
    save,
    write,
    write_events,
)

ENDED = NOW - 200_000
# The validation loss is lowest in epoch 3, and the accuracy highest in epoch 6.
ROWS = [
    {"epoch": n, "loss": 2 / n, "val_loss": 1 + abs(n - 3) / 10, "val_acc": 0.912 - abs(n - 6) / 50}
    for n in range(1, 9)
]
SETTINGS = {"seed": 1, "lr": 0.001, "batch_size": 8, "epochs": 8}


def trained(folder, **others):
    write(folder / "log.jsonl", jsonl(ROWS), ENDED)
    for name, content in others.items():
        write(folder / f"{name}.json", json.dumps(content), ENDED)
    return folder


# Summaries.


@pytest.mark.parametrize(
    ("summary", "metric"),
    [
        ({"best_val_acc": 0.912}, "val_acc"),
        ({"best_acc": 91.2, "time": 3}, "val_acc"),
        ({"best_epoch": 6}, "val_acc"),
        ({"info": {"best_epoch": 6, "best_val_loss": 1.0, "best_val_acc": 0.912}}, "val_acc"),
        ({"best_epoch": 3, "best_val_acc": 0.912}, "val_loss"),
        ({"best_epoch": 2}, "val_loss"),
        ({"best_val_acc": 0.955}, "val_loss"),
        ({"a": {"best_epoch": 6}, "b": {"best_epoch": 3}}, "val_loss"),
    ],
)
def test_a_summary_says_what_the_best_was_chosen_by(tmp_path, summary, metric):
    run = read_one(trained(tmp_path, summary=summary))
    assert (run.best.metric, run.config) == (metric, {})


def test_a_history_may_say_so_itself(tmp_path):
    write(tmp_path / "results.json", json.dumps({"history": ROWS, "best_val_acc": 0.912}))
    assert read_one(tmp_path).best.step == 6


def test_an_earlier_jobs_summary_is_passed_over(tmp_path):
    summary = {"best_epoch": 6, "config": SETTINGS}
    assert read_one(trained(tmp_path, summary=summary)).config == SETTINGS
    write(tmp_path / "summary.json", json.dumps(summary), ENDED - 86400)
    run = read_one(tmp_path)
    assert (run.best.step, run.config) == (3, {})


def test_a_description_gives_its_settings_and_not_its_results(tmp_path):
    run = read_one(trained(tmp_path, run_meta=SETTINGS | {"train_time": 7}))
    assert (run.config, run.status) == (SETTINGS, "finished")
    # Beside a result, its epochs may be only those that are done.
    run = read_one(trained(tmp_path, run_meta=SETTINGS | {"val_acc": 0.9}))
    assert (sorted(run.config), run.status) == (["batch_size", "lr", "seed"], "stopped")


@pytest.mark.parametrize("content", ['{"name": "a", "version": 2}', "[1, 2]", '{"seed": 1, "lr'])
def test_another_programs_file_of_such_a_name_says_nothing(tmp_path, content):
    write(trained(tmp_path) / "metadata.json", content, ENDED)
    run = read_one(tmp_path)
    assert (run.config, run.problems) == ({}, ())


@pytest.mark.parametrize(("says", "step"), [("- Found new best F1\n", 6), ("", 3)])
def test_a_closing_best_counts_if_each_new_best_was_announced(tmp_path, says, step):
    lines = (
        f"Epoch {r['epoch']} loss {r['loss']:.3f} val_loss {r['val_loss']:.3f} "
        f"val_f1 {r['val_acc']:.3f}\n" + says * (r["epoch"] <= 6)
        for r in ROWS
    )
    run = read_one(write(tmp_path / "train.log", "".join(lines) + "Best val f1: 0.912\n"))
    assert run.best.step == step


# Logs that join no run.


def test_a_report_on_each_batch_of_a_test_is_no_run(tmp_path):
    rows = "".join(f"{n},0.{n % 7}1\n" for n in range(30))
    write(trained(tmp_path) / "per_batch_metrics.csv", "batch,iou\n" + rows, ENDED)
    assert "iou" not in read_one(tmp_path).series
    assert "iou" in read_one(tmp_path / "per_batch_metrics.csv").series


@pytest.mark.parametrize(
    ("name", "age", "is_doubted"),
    [("rewards.csv", 0, True), ("rewards.csv", 86400, False), ("ppo_rewards.csv", 0, False)],
)
def test_a_log_that_the_same_job_may_have_written_is_a_guess(tmp_path, name, age, is_doubted):
    rows = "".join(f"{n},{n % 7}.5\n" for n in range(30))
    write(trained(tmp_path) / name, "episode,rewards\n" + rows, ENDED - age)
    doubted = [run.path.name for run in read(tmp_path).runs if run.guesses]
    assert doubted == [name] * is_doubted


def test_a_log_of_one_costly_score_is_the_runs_validation(tmp_path):
    write(tmp_path / "loss_log.txt", "".join(f"Epoch: {n}, Loss: {1 / n}\n" for n in range(1, 21)))
    scores = {5: 90.5, 10: 60.5, 15: 40.5, 20: 45.5}
    write(tmp_path / "fid_log.txt", "".join(f"Epoch: {n}, FID: {v}\n" for n, v in scores.items()))
    assert read_one(tmp_path).best[:4] == ("val_FID", "min", 40.5, 15)


def test_each_fold_has_its_rows_of_a_validation_table(tmp_path):
    for split, level in (("train", 1), ("val", 2)):
        rows = (f"{fold},{n},{(level + fold) / n}\n" for fold in (1, 2) for n in (1, 2, 3, 4))
        write(tmp_path / f"{split}.csv", "fold,epoch,loss\n" + "".join(rows))
    assert [run.series["val_loss"].last.value for run in read(tmp_path).runs] == [0.75, 1.0]


def test_a_console_with_only_scores_joins_the_events_beneath_it(tmp_path):
    rows = [{"step": r["epoch"], "loss": r["loss"], "eval_acc": r["val_acc"]} for r in ROWS]
    write_events(tmp_path / "tb" / "exp", rows)
    lines = (f"epoch {row['step']} val acc: {row['eval_acc']:.4f}\n" for row in rows)
    write(tmp_path / "nohup.out", "".join(lines))
    assert len(read_one(tmp_path).outputs) == 1


# What a run is judged by.


@pytest.mark.parametrize(("values", "step"), [([5, 3, 2, 2.5], 3), ([1, 4, 3, 3.5], 2)])
def test_an_only_evaluation_of_an_unknown_name_chooses_as_a_guess(tmp_path, values, step):
    rows = [{"epoch": n, "loss": 1 / n, "val_valence": v} for n, v in enumerate(values, 1)]
    run = read_one(write(tmp_path / "log.jsonl", jsonl(rows)))
    assert (run.best.step, len(run.guesses)) == (step, 1)


def test_losses_of_other_functions_are_not_compared(tmp_path):
    for name in ("dice", "focal"):
        trained(tmp_path / name, config={"loss": name})
    first, second = read(tmp_path).runs
    assert difference_in_task(first, second, "val_loss") == "their loss differs"
    assert difference_in_task(first, second, "val_acc") is None


@pytest.mark.parametrize(("last", "status"), [(198_656, "finished"), (100_352, "stopped")])
def test_an_agent_has_finished_when_no_rollout_is_left(tmp_path, last, status):
    rows = [{"step": n, "reward": n / 1000} for n in range(2048, last + 1, 2048)]
    write(tmp_path / "log.jsonl", jsonl(rows), ENDED)
    write(tmp_path / "config.json", '{"num_steps": 2048, "total_timesteps": 200000}', ENDED)
    run = read_one(tmp_path)
    assert (run.status, run.max_steps) == (status, 200_000)


def test_a_total_of_steps_is_not_one_of_updates(tmp_path):
    write(tmp_path / "log.jsonl", jsonl({"step": n, "reward": n} for n in range(1, 30)), ENDED)
    write(tmp_path / "config.json", '{"total_timesteps": 200000}', ENDED)
    assert read_one(tmp_path).max_steps is None


def test_a_total_of_episodes(tmp_path):
    write(tmp_path / "log.jsonl", jsonl({"episode": n, "reward": n} for n in range(50)), ENDED)
    write(tmp_path / "config.json", '{"num_episodes": 50}', ENDED)
    assert read_one(tmp_path).status == "finished"


# Trainer.


@pytest.mark.parametrize("newest", [100, 104])
def test_the_last_state_is_read_though_it_adds_no_record(tmp_path, newest):
    for step in (100, 104):
        folder = save(tmp_path / "new", history(100), global_step=step, max_steps=104)
        # As Trainer's does, the last has a `true` where the others have `false`.
        state = (folder / "trainer_state.json").read_text() + " " * (step == 100)
        write(folder / "trainer_state.json", state, ENDED + (step == newest))
        shutil.move(folder, tmp_path / f"checkpoint-{step}")
    assert read_one(tmp_path).step == 104


def test_a_checkpoint_with_no_loss_and_another_total_is_a_guess(tmp_path):
    save(tmp_path, [{"step": 3, "epoch": 1}], ENDED - 100, max_steps=3)
    save(tmp_path, history(100), ENDED)
    doubted = [advisor.name_of(one) for one in read_one(tmp_path).checkpoints if one.guess]
    assert doubted == ["checkpoint-3"]


def test_a_job_that_finished_stays_beside_the_next_in_a_shared_folder_of_logs(tmp_path):
    jobs = [[*history(200), closing(200)], history(40, seed=1)]
    for number, records in enumerate(jobs):
        events = write_events(tmp_path / str(number), records, ENDED + 1000 * number, {"seed": 1})
        (tmp_path / "logs").mkdir(exist_ok=True)
        events.rename(tmp_path / "logs" / f"{events.name}.{number}")
    assert [run.step for run in read(tmp_path).runs] == [200, 40]


def test_trainers_loss_is_its_evaluation_loss(tmp_path):
    rows = [{"step": r["epoch"], "loss": r["loss"], "eval/loss": r["val_loss"]} for r in ROWS]
    write(tmp_path / "log.jsonl", jsonl(rows), ENDED)
    write(tmp_path / "params.yaml", "metric_for_best_model: loss\n", ENDED)
    assert only(read(tmp_path)).best.metric == "eval/loss"


def test_a_mere_score_is_not_the_main_one_beside_a_known_one(tmp_path):
    rows = [row | {"val/score_mean": 9 - row["epoch"]} for row in ROWS]
    rows = [dict(reversed(row.items())) for row in rows]
    assert read_one(write(tmp_path / "log.jsonl", jsonl(rows))).main_score == "val_acc"


# What a summary or a setting does not prove.


def test_a_best_file_is_a_guess_if_only_a_summary_names_the_score(tmp_path):
    write(trained(tmp_path, summary={"best_val_acc": 0.912}) / "best.pt", bytes(4000), ENDED)
    assert read_one(tmp_path).best.checkpoint.guess


def test_a_best_files_time_outweighs_a_summary(tmp_path):
    rows = [row | {"timestamp": ENDED + 100 * (row["epoch"] - 8)} for row in ROWS]
    write(trained(tmp_path, summary={"best_val_acc": 0.912}) / "log.jsonl", jsonl(rows), ENDED)
    write(tmp_path / "best.pt", bytes(4000), ENDED - 500)
    best = read_one(tmp_path).best
    assert (best.metric, best.checkpoint.step, best.checkpoint.guess) == ("val_loss", 3, None)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("config", {"steps": 100_000, "scheduler": {"t_max": 5000}}),
        ("meta", {"seed": 1, "lr": 0.1, "batch_size": 8, "total_steps": 5000}),
    ],
)
def test_a_count_that_is_no_plan_gives_no_total(tmp_path, name, settings):
    write(tmp_path / "log.jsonl", jsonl(history(5000, every=100)), ENDED)
    write(tmp_path / f"{name}.json", json.dumps(settings), ENDED)
    run = read_one(tmp_path)
    assert (run.status, run.max_steps) == ("stopped", None)


@pytest.mark.parametrize(("records", "status"), [(5, "stopped"), (6, "finished")])
def test_the_last_epoch_needs_all_its_evaluations(tmp_path, records, status):
    rows = [
        {"step": 50 * n, "epoch": (n + 1) // 2, "loss": 1 / n, "val_loss": 2 / n}
        for n in range(1, records + 1)
    ]
    write(trained(tmp_path, config={"epochs": 3}) / "log.jsonl", jsonl(rows), ENDED)
    assert read_one(tmp_path).status == status


def test_the_time_left_follows_from_epochs_of_one_length(tmp_path):
    rows = [
        {"step": n, "epoch": (n + 99) // 100, "loss": 1 / n, "timestamp": NOW - 250 + n}
        for n in range(10, 251, 10)
    ]
    write(tmp_path / "log.jsonl", jsonl(rows), NOW)
    write(tmp_path / "config.json", '{"epochs": 10}', NOW - 300)
    assert read_one(tmp_path).timing.ends == pytest.approx(NOW + 750)


def test_settings_may_have_their_logs_name_last(tmp_path):
    for seed in (1, 2):
        write(tmp_path / f"log_seed_{seed}.jsonl", jsonl(history(50, seed=seed)), ENDED)
        write(tmp_path / f"config_seed_{seed}.json", json.dumps({"seed": seed}), ENDED - 60)
    assert [run.config for run in read(tmp_path).runs] == [{"seed": 1}, {"seed": 2}]


def test_a_test_of_a_saved_model_takes_no_place_in_a_ranking(tmp_path):
    trained(tmp_path / "version_0")
    write(tmp_path / "version_1" / "metrics.csv", "step,test_loss\n0,0.5\n", ENDED)
    runs = read(tmp_path).runs
    assert ranked(runs, ranking_metric_for(runs))[0].name == "version_0"


def test_a_table_of_fine_tuning_goes_on_from_that_of_the_head(tmp_path):
    rows = [row | {"loss": 2 - row["epoch"] / 10} for row in ROWS]
    write(tmp_path / "history_head.jsonl", jsonl(rows[:4]), ENDED - 100)
    write(tmp_path / "history_finetune.jsonl", jsonl(rows[4:]), ENDED)
    assert len(read_one(tmp_path).series["loss"]) == 8


def test_an_evaluation_early_in_the_last_epoch_is_no_end(tmp_path):
    rows = [
        {"step": n, "epoch": (n + 1199) // 1200, "loss": 1 / n}
        | ({} if n % 1000 else {"val_loss": 2 / n})
        for n in range(100, 5001, 100)
    ]
    write(trained(tmp_path, config={"epochs": 5}) / "log.jsonl", jsonl(rows), ENDED)
    assert read_one(tmp_path).status == "stopped"


def test_a_booster_is_judged_by_the_score_that_it_stopped_by(tmp_path):
    form = "[{}]\tvalid_0's auc: {}\tvalid_0's binary_logloss: {}\n"
    rows = [(10, 0.81, 0.51), (20, 0.835, 0.451), (30, 0.832, 0.435)]
    text = "".join(form.format(*row) for row in rows)
    text += "Early stopping, best iteration is:\n" + form.format(24, 0.839, 0.439)
    assert read_one(write(tmp_path / "train.log", text)).best.step == 24
