"""Jobs as the frameworks' tutorials write them, with their files in several folders."""

import json

import pytest

from trainwatch._analysis.timeline import timeline_of

from support.checkpoints import VALIDATION, Outcome, write_log
from support.events import write_timed
from support.loops import CRASH
from support.runs import NOW, read, read_one, write

WEIGHTS = bytes(40_000)
LONG_AGO = NOW - 200_000


def lightning_job(folder, console, ending="", shift=0.0):
    rows = "".join(f"{e},{10 * e + 9},{2 / (e + 1)},{v}\n" for e, v in enumerate(VALIDATION))
    table = f"epoch,step,train_loss,val_loss\n{rows}"
    write(folder / "out/net/version_0/metrics.csv", table, at=LONG_AGO)
    frames = (
        f"Epoch {e}: 100%|#| 10/10 [00:01<00:00, 9.0it/s, v_num=0, val_loss={v + shift:.3f}]\n"
        for e, v in enumerate(VALIDATION)
    )
    write(folder / console, "".join(frames) + ending, at=LONG_AGO)


@pytest.mark.parametrize(("shift", "runs"), [(0.0, 1), (0.2, 2)])
def test_lightnings_console_may_have_a_folder_of_its_own(tmp_path, shift, runs):
    lightning_job(tmp_path, "slurm/train-501.out", shift=shift)
    assert len(read(tmp_path).runs) == runs


def test_lightnings_time_limit_is_no_finish(tmp_path):
    ending = "Time limit reached. Elapsed time is 3:55:00. Signaling Trainer to stop.\n"
    lightning_job(tmp_path, "train.log", ending)
    assert read_one(tmp_path).status == "stopped"


def test_a_crash_in_a_console_whose_points_are_not_used_is_no_other_launch(tmp_path):
    rows = "".join(f"{10 * e},{2 / e},{v}\n" for e, v in enumerate(VALIDATION, 1))
    write(tmp_path / "fold_0/metrics.csv", f"step,loss,val_loss\n{rows}", at=NOW)
    lines = "".join(f"Epoch {e} val_loss {v}\n" for e, v in enumerate(VALIDATION, 1))
    write(tmp_path / "cv.log", lines + CRASH, at=NOW + 1)
    assert [moment.event for moment in timeline_of(read_one(tmp_path))] == ["start", "crash"]


def hydra_job(folder, epochs, at, settings, log="train.log"):
    lines = "".join(f"Epoch {e}: train_loss={1 + 1 / e:.4f}\n" for e in epochs)
    write(folder / log, lines, at=at)
    write(folder / ".hydra/config.yaml", settings, at=at - 999)
    for epoch in epochs:
        write(folder / f"epoch_{epoch}.pt", WEIGHTS, at=at - 100 * (epochs[-1] - epoch))


def test_a_hydra_job_that_resumes_on_another_day_is_one_run(tmp_path):
    hydra_job(tmp_path / "2027-01-01/23-10-00", range(1, 7), NOW - 9000, "lr: 0.1\nresume: null")
    hydra_job(tmp_path / "2027-01-02/08-00-00", range(7, 10), NOW, "lr: 0.1\nresume: epoch_6.pt")
    assert [saved.step for saved in read_one(tmp_path).checkpoints] == list(range(1, 10))


@pytest.mark.parametrize(
    ("settings", "log"),
    [("lr: 0.5\nresume: a.pt", "train.log"), ("lr: 0.1", "train.log"), ("resume: a.pt", "qat.log")],
    ids=["other settings", "no resume", "another script"],
)
def test_other_hydra_jobs_stay_apart(tmp_path, settings, log):
    hydra_job(tmp_path / "2027-01-01/23-10-00", range(1, 7), NOW - 9000, "lr: 0.1")
    hydra_job(tmp_path / "2027-01-02/08-00-00", range(7, 10), NOW, settings, log)
    assert len(read(tmp_path).runs) == 2


def test_the_scores_in_an_orbax_checkpoint_are_no_run(tmp_path):
    write_log(tmp_path / "log.csv", steps_per_epoch=100)
    write(tmp_path / "ckpts/300/_CHECKPOINT_METADATA", "{}")
    write(tmp_path / "ckpts/300/metrics/metrics", '{"eval_loss": 0.5}')
    assert read_one(tmp_path).step == 600


