"""Checkpoints under the names, and in the places, that ordinary scripts give them."""

import json
import shutil

import pytest

from support.checkpoints import VALIDATION, Outcome, ended, write_log, write_saves
from support.events import write_scalars, write_timed
from support.runs import NOW, jsonl, write, write_events
from support.trackers import wandb_row, wandb_start, write_wandb

WEIGHTS = bytes(40_000)


def write_timed_log(folder):
    """Events with an evaluation after each 100 steps, of which the last was written just now."""
    rows = enumerate(VALIDATION, 1)
    records = [{"step": 100 * e, "loss": 2 / e, "eval_loss": value} for e, value in rows]
    return write_events(folder, records, start=NOW - 500)


def printed_fold(fold, best):
    lines = (
        f"Epoch {e}/4 loss {2 / e:.4f} val_loss {1 + abs(e - best) / 9:.4f}\n" for e in range(1, 5)
    )
    return f"Fold {fold}\n{''.join(lines)}"


@pytest.mark.parametrize(
    ("names", "first_epoch", "best"),
    [
        ("cp-{epoch:04d}.weights.h5", 0, "cp-0003.weights.h5"),
        (
            "weights-improvement-{epoch:02d}-0.5{epoch}.keras",
            0,
            "weights-improvement-03-0.53.keras",
        ),
        ("model_20261231_020000_{zero}", 1, "model_20261231_020000_2"),
        ("training_2/model_epoch{epoch}.pt", 1, "training_2/model_epoch3.pt"),
        ("cnn_{epoch}.pth", 1, "cnn_3.pth"),
        ("bert_epoch_{epoch}.model", 1, "bert_epoch_3.model"),
        ("{epoch}_resnet18_0.5{epoch}.pth", 1, "3_resnet18_0.53.pth"),
        ("model_{epoch}_vgg16_0.5{epoch}.pth", 1, "model_3_vgg16_0.53.pth"),
    ],
)
def test_the_best_of_a_series_is_found(tmp_path, names, first_epoch, best):
    write_log(tmp_path / "log.csv", first_epoch)
    write_saves(tmp_path, names)
    assert Outcome(tmp_path).best == [best]


@pytest.mark.parametrize("names", ["cnn_{step}.pth", "out-char/model_step{step}.pt"])
def test_nothing_is_spare_on_a_vague_name_or_in_a_folder_of_any_name(tmp_path, names):
    write_log(tmp_path / "log.csv", steps_per_epoch=100)
    write_saves(tmp_path, names)
    outcome = Outcome(tmp_path)
    assert (len(outcome.runs[0].checkpoints), outcome.spare) == (6, [])


def test_a_file_from_before_the_first_epoch_does_not_shift_the_others(tmp_path):
    write_log(tmp_path / "log.csv", first_epoch=0)
    write_saves(tmp_path, "cp-{epoch:04d}.weights.h5", epochs=range(7))
    assert Outcome(tmp_path).best == ["cp-0003.weights.h5"]


def test_a_model_of_any_name_counts_only_if_it_was_written_as_the_run_ended(tmp_path):
    write_log(tmp_path / "log.csv")
    for name in ("resnet_18.pth", "resnet_34.pth", "resnet_101.pth", "data/model_1.pt"):
        write(tmp_path / name, WEIGHTS, at=NOW - 5000)
    assert Outcome(tmp_path).runs[0].checkpoints == ()
    write(tmp_path / "mnist_cnn.pt", WEIGHTS, at=NOW + 1)
    assert Outcome(tmp_path).best == ["mnist_cnn.pt"]


def test_another_runs_folder_is_not_searched(tmp_path):
    write_log(tmp_path / "log.csv", val_loss=(0.9, 0.8, 0.7))
    write_log(tmp_path / "exp" / "log.csv")
    write_saves(tmp_path / "exp", "epoch_{epoch}.pt")
    assert sorted(len(run.checkpoints) for run in Outcome(tmp_path).runs) == [0, 6]


