"""Output folders laid out as frameworks lay them out, and whose checkpoints are which."""

import json
import os
from time import time as now

import pytest
from tensorboardX import SummaryWriter

from trainwatch._analysis import advisor, retention
from trainwatch._analysis.ranking import ranking_metric_for
from trainwatch._analysis.timeline import timeline_of
from trainwatch._model.checkpoint import Integrity, Reason

from support.events import write_timed
from support.runs import NOW, Clock, following, loss_at, only, points, read, read_one, write
from support.trackers import mlflow_folder

START = NOW - 100_000
WEIGHTS = bytes(4096)


def held_out(epoch):
    return round(0.8 + abs(epoch - 2) / 50, 4)


def events(folder, epochs, start=START, seed=0, level=0.0):
    """Ten steps an epoch, at ten seconds a step. Returns the time of each epoch's end."""
    ends = {}
    with SummaryWriter(str(folder)) as writer:
        for step in range(10 * epochs[0], 10 * epochs[-1] + 10):
            epoch, time = step // 10, start + 10 * (step - 10 * epochs[0])
            writer.add_scalar("train_loss", loss_at(step, seed) + level, step, walltime=time)
            writer.add_scalar("epoch", epoch, step, walltime=time)
            if step % 10 == 9:
                writer.add_scalar("val_loss", held_out(epoch) + seed, step, walltime=time)
                ends[epoch] = time
    [path] = folder.glob("events.*")
    write(path, path.read_bytes(), at=time)
    return ends


def table(path, epochs, at=NOW - 1000, seed=0):
    rows = (
        f"{step // 10},{step},{loss_at(step, seed)},"
        + f"{held_out(step // 10) if step % 10 == 9 else ''}\n"
        for step in range(10 * epochs[0], 10 * epochs[-1] + 10)
    )
    return write(path, "epoch,step,train_loss,val_loss\n" + "".join(rows), at)


def lightning_name(epoch):
    return f"epoch={epoch}-step={10 * epoch + 10}.ckpt"


def names(checkpoints):
    return [advisor.name_of(checkpoint) for checkpoint in checkpoints]


def spare(path):
    decisions = retention.decide(read(path, finds_needs=True))
    return names(one.checkpoint for one in decisions if one.is_spare)


# A resume into a new folder.


@pytest.mark.parametrize("logger", ["events", "table"])
def test_a_resume_into_a_new_version_is_one_run(tmp_path, logger):
    for version, epochs in enumerate([range(7), range(6, 10), range(10, 12)]):
        folder, start = tmp_path / f"version_{version}", START + 5000 * version
        if logger == "events":
            events(folder, epochs, start)
        else:
            table(folder / "metrics.csv", epochs, start + 100 * len(epochs))
        for epoch in epochs[-2:]:
            at = start + 100 * (epoch - epochs[0] + 1) - 10
            write(folder / "checkpoints" / lightning_name(epoch), WEIGHTS, at)
    run = read_one(tmp_path)
    assert run.series["train_loss"].steps.tolist() == list(range(120))
    assert (run.name, run.problems) == ("version_2", ())
    assert [entry.event for entry in timeline_of(run)].count("resume") == 2
    assert [c.step for c in run.usable_checkpoints] == [59, 89, 99, 109, 119]
    assert [(c.step, c.stale) for c in run.checkpoints if c.step == 69] == [(69, True)]


@pytest.mark.parametrize(
    "second",
    [
        {"epochs": range(8)},
        {"epochs": range(2, 12)},
        {"epochs": range(20, 24)},
        {"epochs": range(8, 12), "level": 3.0},
        {"epochs": range(8, 12), "start": START + 100},
    ],
    ids=["afresh", "a branch", "elsewhere's", "another level", "at the same time"],
)
def test_other_versions_stay_runs_of_their_own(tmp_path, second):
    events(tmp_path / "version_0", range(8))
    events(tmp_path / "version_1", **{"start": START + 5000, "seed": 1, **second})
    assert [run.name for run in read(tmp_path).runs] == ["version_0", "version_1"]


def test_a_resume_that_fits_two_versions_is_a_guess(tmp_path):
    for version, epochs in enumerate([range(8), range(8), range(8, 12)]):
        events(tmp_path / f"version_{version}", epochs, START + 5000 * version, seed=version)
    first, second = read(tmp_path).runs
    assert not first.guesses
    assert "version_0" in second.guesses[0].message


@pytest.mark.parametrize("has_settings", [True, False])
def test_settings_tell_which_version_each_resume_goes_on_from(tmp_path, has_settings):
    for version, epochs in enumerate([range(8), range(8), range(8, 12), range(8, 12)]):
        folder = tmp_path / f"version_{version}"
        events(folder, epochs, START + 5000 * version, seed=version)
        if has_settings:
            write(folder / "hparams.yaml", f"seed: {version % 2}\nmax_epochs: {epochs.stop}\n")
    runs = read(tmp_path).runs
    assert [bool(run.guesses) for run in runs] == [not has_settings] * 2
    if has_settings:
        assert [run.key.split("/")[-2] for run in runs] == ["version_0", "version_1"]