def test_an_error_that_a_trial_raises_again_is_no_further_trial(tmp_path):
    text = (
        "Trial 0 finished with value: 0.5 and parameters: {'lr': 0.1}. Best is trial 0.\n"
        "Trial 1 failed with parameters: {'lr': 0.2} because of the following error: boom.\n"
        f"{CRASH}Trial 1 failed with value None.\n{CRASH}"
    )
    runs = read(write(tmp_path / "tune.log", text)).runs
    assert sorted(run.trial.number for run in runs) == [0, 1]


def test_an_agent_that_has_reached_its_threshold_has_finished(tmp_path):
    lines = "".join(f"Eval num_timesteps={n}000, episode_reward={80 * n}.5\n" for n in (1, 2, 3))
    closing = "Stopping training because the mean reward 256.33 is above the threshold 250\n"
    run = read_one(write(tmp_path / "train.log", lines + closing, at=NOW))
    assert (run.status, run.get("threshold")) == ("finished", None)


@pytest.mark.parametrize("folder", ["", "Saved Models"])
def test_a_best_model_beside_only_training_rewards_is_a_guess(tmp_path, folder):
    rows = "".join(f"{n},{10 - abs(n - 6)}.5\n" for n in range(1, 10))
    write(tmp_path / "log.csv", f"episode,reward\n{rows}", at=NOW)
    write(tmp_path / folder / "best_model.zip", WEIGHTS, at=NOW - 50)
    [saved] = read_one(tmp_path).checkpoints
    assert saved.guess


def test_fastai_says_which_score_it_saves_by(tmp_path):
    lines = []
    for e, error in enumerate((0.4857, 0.3512, 0.3611, 0.2512, 0.2611, 0.2713)):
        lines += [f"Epoch {e} loss {2 / (e + 1):.3f} val_loss {VALIDATION[e]} val_error {error}\n"]
        lines += [f"Better model found at epoch {e} with error value: {error}.\n"] * (
            e in (0, 1, 3)
        )
    best = read_one(write(tmp_path / "train.log", "".join(lines))).best
    assert (best.metric, best.step) == ("val_error", 3)


def rounds(seed):
    return [(n, round(0.5 + seed / 100 + 9 / (n + 10), 6)) for n in range(1, 61)]


def test_each_fold_of_a_booster_has_its_model(tmp_path):
    text = ""
    for fold in (1, 2):
        text += f"Fold {fold}\n"
        text += "".join(f"[{n}]\tvalidation_0-logloss:{v}\n" for n, v in rounds(fold)[9::10])
        model = b'{"learner":' + bytes(40_000)
        write(tmp_path / f"models/xgb_fold{fold}.json", model, at=NOW - 600 * (2 - fold))
    write(tmp_path / "cv.log", text, at=NOW)
    assert sorted(Outcome(tmp_path).best) == ["models/xgb_fold1.json", "models/xgb_fold2.json"]


def test_each_seed_of_a_console_joins_its_history(tmp_path):
    text = ""
    for seed in (1, 2):
        text += f"seed {seed}\n"
        text += "".join(f"[{n}]\tvalid's l2_loss: {v}\n" for n, v in rounds(seed)[9::10])
        history = {"valid": {"l2_loss": [v for _, v in rounds(seed)]}}
        write(tmp_path / f"evals_seed{seed}.json", json.dumps(history), at=NOW)
    write(tmp_path / "train.log", text, at=NOW)
    assert [len(run.sources) for run in read(tmp_path).runs] == [2, 2]


@pytest.mark.parametrize(("age", "rate"), [(9000, 0.1), (10, None)])
def test_settings_that_are_named_after_the_experiment(tmp_path, age, rate):
    rows = [("loss", step, 2 / step, NOW - 600 + 100 * step) for step in range(1, 7)]
    write_timed(tmp_path / "tb_logs/swa/version_0", rows, 1)
    write(tmp_path / "configs/swa.yaml", "lr: 0.1\n", at=NOW - age)
    write(tmp_path / "configs/other.yaml", "lr: 0.5\n", at=NOW - 9000)
    assert read_one(tmp_path).config.get("lr") == rate