def test_a_job_resumes_from_the_checkpoint_that_it_overwrites(tmp_path):
    write_log(tmp_path / "log.csv")
    write(tmp_path / "model_best.pth.tar", WEIGHTS, at=ended(3))
    write(tmp_path / "checkpoint.pth.tar", WEIGHTS, at=NOW)
    outcome = Outcome(tmp_path)
    assert (outcome.best, outcome.resume) == (["model_best.pth.tar"], ["checkpoint.pth.tar"])


def test_the_checkpoint_that_early_stopping_keeps_is_not_the_last(tmp_path):
    write_log(tmp_path / "log.csv")
    write(tmp_path / "checkpoint.pt", WEIGHTS, at=NOW - 60)
    write(tmp_path / "final_model.pt", WEIGHTS, at=NOW)
    assert Outcome(tmp_path).resume == ["final_model.pt"]


def test_numbered_data_does_not_hide_the_model(tmp_path):
    write_log(tmp_path / "log.csv")
    for number in range(3):
        write(tmp_path / f"graph_{number}.pt", WEIGHTS, at=NOW - 5000)
    write(tmp_path / "model.pt", WEIGHTS, at=NOW)
    assert Outcome(tmp_path).resume == ["model.pt"]


@pytest.mark.parametrize("other", ["init_seed2.pt", "shuffled_seed2.pt"])
def test_another_file_with_the_seed_does_not_hide_the_model(tmp_path, other):
    for seed in (1, 2):
        log = write_log(tmp_path / f"log_seed{seed}.csv", val_loss=[v + seed for v in VALIDATION])
        write(log, log.read_text(), at=NOW - 9000 * (2 - seed))
    write(tmp_path / other, WEIGHTS, at=NOW - 600)
    write(tmp_path / "best_model.pt", WEIGHTS, at=ended(3))
    assert Outcome(tmp_path).best == ["best_model.pt"]


def test_thousands_that_may_be_rounded_are_never_spare(tmp_path):
    write_log(tmp_path / "log.csv", steps_per_epoch=500)
    for count in range(1, 4):
        write(tmp_path / f"model_{count}k.pt", WEIGHTS, at=ended(2 * count))
    assert all(checkpoint.guess for checkpoint in Outcome(tmp_path).runs[0].checkpoints)


@pytest.mark.parametrize("first", [0, 1])
def test_each_printed_fold_has_the_file_with_its_number(tmp_path, first):
    write(tmp_path / "train.log", "".join(printed_fold(k, k + 1) for k in (1, 2, 3)), at=NOW)
    names = [f"resnet50_fold{k}_best.pth" for k in range(first, first + 3)]
    for name in names:
        write(tmp_path / name, WEIGHTS, at=NOW - 10)
    outcome = Outcome(tmp_path)
    assert (outcome.best, outcome.spare) == (names, [])


@pytest.mark.parametrize("form", ["models/model_{}.keras", "net_fold{}.pt"])
def test_each_folds_table_has_the_file_with_its_number(tmp_path, form):
    for fold in (1, 2, 3):
        write_log(tmp_path / f"history_fold{fold}.csv", val_loss=[v + fold for v in VALIDATION])
        write(tmp_path / form.format(fold), WEIGHTS, at=NOW)
    assert Outcome(tmp_path).best == [form.format(fold) for fold in (1, 2, 3)]


def test_a_model_may_be_called_after_its_history(tmp_path):
    for shift, name in enumerate(("baseline", "small_lr")):
        history = {
            "loss": [3.0 + shift, 2.0, 1.0],
            "val_loss": [3.5 + shift, 2.5 + shift, 2.0 + shift],
        }
        write(tmp_path / f"{name}_history.json", json.dumps(history), at=NOW)
        write(tmp_path / "models" / f"{name}.keras", WEIGHTS, at=NOW)
    assert Outcome(tmp_path).best == ["models/baseline.keras", "models/small_lr.keras"]


def test_checkpoints_may_lie_in_a_tree_that_mirrors_the_logs(tmp_path):
    for day in ("0101", "0102"):
        write_log(
            tmp_path / "log" / "net" / day / "log.csv", val_loss=[v + int(day) for v in VALIDATION]
        )
        write_saves(tmp_path / "models" / "net" / day, "epoch{epoch}.pth")
    outcome = Outcome(tmp_path)
    assert outcome.best == ["models/net/0101/epoch3.pth", "models/net/0102/epoch3.pth"]
    assert outcome.spare == []