@pytest.mark.parametrize(("resumes", "runs"), [("true", 1), ("false", 2)])
def test_a_job_that_is_told_to_resume_may_change_other_settings(tmp_path, resumes, runs):
    for version, epochs in enumerate([range(8), range(8, 12)]):
        folder = tmp_path / f"version_{version}"
        events(folder, epochs, START + 5000 * version)
        write(folder / "hparams.yaml", f"flip: 0.{version}\nresume: {resumes * version}\n")
    assert len(read(tmp_path).runs) == runs


def test_a_job_that_is_told_to_resume_goes_on_from_its_own_model(tmp_path):
    for version, (model, epochs) in enumerate(
        [("a", range(8)), ("b", range(8)), ("a", range(8, 12))]
    ):
        folder = tmp_path / f"version_{version}"
        events(folder, epochs, START + 5000 * version, seed=version)
        write(folder / "hparams.yaml", f"model: {model}\nresume: {version == 2}\n")
    assert {run.config["model"]: run.step for run in read(tmp_path).runs} == {"a": 119, "b": 79}


def test_a_resume_is_joined_live_as_it_is_afresh(tmp_path):
    table(tmp_path / "version_0/metrics.csv", range(6), NOW - 500)
    monitor = following(tmp_path, clock=Clock())
    key = only(monitor.refresh()).key
    table(tmp_path / "version_1/metrics.csv", range(6, 9), NOW - 5)
    live = only(monitor.refresh())
    assert (live.key, live.step, points(live)) == (key, 89, points(read_one(tmp_path)))


# Checkpoints above a logger's folder.


@pytest.mark.parametrize("dirpath", ["checkpoints", "my_models", "keep", "."])
def test_versions_that_share_a_dirpath_each_get_their_own(tmp_path, dirpath):
    for version, kept in enumerate([(2, 4), (1, 3)]):
        ends = events(
            tmp_path / f"logs/version_{version}", range(6), START + 610 * version, version
        )
        for epoch in kept:
            write(tmp_path / dirpath / lightning_name(epoch), WEIGHTS, ends[epoch] + 1)
    first, second = read(tmp_path).runs
    assert names(first.checkpoints) == [lightning_name(2), lightning_name(4)]
    assert names(second.checkpoints) == [lightning_name(1), lightning_name(3)]
    assert not first.best.checkpoint.guess


def save_every_epoch(folder, ends):
    for epoch, time in ends.items():
        write(folder / lightning_name(epoch), WEIGHTS, time + 1)


def test_a_file_outside_the_run_is_never_spare_and_a_guess_if_it_fits_another(tmp_path):
    def reasons():
        return {c.doubt.reason for run in read(tmp_path).runs for c in run.checkpoints}

    save_every_epoch(tmp_path / "checkpoints", events(tmp_path / "logs/version_0", range(6)))
    assert (spare(tmp_path), reasons()) == ([], {Reason.OUTSIDE_RUN})
    events(tmp_path / "logs/version_1", range(7), START - 20, seed=1)
    assert (spare(tmp_path), reasons()) == ([], {Reason.OWNER_UNCERTAIN})


def test_a_folder_with_another_name_may_be_an_unseen_jobs(tmp_path):
    save_every_epoch(tmp_path / "checkpoints/vit", events(tmp_path / "events/cnn", range(6)))
    assert read_one(tmp_path).best.checkpoint.guess.reason is Reason.OWNER_UNCERTAIN


def test_a_date_in_a_name_is_no_step(tmp_path):
    write(tmp_path / "log.csv", EPOCHS, START + 500)
    for epoch in range(6):
        write(tmp_path / f"model_20261231_020000_{epoch}.pt", WEIGHTS, START + 100 * epoch)
    assert [checkpoint.step for checkpoint in read_one(tmp_path).checkpoints] == list(range(6))


def test_a_teacher_from_last_week_is_not_spare_by_its_students_scores(tmp_path):
    write(tmp_path / "log.csv", EPOCHS, START + 500)
    for epoch in range(6):
        write(tmp_path / f"student_epoch_{epoch}.pt", WEIGHTS, START + 100 * epoch)
    assert len(spare(tmp_path)) == 4
    for epoch in range(6):
        write(tmp_path / f"teacher_epoch_{epoch}.pt", WEIGHTS, START - 400_000 + 100 * epoch)
    assert spare(tmp_path) == []


def test_a_resume_with_two_loggers_keeps_its_first_checkpoints(tmp_path):
    for launch, epochs in enumerate([range(5), range(5, 9)]):
        ends = events(tmp_path / f"version_{2 * launch + 1}", epochs, START + 600 * launch)
        table(tmp_path / f"version_{2 * launch}/metrics.csv", epochs, ends[epochs[-1]] - 1)
        save_every_epoch(tmp_path / f"version_{2 * launch}/checkpoints", ends)
    run = read_one(tmp_path)
    assert len(run.usable_checkpoints) == 9
    assert [(one.event, one.step) for one in timeline_of(run)][1:3] == [
        ("stop", 49),
        ("resume", 49),
    ]


def test_a_best_that_a_later_job_wrote_is_not_the_earlier_ones(tmp_path):
    table(tmp_path / "a.csv", range(6), START)
    table(tmp_path / "b.csv", range(6), START + 3000, seed=1)
    write(tmp_path / "best_model.pt", WEIGHTS, START + 900)
    assert [len(run.checkpoints) for run in read(tmp_path).runs] == [0, 1]


def test_epochs_in_names_are_placed_on_a_log_whose_steps_are_epochs(tmp_path):
    write(tmp_path / "log.csv", EPOCHS.replace("epoch", "step"), START + 500)
    for epoch in range(6):
        write(tmp_path / f"epoch_{epoch}.pt", WEIGHTS, START + 100 * epoch)
    assert advisor.name_of(read_one(tmp_path).best.checkpoint) == "epoch_2.pt"


def test_a_log_without_times_proves_nothing_of_a_file_outside_its_folder(tmp_path):
    table(tmp_path / "logs/version_0/metrics.csv", range(6), START + 600)
    save_every_epoch(tmp_path / "checkpoints", {n: START + 100 * n + 99 for n in range(6)})
    assert read_one(tmp_path).best.checkpoint.guess.reason is Reason.OWNER_UNCERTAIN
    assert spare(tmp_path) == []


def test_what_was_there_before_the_run_is_not_listed(tmp_path):
    events(tmp_path / "tb-logger", range(6))
    save_every_epoch(tmp_path / "checkpoints", {n: START - 5000 + n for n in range(6)})
    assert read_one(tmp_path).checkpoints == ()


def test_a_folder_that_is_named_after_a_run_is_that_runs(tmp_path):
    for seed, name in enumerate(["cnn", "vit"]):
        ends = events(tmp_path / "events" / name, range(4), seed=seed)
        save_every_epoch(tmp_path / "checkpoints" / name, ends)
    for run in read(tmp_path).runs:
        assert {c.path.split("/")[-2] for c in run.checkpoints} == {run.path.name}


def test_a_new_folder_of_checkpoints_above_is_found_live(tmp_path):
    ends = events(tmp_path / "out/tb-logger", range(4))
    monitor = following(tmp_path, clock=Clock())
    assert only(monitor.refresh()).checkpoints == ()
    save_every_epoch(tmp_path / "out/checkpoint", ends)
    assert len(only(monitor.refresh()).checkpoints) == 4


@pytest.mark.parametrize(
    ("epochs", "words"), [([5], "has no checkpoint now"), ([1, 3, 5], "was never saved")]
)
def test_a_best_that_may_have_been_replaced_is_not_called_never_saved(tmp_path, epochs, words):
    ends = events(tmp_path, range(6))
    save_every_epoch(tmp_path / "checkpoints", {epoch: ends[epoch] for epoch in epochs})
    run = read_one(tmp_path)
    said = " ".join([*advisor.in_words(run, run.best)[0], *(a.message for a in run.alerts)])
    assert words in said
    assert ("never saved" in said) == (len(epochs) > 1)


# Each framework's names.


def accelerate_save(folder, at):
    for name in ("model.safetensors", "optimizer.bin", "random_states_0.pkl"):
        write(folder / name, WEIGHTS, at)


def test_saves_that_are_only_counted_are_placed_by_their_times(tmp_path):
    ends = events(tmp_path, range(8))
    for count, epoch in enumerate([1, 3, 5, 7]):
        accelerate_save(tmp_path / f"checkpoints/checkpoint_{count}", ends[epoch] + 1)
    checkpoints = read_one(tmp_path).checkpoints
    assert [(c.step, c.guess) for c in checkpoints] == [(n, None) for n in (19, 39, 59, 79)]


def test_saves_that_are_only_counted_are_otherwise_a_guess_and_never_spare(tmp_path):
    table(tmp_path / "metrics.csv", range(6), START + 600)
    for count in range(6):
        accelerate_save(tmp_path / f"checkpoints/checkpoint_{count}", START + 100 * count + 99)
    best = read_one(tmp_path).best.checkpoint
    assert (advisor.name_of(best), best.guess.reason) == ("checkpoint_2", Reason.STEP_UNCERTAIN)
    assert spare(tmp_path) == []


def test_orbax_folders_are_whole_by_their_mark_whatever_their_sizes(tmp_path):
    for epoch, time in events(tmp_path, range(6)).items():
        folder = tmp_path / f"checkpoints/{10 * epoch + 9}"
        for name in ("_CHECKPOINT_METADATA", "default/_METADATA", "default/commit_success.txt"):
            write(folder / name, "{}", time)
        write(
            folder / f"default/ocdbt.process_0/d/{'abcdef'[epoch] * 32}",
            bytes(900 - 99 * epoch),
            time,
        )
        if epoch < 5:
            write(folder / "commit_success.txt", "done", time)
    write(tmp_path / "checkpoints/7/picture.bin", WEIGHTS)
    run = read_one(tmp_path)
    assert [c.integrity for c in run.checkpoints] == [Integrity.WHOLE] * 5 + [Integrity.TORN]
    assert spare(tmp_path) == ["9", "19", "39"]
    for step in range(9, 60, 10):
        write(tmp_path / f"checkpoints/{step}/metrics/metrics", '{"bleu": 1}', START + 10 * step)
    assert spare(tmp_path) == []