def test_low_numbers_beside_a_log_with_no_epochs_count_its_evaluations(tmp_path):
    write_timed_log(tmp_path)
    for count in range(3):
        write(tmp_path / f"model_{count}.pt", WEIGHTS, at=NOW - 500 + 100 * count)
    assert Outcome(tmp_path).best == ["model_2.pt"]


def test_a_file_that_is_called_after_a_score_makes_that_choose(tmp_path):
    write_log(tmp_path / "log.csv", val_loss=VALIDATION, val_cer=(0.9, 0.8, 0.7, 0.6, 0.2, 0.3))
    write_saves(tmp_path, "epoch_{epoch}.pt")
    write(tmp_path / "best_cer.pt", WEIGHTS, at=ended(5))
    assert Outcome(tmp_path).best == ["best_cer.pt"]


@pytest.mark.parametrize("folder", ["checkpoints/net_lr3", "artifacts/checkpoints"])
def test_checkpoints_may_lie_two_folders_down(tmp_path, folder):
    write_log(tmp_path / "log.csv")
    write(tmp_path / folder / "best.pt", WEIGHTS, at=ended(3))
    assert Outcome(tmp_path).best == [f"{folder}/best.pt"]


def test_a_best_is_of_the_evaluation_at_its_time_however_fast_the_steps_are(tmp_path):
    rows = [("train_loss", step, 9 / step, NOW + step / 20) for step in range(1, 121)]
    rows += [("val_loss", 20 * e, loss, NOW + e) for e, loss in enumerate(VALIDATION, 1)]
    write_timed(tmp_path, sorted(rows, key=lambda row: row[3]), pid=7)
    write(tmp_path / "best.pt", WEIGHTS, at=NOW + 3.01)
    assert Outcome(tmp_path).best == ["best.pt"]


@pytest.mark.parametrize(("name", "is_ours"), [("gpt", True), ("bert", False)])
def test_an_overwritten_checkpoint_may_have_its_series_name(tmp_path, name, is_ours):
    write_log(tmp_path / "log.csv")
    write(tmp_path / "gpt_best.pt", WEIGHTS, at=ended(3))
    write(tmp_path / f"{name}_checkpoint.pt", WEIGHTS, at=NOW)
    assert (Outcome(tmp_path).resume == [f"{name}_checkpoint.pt"]) is is_ours


def test_a_score_in_its_name_tells_whose_a_checkpoint_is(tmp_path):
    for version, best in enumerate((0.27, 0.48)):
        log = tmp_path / f"lightning_logs/version_{version}/metrics.csv"
        write_log(log, first_epoch=0, val_loss=(0.9, 0.7 + best, best))
        write(tmp_path / f"checkpoints/epoch=02-val_loss={best}.ckpt", bytes(4000), at=NOW)
    assert [name[-9:] for name in Outcome(tmp_path).best] == ["0.27.ckpt", "0.48.ckpt"]


def test_a_folder_with_a_trackers_id_is_found_among_many_runs(tmp_path):
    for number in range(30):
        rows = [wandb_row(n, {"loss": 1 / n + number, "val_loss": 2 / n}) for n in (1, 2, 3)]
        write_wandb(tmp_path, [wandb_start(f"id{number}"), *rows], f"id{number}")
        write(tmp_path / f"lightning_logs/id{number}/checkpoints/step=4.ckpt", bytes(4000), NOW)
    outcome = Outcome(tmp_path)
    assert len(outcome.runs) == 30
    assert all(f"/{run.tracking.id}/" in run.checkpoints[0].path for run in outcome.runs)


def test_a_copy_of_the_link_to_the_latest_run_is_no_run(tmp_path):
    rows = [wandb_row(n, {"loss": 1 / n}) for n in (1, 2, 3)]
    launch = write_wandb(tmp_path, [wandb_start(), *rows]).parent
    write(tmp_path / "wandb" / "debug-internal.log", "")
    shutil.copytree(launch, tmp_path / "wandb" / "latest-run")
    assert len(Outcome(tmp_path).runs) == 1