def test_a_number_that_counts_evaluations_is_placed_by_the_score_beside_it(tmp_path):
    with SummaryWriter(str(tmp_path)) as writer:
        for step in range(1, 61):
            writer.add_scalar("training/loss", loss_at(step), step, walltime=START + step)
            if step % 10 == 0:
                writer.add_scalar("validation/accuracy", step / 97, step, walltime=START + step)
    for count in (4, 5, 6):
        name = f"best_model_{count}_accuracy={count / 9.7:.4f}.pt"
        write(tmp_path / name, WEIGHTS, START + 10 * count)
    assert [c.step for c in read_one(tmp_path).checkpoints] == [40, 50, 60]


def test_stable_baselines_archives_are_checkpoints_and_no_other_is(tmp_path):
    rows = "".join(f"{1000 * n},{n * (7 - n)}\n" for n in range(1, 6))
    write(tmp_path / "progress.csv", "time/total_timesteps,eval/mean_reward\n" + rows, START)
    for name in ("rl_model_2000_steps.zip", "rl_model_4000_steps.zip", "code_v3.zip"):
        write(tmp_path / name, WEIGHTS, START - 100)
    assert [c.step for c in read_one(tmp_path).checkpoints] == [2000, 4000]


EPOCHS = "epoch,loss,val_loss\n" + "".join(f"{e},{1 / (e + 1)},{held_out(e)}\n" for e in range(6))


@pytest.mark.parametrize(("age", "step"), [(300, 2), (0, 5)])
def test_a_file_with_no_number_is_placed_as_a_guess(tmp_path, age, step):
    write(tmp_path / "history.csv", EPOCHS, START)
    write(tmp_path / "model.keras", WEIGHTS, START - age)
    [checkpoint] = read_one(tmp_path).checkpoints
    assert (checkpoint.step, checkpoint.guess.reason) == (step, Reason.STEP_UNCERTAIN)
    write(tmp_path / "best.keras", WEIGHTS, START - 300)
    assert names(read_one(tmp_path).checkpoints) == ["best.keras"]


# One file for each metric.


def column(path, header, values):
    write(path, f"{header}\n" + "".join(f"{step}\t{value}\n" for step, value in enumerate(values)))


FALLING, RISING = [0.9, 0.7, 0.6, 0.55, 0.5], [0.2, 0.4, 0.5, 0.55, 0.6]


def test_dvclives_files_are_one_run(tmp_path):
    for name, values in {"train/loss": FALLING, "val/loss": FALLING[::-1], "acc": RISING}.items():
        column(tmp_path / f"dvclive/plots/metrics/{name}.tsv", f"step\t{name[-4:]}", values)
    write(tmp_path / "dvclive/params.yaml", "lr: 0.1\n")
    run = read_one(tmp_path)
    assert (run.name, dict(run.config), run.best.metric) == ("dvclive", {"lr": 0.1}, "val/loss")
    assert run.series["train/loss"].values.tolist() == FALLING


def test_dvclives_training_score_is_not_taken_for_a_later_scripts(tmp_path):
    for name, values in {"train/loss": FALLING, "train/acc": RISING}.items():
        column(tmp_path / f"dvclive/plots/metrics/{name}.tsv", f"step\t{name[6:]}", values)
    assert set(read_one(tmp_path).series) == {"train/loss", "train/acc"}


def test_catboosts_tables_are_one_run_without_its_timings(tmp_path):
    column(tmp_path / "learn_error.tsv", "iter\tRMSE", FALLING)
    column(tmp_path / "test_error.tsv", "iter\tRMSE", [1, 0.8, 0.7, 0.75, 0.8])
    column(tmp_path / "time_left.tsv", "iter\tPassed", RISING)
    run = read_one(tmp_path)
    assert (set(run.series), run.best.step) == ({"train_RMSE", "test_RMSE"}, 2)


def test_a_scripts_files_are_one_run_for_each_job_if_each_is_named_after_its_metric(tmp_path):
    for job, shift in (("cnn", 0), ("vit", 1)):
        column(tmp_path / f"{job}_train_loss.tsv", "step\tloss", [v + shift for v in FALLING])
        column(tmp_path / f"{job}_val_loss.tsv", "step\tloss", [v + shift + 0.1 for v in FALLING])
        column(tmp_path / f"{job}_val_acc.tsv", "step\tvalue", [v / (1 + shift) for v in RISING])
    runs = read(tmp_path).runs
    assert [set(run.series) for run in runs] == [{"train_loss", "val_loss", "val_acc"}] * 2
    assert [run.series["val_acc"].last.value for run in runs] == [0.6, 0.3]


@pytest.mark.parametrize("name", ["val_loss.tsv", "eval/results.tsv"])
def test_an_earlier_jobs_evaluations_stay_apart(tmp_path, name):
    column(tmp_path / "train_loss.tsv", "step\tloss", FALLING)
    column(tmp_path / name, "step\tloss", RISING)
    assert len(read(tmp_path).runs) == 1
    os.utime(tmp_path / name, (now() - 86400,) * 2)
    assert len(read(tmp_path).runs) == 2


def test_the_losses_of_two_jobs_are_not_one_run(tmp_path):
    column(tmp_path / "loss_a.tsv", "step\tloss", FALLING)
    column(tmp_path / "loss_b.tsv", "step\tloss", RISING)
    assert len(read(tmp_path).runs) == 2