def test_each_fold_has_the_folder_with_its_number(tmp_path):
    rows = (f"{f},{n},{f / n},{f + abs(n - f)}\n" for f in (1, 2, 3) for n in (1, 2, 3, 4))
    write(tmp_path / "history.csv", "fold,epoch,loss,val_loss\n" + "".join(rows), NOW)
    for fold in (1, 2, 3):
        write(tmp_path / f"fold_{fold}/best.pth", bytes(4000), NOW - 100)
    assert Outcome(tmp_path).best == [f"fold_{fold}/best.pth" for fold in (1, 2, 3)]


def test_a_console_above_a_run_does_not_hide_the_checkpoints_there(tmp_path):
    write_log(tmp_path / "logs/a/metrics.csv")
    steps = (*range(1, 9), *range(1, 7))
    write(tmp_path / "cv.out", "".join(f"step {n} loss {90 / n}\n" for n in steps), NOW)
    write(tmp_path / "models/epoch_3.pt", bytes(4000), ended(3))
    assert "models/epoch_3.pt" in Outcome(tmp_path).best


def test_a_runs_own_model_comes_before_one_in_the_folder_above(tmp_path):
    write_log(tmp_path / "seed_1/log.csv")
    for folder in (tmp_path, tmp_path / "seed_1"):
        write(folder / "model.pt", bytes(4000), NOW)
    assert list(Outcome(tmp_path).reasons) == ["seed_1/model.pt"]


def test_a_last_file_is_of_the_numbered_one_that_was_saved_with_it(tmp_path):
    write_log(tmp_path / "log.csv", steps_per_epoch=100)
    write_saves(tmp_path, "step_{step}.pt", epochs=range(1, 5))
    write(tmp_path / "last.pt", bytes(40_000), ended(4))
    [run] = Outcome(tmp_path).runs
    assert [one.step for one in run.checkpoints if one.label] == [400]


def test_a_number_after_an_epoch_is_a_step(tmp_path):
    rows = "".join(f"{n},1,{1 / n},{abs(n - 200) + 1}\n" for n in (100, 200, 300))
    write(tmp_path / "log.csv", "step,epoch,loss,val_loss\n" + rows, NOW)
    for step in (100, 200, 300):
        write(tmp_path / f"net_epoch1_{step}.pth", bytes(4000), NOW - 300 + step)
    assert Outcome(tmp_path).best == ["net_epoch1_200.pth"]


def test_lightning_may_have_saved_at_any_evaluation_of_an_epoch(tmp_path):
    rows = "".join(f"{10 * n},{(n - 1) // 2},{1 / n},{2 / n}\n" for n in range(1, 13))
    write(tmp_path / "metrics.csv", "step,epoch,loss,val_loss\n" + rows, NOW)
    write_saves(tmp_path, "epoch={zero}.ckpt", epochs=(3, 4, 6))
    assert all(one.guess for one in Outcome(tmp_path).runs[0].checkpoints)


def test_a_folder_may_have_a_tracked_runs_name(tmp_path):
    for name in ("a", "b"):
        write(tmp_path / f"checkpoints/{name}/step_2.pt", bytes(4000), NOW)
    for number in range(30):
        rows = [wandb_row(n, {"loss": 1 / n + number, "val_loss": 2 / n}) for n in (1, 2, 3)]
        write_wandb(
            tmp_path, [wandb_start(f"id{number}", "c" if number else "a"), *rows], f"id{number}"
        )
    assert list(Outcome(tmp_path).reasons) == ["checkpoints/a/step_2.pt"]


def test_a_file_in_a_shared_folder_is_of_the_run_that_it_is_named_after(tmp_path):
    for shift, name in enumerate(("small", "large")):
        losses = [value + shift for value in VALIDATION]
        write_log(tmp_path / f"results/{name}_history.csv", at=NOW + shift, val_loss=losses)
        write(tmp_path / f"models/{name}_best.keras", bytes(4000), NOW - 10)
    assert Outcome(tmp_path).best == [f"models/{name}_best.keras" for name in ("large", "small")]


def test_an_epochs_file_has_the_evaluation_that_is_logged_one_step_later(tmp_path):
    rows = []
    for epoch, value in enumerate(VALIDATION, 1):
        rows += [{"loss": 1 / (epoch + n / 4), "epoch": epoch - 1 + n / 4} for n in (1, 2, 3, 4)]
        rows.append({"val_loss": value})
    write(tmp_path / "log.jsonl", jsonl(row | {"step": n} for n, row in enumerate(rows)), NOW)
    write_saves(tmp_path, "model_epoch_{epoch}.pt")
    assert Outcome(tmp_path).best == ["model_epoch_3.pt"]


def test_saves_may_lie_in_an_output_folder_beside_the_logs(tmp_path):
    write_log(tmp_path / "logs/cv/log.csv")
    write_saves(tmp_path / "output", "epoch_{epoch}.pt")
    assert Outcome(tmp_path).best == ["output/epoch_3.pt"]


def test_a_booster_with_fewer_trees_is_not_torn(tmp_path):
    write_log(tmp_path / "log.csv")
    write_saves(tmp_path, "model_epoch_{epoch}.cbm", epochs=range(1, 6))
    write_saves(tmp_path, "model_epoch_{epoch}.cbm", epochs=[6], size=30_000)
    assert not any(one.is_torn for one in Outcome(tmp_path).runs[0].checkpoints)


def test_an_earlier_jobs_final_model_does_not_spoil_the_pace(tmp_path):
    write_log(tmp_path / "log.csv")
    write_saves(tmp_path, "epoch_{epoch}.pt")
    write(tmp_path / "final_model/model.safetensors", bytes(4000), NOW - 86400)
    assert Outcome(tmp_path).runs[0].timing.steps_per_second == pytest.approx(1 / 600)


def test_a_model_that_the_log_has_gone_on_without_is_of_the_best_step(tmp_path):
    rows = [{"step": n, "loss": 1 / n, "val_loss": v} for n, v in enumerate(VALIDATION, 1)]
    write(tmp_path / "log.jsonl", jsonl(rows), NOW)
    write(tmp_path / "models/model.pt", bytes(4000), ended(3))
    [model] = Outcome(tmp_path).runs[0].checkpoints
    assert (model.step, bool(model.guess)) == (3, True)


@pytest.mark.parametrize(("first_epoch", "number"), [(0, 2), (0, 3), (1, 2), (1, 3)])
def test_a_lone_file_beside_the_best_epoch_is_of_that_epoch(tmp_path, first_epoch, number):
    write_log(tmp_path / "log.csv", first_epoch)
    write(tmp_path / f"_ckpt_epoch_{number}.ckpt", WEIGHTS, at=ended(3))
    outcome = Outcome(tmp_path)
    assert (outcome.runs[0].checkpoints[0].step, outcome.spare) == (first_epoch + 2, [])


def test_a_regular_save_is_not_moved_to_the_best_epoch(tmp_path):
    write_log(tmp_path / "log.csv", val_loss=[1 + abs(epoch - 11) for epoch in range(1, 16)])
    write(tmp_path / "epoch_10.pt", WEIGHTS, at=ended(10, 15))
    assert Outcome(tmp_path).runs[0].checkpoints[0].step == 10


def test_a_number_that_ends_in_nines_counts_from_zero(tmp_path):
    write_log(tmp_path / "log.csv", first_epoch=0, lr=[0.1] * 100)
    write(tmp_path / "model_99.hdf5", WEIGHTS, at=NOW)
    assert Outcome(tmp_path).runs[0].checkpoints[0].step == 99


def test_a_mirrored_tree_may_lack_the_loggers_own_folder(tmp_path):
    for name in ("small", "large"):
        write_timed_log(tmp_path / "tb" / name / "PPO_1")
        write(tmp_path / f"models/{name}/checkpoints/ppo_100_steps.zip", WEIGHTS, at=NOW - 500)
        write(tmp_path / f"models/{name}/best/best_model.zip", WEIGHTS, at=NOW - 300)
    for run in Outcome(tmp_path).runs:
        assert [(one.step, one.guess) for one in run.checkpoints] == [(100, None), (300, None)]
        assert all(f"/models/{run.path.parent.name}/" in one.path for one in run.checkpoints)