@pytest.mark.parametrize("training", ["log.tsv", "train/log.tsv"])
def test_a_folder_of_evaluations_joins_its_run(tmp_path, training):
    column(tmp_path / training, "step\tloss", FALLING)
    column(tmp_path / "eval/sts_results.tsv", "step\tspearman", RISING)
    column(tmp_path / "eval/nli_results.tsv", "step\tspearman", FALLING)
    assert set(read_one(tmp_path).series) == {"loss", "val_spearman/sts", "val_spearman/nli"}


# Ends that leave no mark.


def test_a_silence_after_evaluations_with_no_new_best_is_no_stall(tmp_path):
    def log(last, best):
        values = ((e, 0.8 + abs(e - best) / 300) for e in range(1, last + 1))
        line = "Epoch {}/40\n80/80 - 20s - 250ms/step - loss: {:.4f} - val_loss: {:.4f}\n"
        return "".join(line.format(e, 2 / e, v) for e, v in values)

    def status(text):
        return read_one(write(tmp_path / "train.log", text, NOW - 7200)).status

    assert status(log(9, best=4)) == "silent"
    assert status(log(9, best=9)) == "stalled"


def test_a_test_after_the_last_step_is_the_end(tmp_path):
    rows = "".join(f"{e},{1 / e},{1 / e},\n" for e in range(1, 6)) + "5,,,0.3\n"
    write(tmp_path / "log.csv", "epoch,loss,val_loss,test_loss\n" + rows, NOW - 3 * 86400)
    assert read_one(tmp_path).status == "finished"


@pytest.mark.parametrize(
    ("header", "reward"),
    [("score\tepsilon", "score"), ("avg_return\tlength", "avg_return"), ("score\tloss", None)],
)
def test_a_score_is_a_reward_only_where_episodes_are_played(tmp_path, header, reward):
    column(tmp_path / "log.tsv", f"step\t{header}", [f"{v}\t{1 - v}" for v in RISING])
    assert read_one(tmp_path / "log.tsv").roles.reward == reward


# Consoles that hold what a folder's log holds.


def test_a_sweeps_own_output_joins_each_jobs_folder(tmp_path):
    printed = ""
    for job in range(3):
        text = "".join(f"Epoch {e}/6 loss={loss_at(10 * e, job):.4f}\n" for e in range(1, 7))
        write(tmp_path / f"multirun/{job}/train.log", text, START + 1000 * job)
        printed += text
    write(tmp_path / "nohup.out", printed, START + 2000)
    assert [len(run.sources) for run in read(tmp_path).runs] == [2, 2, 2]


def test_lightnings_bar_joins_the_version_that_it_names(tmp_path):
    for version in (0, 1):
        table(tmp_path / f"logs/version_{version}/metrics.csv", range(4), START, seed=version)
    bar = "Epoch 3: 100%|##| 10/10 [00:01<00:00, 9.0it/s, v_num=1, train_loss=1.50, val_loss=0.820]"
    write(
        tmp_path / "nohup.out", f"{bar}\nTraceback (most recent call last):\nKeyError: 1\n", START
    )
    first, second = read(tmp_path).runs
    assert (first.crash, second.status) == (None, "failed")
    assert points(second) == points(read_one(tmp_path / "logs/version_1"))


@pytest.mark.parametrize(
    ("word", "status"),
    [
        ("COMPLETED", "finished"),
        ("FAILED", "failed"),
        ("INTERRUPTED", "stopped"),
        ("RUNNING", "running"),
    ],
)
def test_sacreds_record_ends_its_run(tmp_path, word, status):
    write(tmp_path / "1/history.csv", EPOCHS, NOW - 5)
    record = {"experiment": {"base_dir": "."}, "status": word, "fail_trace": ["KeyError: 1\n"]}
    write(tmp_path / "1/run.json", json.dumps(record), NOW - 4)
    assert len(read_one(tmp_path).launches) == 1
    run = read_one(tmp_path)
    assert (run.status, run.step, run.problems) == (status, 5, ())


def test_pytorch_templates_two_logs_are_one_run_with_the_checkpoints_of_the_other_tree(tmp_path):
    logs, models = (tmp_path / "saved" / tree / "LeNet" / "0101_0803" for tree in ("log", "models"))
    tags = ("steps_per_sec/train", "loss/train", "loss/valid")
    rows = [(tag, step, 9 / step, NOW - 60 + step) for step in range(1, 61) for tag in tags]
    write_timed(logs, rows, pid=7)
    lines = []
    for epoch, loss in enumerate((0.91, 0.52, 0.63), 1):
        lines += [f"    epoch : {epoch}\n", f"    loss : {1 / epoch}\n", f"    val_loss : {loss}\n"]
        write(models / f"checkpoint-epoch{epoch}.pth", bytes(9000), at=NOW - 60 + 20 * epoch)
    write(logs / "info.log", "".join(lines), at=NOW)
    best = read_one(tmp_path).best
    assert (best.value, best.checkpoint.path) == (0.52, str(models / "checkpoint-epoch2.pth"))