def test_writers_that_logged_nothing_do_not_crowd_out_the_search(tmp_path):
    write_timed_log(tmp_path / "tb" / "run_a")
    for attempt in range(30):
        write_scalars(tmp_path / "logs" / f"try_{attempt}", [], NOW - 9000, 1)
    write(tmp_path / "checkpoints/model_step_300.pt", WEIGHTS, at=NOW - 300)
    assert Outcome(tmp_path).best == ["checkpoints/model_step_300.pt"]


def test_a_folder_of_any_name_beside_a_lone_runs_events(tmp_path):
    write_timed_log(tmp_path / "board")
    write(tmp_path / "nets/model_step_300.pt", WEIGHTS, at=NOW - 300)
    write(tmp_path / "older/model_step_200.pt", WEIGHTS, at=NOW - 90_000)
    outcome = Outcome(tmp_path)
    assert (list(outcome.reasons), outcome.spare) == (["nets/model_step_300.pt"], [])


def test_a_lone_checkpoint_of_older_rllib_is_named_by_its_iteration(tmp_path):
    header = "episode_reward_mean,timesteps_total,training_iteration,time_total_s\n"
    rows = "".join(f"{n},{4000 * n},{n},{10 * n}\n" for n in range(1, 101))
    write(tmp_path / "progress.csv", header + rows, at=NOW)
    for name in ("checkpoint-20", "checkpoint-20.tune_metadata"):
        write(tmp_path / "checkpoint_20" / name, WEIGHTS, at=NOW - 800)
    assert [saved.step for saved in Outcome(tmp_path).runs[0].checkpoints] == [80_000]


def test_rl_games_has_one_reward_and_the_models_beside_its_events(tmp_path):
    rows = []
    for epoch in range(1, 7):
        by_frames = {"losses/a_loss": 0.1, "info/epochs": epoch, "rewards/step": 3.0 * epoch}
        rows += [(tag, 64 * epoch, value, ended(epoch)) for tag, value in by_frames.items()]
        rows += [("rewards/iter", epoch, 3.0 * epoch, ended(epoch))]
    write_timed(tmp_path / "summaries", rows, 1)
    write_saves(tmp_path / "nn", "last_ant_ep_{epoch}_rew_1{epoch}.5.pth", epochs=(2, 4, 6))
    [run] = Outcome(tmp_path).runs
    assert (run.roles.reward, run.get("rewards/iter")) == ("episode_reward", None)
    assert [saved.step for saved in run.checkpoints] == [128, 256, 384]


@pytest.mark.parametrize("setting", ["output_dir", "train.save_dir", "pretrained.ckpt_dir"])
def test_the_folder_that_its_settings_name_is_searched(tmp_path, setting):
    job = tmp_path / "outputs" / "march" / "first"
    write_timed_log(job)
    write(job / "config.json", json.dumps({setting: "outputs/cylinder"}), at=NOW - 600)
    write_timed_log(tmp_path / "outputs" / "march" / "other")
    write(tmp_path / "outputs/cylinder/ckpt_step_300.pt", WEIGHTS, at=NOW - 300)
    outcome = Outcome(tmp_path)
    found = [saved.step for run in outcome.runs for saved in run.checkpoints]
    assert (found, outcome.spare) == ([] if "pretrained" in setting else [300], [])


def test_saves_at_an_interval_are_not_moved_to_the_bests(tmp_path):
    write_log(tmp_path / "log.csv", val_loss=[1 + abs(epoch - 13) for epoch in range(1, 17)])
    for epoch in (4, 8, 12):
        write(tmp_path / f"epoch_{epoch}.pt", WEIGHTS, at=ended(epoch, 16))
    assert [saved.step for saved in Outcome(tmp_path).runs[0].checkpoints] == [4, 8, 12]