def test_lists_of_numbers_join_the_events_that_have_their_values(tmp_path):
    curves = {
        "loss": [1.0394, 0.8744, 0.7102, 0.5931],
        "val_loss": [0.9833, 0.8517, 0.7319, 0.7734],
    }
    rows = [(name, e + 1, values[e], NOW + e) for e in range(4) for name, values in curves.items()]
    write_timed(tmp_path, rows, pid=7)
    for name, values in curves.items():
        write(tmp_path / f"epoch_{name}.txt", "".join(f"{value}\n" for value in values), at=NOW + 3)
    assert read_one(tmp_path).best.step == 3


def test_files_of_metrics_that_begin_at_different_steps_are_one_launch(tmp_path):
    for name, steps in {"loss": range(1, 90), "val_loss": (30, 60), "test_acc": (89,)}.items():
        rows = "".join(f"{step}\t{loss_at(step)}\n" for step in steps)
        write(tmp_path / f"dvclive/plots/metrics/{name}.tsv", f"step\t{name}\n{rows}", NOW)
    assert [launch.first_step for launch in read_one(tmp_path).launches] == [1]


def test_sacreds_console_is_its_runs_whatever_it_prints(tmp_path):
    curve = {"steps": list(range(100, 600, 100)), "values": FALLING}
    write(tmp_path / "1/metrics.json", json.dumps({"loss": curve}), NOW)
    printed = "".join(f"episodes: {n}, mean reward: {n / 7:.3f}\n" for n in range(1, 9))
    write(tmp_path / "1/cout.txt", printed, NOW)
    run = read_one(tmp_path)
    assert (run.step, list(run.series)) == (500, ["loss"])
    assert "mean_reward cannot be shown" in run.problems[0].cause


def test_ray_tunes_bookkeeping_is_no_run_and_no_problem(tmp_path):
    results = [
        {"training_iteration": n, "time_total_s": n, "episode_reward_mean": n / 7}
        | {"config": {"hiddens": [8, 8]}, "sampler_results": {"hist_stats": {"reward": [1, 2]}}}
        for n in range(1, 6)
    ]
    write(tmp_path / "a/result.json", "".join(json.dumps(one) + "\n" for one in results), NOW)
    state = {"checkpoints": [{"step": n, "loss": 1 / n} for n in range(1, 6)]}
    write(tmp_path / "experiment_state-2026-01-01_00-00-00.json", json.dumps(state), NOW)
    with SummaryWriter(str(tmp_path / "b")) as writer:
        for n in range(1, 6):
            writer.add_scalar("ray/tune/episode_reward_mean", n / 9, n, walltime=NOW)
    runs = read(tmp_path).runs
    assert [(run.name, run.roles.reward, run.problems) for run in runs] == [
        (name, "episode_reward_mean", ()) for name in "ab"
    ]


def test_fits_of_one_epoch_do_not_hide_the_epochs_of_the_last(tmp_path):
    header = "epoch,train_loss,valid_loss\n"
    tries = "".join(f"{header}0,{3 + n},{4 + n}\n" for n in range(6))
    fit = "".join(f"{epoch},{value},{value + 0.1}\n" for epoch, value in enumerate(FALLING))
    write(tmp_path / "history.csv", tries + header + fit, NOW)
    loss = read_one(tmp_path).series["train_loss"]
    assert (loss.steps.tolist(), loss.values.tolist()) == ([0, 1, 2, 3, 4], FALLING)


def test_settings_that_each_launch_appends_are_no_run(tmp_path):
    usual = {"batch_size": 16, "weight_decay": 0.1, "seed": 1, "num_workers": 2, "epochs": 5}
    dumps = (json.dumps(usual | {"lr": rate}, indent=2) + "\n" for rate in (0.3, 0.2, 0.1))
    write(tmp_path / "args.txt", "".join(dumps), NOW)
    rows = (json.dumps({"epoch": n, "loss": value}) + "\n" for n, value in enumerate(FALLING))
    write(tmp_path / "log.txt", "".join(rows), NOW)
    run = read_one(tmp_path)
    assert (run.config["lr"], run.max_epochs) == (0.1, 5)


def test_an_mlflow_run_is_read_from_a_copy_without_empty_folders(tmp_path):
    folder = mlflow_folder(tmp_path)
    (folder / "params").rmdir()
    write(folder / "tags/mlflow.user", "me")
    write(
        folder / "metrics/loss", "".join(f"{int(NOW)}000 {v} {n}\n" for n, v in enumerate(FALLING))
    )
    assert read_one(tmp_path).series["loss"].values.tolist() == FALLING


@pytest.mark.parametrize(("epochs", "status"), [(5, "finished"), (9, "stopped")])
def test_a_step_for_each_planned_epoch_is_a_finished_run(tmp_path, epochs, status):
    column(tmp_path / "dvclive/plots/metrics/loss.tsv", "step\tloss", FALLING)
    write(tmp_path / "dvclive/params.yaml", f"epochs: {epochs}\n")
    assert read_one(tmp_path, now=now() + 10**6).status == status


def test_a_table_with_a_row_for_each_class_is_no_run(tmp_path):
    write(tmp_path / "log.csv", EPOCHS, NOW)
    rows = (f"{epoch},{label},0.{label}{epoch}\n" for epoch in range(3) for label in range(9))
    by_class = write(tmp_path / "per_label_metrics.csv", "epoch,index,f1\n" + "".join(rows), NOW)
    assert "f1" not in read_one(tmp_path).series
    assert len(read_one(by_class).series["f1"]) == 27


@pytest.mark.parametrize(("term", "is_doubted"), [("val_con_loss", True), ("val_loss", False)])
def test_a_term_of_the_validation_loss_is_doubted_beside_a_total(tmp_path, term, is_doubted):
    rows = (f"{epoch},{value},{value},{2 * value}\n" for epoch, value in enumerate(FALLING))
    write(tmp_path / "log.csv", f"epoch,loss,{term},val_total\n" + "".join(rows), NOW)
    assert any("val_total" in one.cause for one in read_one(tmp_path).guesses) is is_doubted


def test_the_score_of_an_epoch_is_presumed_before_that_of_a_batch(tmp_path):
    rows = (f"{n},{n},{v},{1 - v},{RISING[n]}\n" for n, v in enumerate(FALLING))
    write(tmp_path / "log.csv", "epoch,step,train_loss,acc_step,acc_epoch\n" + "".join(rows), NOW)
    assert read_one(tmp_path).best.metric == "acc_epoch"


@pytest.mark.parametrize("name", ["byol_classifier.csv", "per_class.csv"])
def test_a_table_with_a_loss_is_a_run_whatever_it_is_called(tmp_path, name):
    write(tmp_path / name, "epoch,loss\n" + "".join(f"{n // 9},{9 / n}\n" for n in range(1, 27)))
    assert len(read_one(tmp_path).series["loss"]) == 26


def test_a_second_dict_of_another_kind_is_not_the_settings(tmp_path):
    write(tmp_path / "log.csv", EPOCHS, NOW)
    write(tmp_path / "args.txt", "{'lr': 0.1, 'seed': 1}\n{'cat': 0, 'dog': 1}\n", NOW)
    assert dict(read_one(tmp_path).config) == {"lr": 0.1, "seed": 1}


def test_dvclives_file_of_epochs_is_part_of_the_run(tmp_path):
    column(tmp_path / "dvclive/plots/metrics/train/loss.tsv", "step\tloss", FALLING)
    column(tmp_path / "dvclive/plots/metrics/epoch.tsv", "step\tepoch", range(len(FALLING)))
    assert read_one(tmp_path).epoch == len(FALLING) - 1


def test_a_table_with_the_scores_of_one_test_is_no_second_run(tmp_path):
    column(tmp_path / "metrics.tsv", "epoch\ttrain_loss", FALLING)
    write(tmp_path / "test_metrics.csv", "loss,acc,f1\n0.0477,0.9825,0.9821\n", at=NOW)
    assert read_one(tmp_path).series["train_loss"].values.tolist() == FALLING


@pytest.mark.parametrize(
    ("name", "is_found"),
    [
        ("ppo_acrobot_final.zip", True),
        ("best_model_plots.zip", False),
        ("submission_final.zip", False),
    ],
)
def test_a_model_that_is_named_by_hand(tmp_path, name, is_found):
    column(tmp_path / "metrics.tsv", "epoch\tval_loss", FALLING)
    write(tmp_path / name, WEIGHTS, at=NOW)
    assert bool(read_one(tmp_path).checkpoints) == is_found


def test_names_that_count_from_zero_are_put_on_the_evaluations_beside_them(tmp_path):
    rows = (f"{n},{2 / n},{'' if n % 5 else 1 + 1 / n}\n" for n in range(1, 29))
    write(tmp_path / "log.csv", "epoch,loss,val_loss\n" + "".join(rows), at=NOW)
    for number in (4, 9, 14):
        write(tmp_path / f"model_epoch_{number}.pt", WEIGHTS, at=NOW)
    assert [one.step for one in read_one(tmp_path).checkpoints] == [5, 10, 15]


def test_the_result_that_sacred_prints_is_no_point(tmp_path):
    text = "".join(f"Epoch {n} loss {value}\n" for n, value in enumerate(FALLING, 1))
    result = "INFO - main - Result: {'id': 1, 'loss': 0.18, 'epoch': 3, 'hidden_dim': 128}\n"
    write(tmp_path / "train.log", text + result, at=NOW)
    assert read_one(tmp_path).series["loss"].values.tolist() == FALLING


def test_most_runs_choose_the_ranking_if_no_other_metric_would_rank_as_many(tmp_path):
    for name in "abc":
        column(tmp_path / name / "log.tsv", "epoch\teval_return", RISING)
    column(tmp_path / "baseline" / "log.tsv", "epoch\tval_loss", FALLING)
    runs = read(tmp_path).runs
    assert ranking_metric_for(runs).direction == "max"


def test_mmsegmentations_scores_are_of_its_validation(tmp_path):
    rows = []
    for epoch, score in enumerate((40.5, 70.5, 60.5), 1):
        rows.append({"lr": 0.1, "data_time": 0.1, "loss": 1 / epoch, "step": 10 * epoch})
        rows.append({"aAcc": 90.0 + epoch, "mIoU": score, "data_time": 0.1, "step": 10 * epoch})
    write(tmp_path / "scalars.json", "".join(json.dumps(row) + "\n" for row in rows))
    assert read_one(tmp_path).best[:4] == ("val_mIoU", "max", 70.5, 20)


def test_rays_table_is_no_table_of_later_scores(tmp_path):
    rows = "".join(f"{2 - n / 10},False,{n},{7 * n}\n" for n in range(1, 6))
    write(tmp_path / "progress.csv", "val_loss,done,training_iteration,time_total_s\n" + rows)
    write(tmp_path / "slurm-1.out", "".join(f"step {n} loss {9 / n}\n" for n in range(100, 120)))
    assert 5 in [run.step for run in read(tmp_path).runs]


def test_an_evaluation_that_is_one_epoch_behind_stays_at_its_step(tmp_path):
    rows = [{"step": n, "loss": 3 - n} | ({"val_loss": 3.0 - n} if n < 2 else {}) for n in range(3)]
    run = read_one(write(tmp_path / "log.jsonl", "".join(json.dumps(row) + "\n" for row in rows)))
    assert (run.best.step, run.problems) == (1, ())


def test_a_table_that_names_each_rows_loss(tmp_path):
    rows = "".join(f"{n},{name},{9 - n}.5\n" for n in range(3) for name in ("kl_loss", "loss"))
    run = read_one(write(tmp_path / "train_losses.log", "Epoch,Loss,Value\n" + rows))
    assert (len(run.series["loss"]), len(run.series["kl_loss"])) == (3, 3)


def test_a_ledger_of_trainings_is_no_run(tmp_path):
    rows = "".join(f"cnn,0.01,{32 << n % 2},0.5,0,0.{n}\n" for n in range(1, 9))
    write(tmp_path / "history.csv", "model,lr,batch_size,dropout,weight_decay,loss\n" + rows)
    assert not read(tmp_path).runs


def test_rows_with_settings_and_no_counter_are_a_guess(tmp_path):
    rows = "".join(f"0.01,42,{9 - n}.5\n" for n in range(8))
    assert read_one(write(tmp_path / "history.csv", "lr,seed,loss\n" + rows)).guesses


def test_sacreds_record_ends_the_last_of_its_trainings(tmp_path):
    fit = "".join(f"Epoch {n}/5 loss {value}\n" for n, value in enumerate(FALLING, 1))
    write(tmp_path / "1/cout.txt", fit + fit + fit.partition("Epoch 4")[0], NOW - 5)
    record = {"experiment": {"base_dir": "."}, "status": "FAILED", "fail_trace": ["KeyError: 1\n"]}
    write(tmp_path / "1/run.json", json.dumps(record), NOW - 4)
    assert [run.status for run in read(tmp_path).runs] == ["finished", "finished", "failed"]


def test_an_evaluation_that_mmengines_two_logs_put_apart_is_one_point(tmp_path):
    rows, lines = [], []
    for epoch, score in enumerate((40.5, 70.5, 60.5), 1):
        for batch in range(10, 105, 10):
            step = 103 * (epoch - 1) + batch
            loss = round(99 / (step + 50), 4)
            rows.append({"lr": 0.1, "data_time": 0.1, "loss": loss, "epoch": epoch, "step": step})
            lines.append(f"mmengine - INFO - Epoch(train) [{epoch}][{batch}/103]  loss: {loss}\n")
        rows.append({"accuracy": score, "data_time": 0.1, "step": epoch})
        lines.append(f"mmengine - INFO - Epoch(val) [{epoch}][9/9]  accuracy: {score}\n")
    write(tmp_path / "scalars.json", "".join(json.dumps(row) + "\n" for row in rows), NOW)
    write(tmp_path / "train.log", "".join(lines), NOW)
    assert read_one(tmp_path).series["val_accuracy"].values.tolist() == [40.5, 70.5, 60.5]


def test_a_few_scores_with_no_counter_may_be_those_of_seeds(tmp_path):
    write(tmp_path / "metrics.json", json.dumps({"evaluation_rewards": [997.1, 986.1, 996.3]}), NOW)
    [problem] = read_one(tmp_path).problems
    assert "each may be a training of its own" in problem.cause


def test_a_table_of_scores_that_is_as_long_as_a_training_may_be_its_own(tmp_path):
    column(tmp_path / "loss.csv", "epoch\tloss", FALLING)
    column(tmp_path / "fit.csv", "epoch\tr2_boarding", RISING)
    causes = [problem.cause for run in read(tmp_path).runs for problem in run.problems]
    assert ["may have written it" in cause for cause in causes] == [True]


@pytest.mark.parametrize(("shift", "count"), [(0, 1), (0.5, 2)])
def test_a_validation_table_with_other_values_is_another_trainings(tmp_path, shift, count):
    rows = "".join(f"{n},{value},{value + 0.1}\n" for n, value in enumerate(FALLING, 1))
    write(tmp_path / "loss.csv", "epoch,train_loss,val_loss\n" + rows, NOW)
    rows = "".join(f"{n},{value + 0.1 + shift}\n" for n, value in enumerate(FALLING, 1))
    write(tmp_path / "losses.csv", "epoch,val_loss\n" + rows, NOW)
    assert len(read(tmp_path).runs) == count


def test_a_snapshot_of_the_config_gives_the_settings(tmp_path):
    write(tmp_path / "history.csv", EPOCHS, NOW)
    write(tmp_path / "config_snapshot.yaml", "epochs: 5\nseed: 42\n", NOW - 60)
    assert read_one(tmp_path).config == {"epochs": 5, "seed": 42}
