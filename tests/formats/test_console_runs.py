"""Which starts in one console are runs of their own, and which are launches of one run."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainwatch._model.trial import TrialState

from support.runs import (
    NOW,
    append,
    closing,
    console,
    following,
    history,
    jsonl,
    points,
    read,
    reported,
    write,
)

CRASH = (
    'Traceback (most recent call last):\n  File "a.py", line 1\n    f()\nMemoryError: none left\n'
)


def loss(epoch, seed):
    return round(0.3 + seed / 100 + 2 / (epoch + 1), 4)


def epochs(last, seed=0, total="/6", prefix=""):
    return "".join(
        f"{prefix}Epoch {e}{total} loss: {loss(e, seed)} val_loss: {loss(e, seed + 9)}\n"
        for e in range(1, last + 1)
    )


def runs_of(folder, text):
    write(folder / "train.log", text, at=NOW)
    return {run.name.removeprefix("train.log/"): run for run in read(folder).runs}


def events(run):
    return [moment["event"] for moment in reported(run)["timeline"]]


def test_folds_are_runs_and_only_the_last_is_running(tmp_path):
    folds = "".join(f"Fold {k}/3\n{epochs(6, k)}Test accuracy: 0.9{k}\n" for k in (1, 2))
    runs = runs_of(tmp_path, f"{folds}Fold 3/3\n{epochs(2, 3)}")
    assert {name: (run.status, run.step, run.config) for name, run in runs.items()} == {
        "fold=1": ("finished", 6, {"fold": 1}),
        "fold=2": ("finished", 6, {"fold": 2}),
        "fold=3": ("running", 2, {"fold": 3}),
    }
    assert runs["fold=2"].series["loss"].values.tolist() == [loss(e, 2) for e in range(1, 7)]
    assert points(runs["fold=2"])["Test_accuracy"] == ([6], ["0.92"])
    assert (runs["fold=1"].tail[-1], runs["fold=2"].tail[0]) == ("Test accuracy: 0.91", "Fold 2/3")
    assert not any(run.problems for run in runs.values())


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (epochs(6) + epochs(2, 1), ["run=1", "run=2"]),
        (epochs(3, prefix="[fold 0] ") + epochs(4, 1, prefix="[fold 1] "), ["fold=0", "fold=1"]),
        (f"seed: 41\n{epochs(3)}seed: 42\n{epochs(4, 1)}", ["seed=41", "seed=42"]),
        (f"+ train --lr 0.1\n{epochs(6)}+ train --lr 0.2\n{epochs(6, 1)}", ["lr=0.1", "lr=0.2"]),
        (
            "".join(f"[{n % 9 + 1}]\ttrain-rmse:0.{n}1\teval-rmse:0.{n}2\n" for n in range(18)),
            ["run=1", "run=2"],
        ),
        (f"{epochs(3)}Early stopping\n{epochs(4, 1)}", ["run=1", "run=2"]),
        (f"{epochs(3)}Final accuracy: 0.91\n{epochs(4, 1)}", ["run=1", "run=2"]),
        (epochs(4, total="") + epochs(4, 1, total=""), ["run=1", "run=2"]),
        ("".join(epochs(n, total="") for n in (4, 4, 4, 2)), [f"run={n}" for n in (1, 2, 3, 4)]),
        (f"Fold 1\n{epochs(6)}" * 2, ["run=1", "run=2"]),
        (
            console([*history(50), closing(50)], 50) + "\n" + console(history(30), 50),
            ["run=1", "run=2"],
        ),
    ],
)
def test_what_shows_that_a_start_is_a_run_of_its_own(tmp_path, text, names):
    runs = runs_of(tmp_path, text)
    assert list(runs) == names
    assert [run.status for run in runs.values()] == ["finished"] * (len(names) - 1) + ["running"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (epochs(3) + CRASH + epochs(4, 1), ["start", "crash", "start"]),
        (epochs(3) + CRASH + epochs(3, 1), ["start", "crash", "start"]),
        (f"Fold 1\n{epochs(2)}Fold 1\n{epochs(4, 1)}", ["start", "stop", "start"]),
        (f"seed 883121\n{epochs(2)}seed 120977\n{epochs(4, 1)}", ["start", "stop", "start"]),
        (epochs(6) + "Epoch 5/6 loss: 0.6\n", ["start", "end", "resume"]),
    ],
)
def test_a_start_that_was_cut_short_or_taken_up_is_a_launch(tmp_path, text, expected):
    [run] = runs_of(tmp_path, text).values()
    assert events(run) == expected


def test_each_run_has_its_own_crash_launches_and_early_evaluation(tmp_path):
    def job(seed, last):
        steps = "".join(f"step {s}/50 loss {loss(s, seed)}\n" for s in range(10, last + 1, 10))
        return f"Training with seed {seed}\nstep 0 val_loss 3.{seed}\n{steps}"

    runs = runs_of(tmp_path, job(1, 30) + CRASH + job(2, 20) + CRASH + job(2, 50) + job(3, 20))
    assert {name: events(run) for name, run in runs.items()} == {
        "seed=1": ["start", "crash"],
        "seed=2": ["start", "crash", "start", "end"],
        "seed=3": ["start"],
    }
    assert [run.series["val_loss"].last.value for run in runs.values()] == [3.1, 3.2, 3.3]


def test_jobs_of_different_scripts_are_each_read_their_own_way(tmp_path):
    steps = "".join(f"iter {s}/40 nll_loss {loss(s, 0)}\n" for s in range(10, 41, 10))
    first, second = runs_of(tmp_path, steps + epochs(6)).values()
    assert (first.step, first.status, list(first.series)) == (40, "finished", ["nll_loss"])
    assert (second.step, len(second.series["val_loss"]), second.name[-7:]) == (6, 6, "phase=2")


def test_rows_whose_header_is_not_repeated_stay_readable(tmp_path):
    rows = "".join(f"{e}/4  {loss(e, 0)}  {loss(e, 1)}\n" for e in range(1, 5))
    runs = runs_of(tmp_path, "epoch  train_loss  valid_loss\n" + rows + rows.replace(".", ".1"))
    assert list(runs.values())[-1].series["train_loss"].last.value == 0.17


SEARCH = (
    "[I 2026-01-01 10:00:00,000] A new study created in memory with name: mlp\n"
    f"{epochs(6)}[I 2026-01-01 10:01:00,000] Trial 0 finished with value: 0.5 and parameters: "
    "{'lr': 0.01, 'act': 'a, b', 'wide': True}. Best is trial 0 with value: 0.5.\n"
    f"{epochs(1, 1)}[I 2026-01-01 10:02:00,000] Trial 1 pruned. \n"
    "[W 2026-01-01 10:03:00,000] Trial 2 failed with parameters: {'lr': 9.0} because of the "
    f"following error: MemoryError().\n{CRASH}"
    "[W 2026-01-01 10:03:00,000] Trial 2 failed with value None.\n"
    "[I 2026-01-01 10:04:00,000] Trial 3 finished with value: 0.25 and parameters: {'lr': 1e-05}. "
    "Best is trial 0 with value: 0.5."
)


@pytest.mark.parametrize("more", ["", "\n", "\nBest parameters: {'lr': 0.01}\n", f"\n{epochs(2)}"])
def test_a_search_has_a_run_for_each_trial(tmp_path, more):
    runs = runs_of(tmp_path, SEARCH + more)
    found = {name: (run.trial.state, run.trial.objectives[0].value) for name, run in runs.items()}
    assert found == {
        "trial_0": (TrialState.COMPLETE, 0.5),
        "trial_1": (TrialState.PRUNED, None),
        "trial_2": (TrialState.FAILED, None),
        "trial_3": (TrialState.COMPLETE, 0.25),
        **({"trial_4": (TrialState.RUNNING, None)} if "Epoch" in more else {}),
    }
    first = runs["trial_0"]
    assert first.config == {"lr": 0.01, "act": "a, b", "wide": True}
    assert (first.trial.study, first.trial.objectives[0].direction) == ("mlp", "max")
    assert (runs["trial_2"].config, runs["trial_2"].status) == ({"lr": 9.0}, "failed")


def test_the_last_run_joins_the_file_that_has_its_values(tmp_path):
    write(
        tmp_path / "log.jsonl", jsonl({"epoch": e, "loss": loss(e, 20)} for e in range(1, 5)), NOW
    )
    runs = runs_of(tmp_path, epochs(6) + epochs(4, 20))
    assert sorted((run.step, len(run.sources)) for run in runs.values()) == [(4, 2), (6, 1)]


def test_no_fold_claims_the_checkpoints_of_the_folder(tmp_path):
    for number in range(1, 7):
        write(tmp_path / f"model_{number}.pth", bytes(100), at=NOW - 9 + number)
    runs = runs_of(tmp_path, "".join(epochs(6, fold) for fold in range(6)))
    assert [run.checkpoints for run in runs.values()] == [()] * 6


PIECES = (
    *(
        epochs(6),
        epochs(3, 1),
        epochs(4, 2, total=""),
        "Fold 1\n",
        "Fold 2\n",
        CRASH,
        SEARCH + "\n",
    ),
    "".join(f"step {s}/40 loss {loss(s, 0)}\n" for s in range(1, 41)),
    "".join(f"Epoch {e}\ntrain loss: {loss(e, 0)}\n" for e in range(1, 5)),
    console([*history(20), closing(20)], 20) + "\n",
    "Training finished\n",
)


@given(st.lists(st.sampled_from(PIECES), max_size=6), st.lists(st.integers(1, 500), max_size=8))
def test_any_pieces_give_the_runs_of_one_read(tmp_path_factory, small_pieces, pieces, sizes):
    def told(snapshot):
        return [(r.key, r.name, points(r), r.config, r.crash, r.tail) for r in snapshot.runs]

    path, text = (
        write(tmp_path_factory.mktemp("run") / "train.log", ""),
        epochs(2) + "".join(pieces),
    )
    pipeline = following(path.parent)
    for size in [*sizes, len(text)]:
        append(path, text[:size])
        text, snapshot = text[size:], pipeline.refresh()
    assert told(snapshot) == told(read(path.parent))


def test_an_epoch_that_is_named_last_is_not_carried_into_the_next_run(tmp_path):
    def job(seed):
        steps = (
            f"step {s} loss {loss(s, seed)}\n" + f"Epoch {s // 3} done\n" * (s % 3 == 0)
            for s in range(1, 13)
        )
        return "".join(steps) + "Training finished\n"

    assert [run.step for run in runs_of(tmp_path, job(0) + job(1)).values()] == [12, 12]


def test_a_run_whose_loss_goes_on_from_the_last_is_a_guess(tmp_path):
    further = "".join(f"Epoch {e}/6 loss: {loss(6 + e, 0)}\n" for e in range(1, 7))
    runs = runs_of(tmp_path, epochs(6) + epochs(6, 1) + further)
    assert [len(run.problems) for run in runs.values()] == [0, 0, 1]
    assert "further round" in runs["run=3"].problems[0].message


def test_a_training_with_longer_epochs_than_the_last_is_a_run_too(tmp_path):
    text = "".join(
        f"Epoch {e}/4 step {size}/{size} loss: {loss(e, 0)}\n"
        for size in (100, 120, 140)
        for e in range(1, 5)
    )
    assert [run.step for run in runs_of(tmp_path, text).values()] == [400, 480, 560]


def test_trainings_whose_epochs_are_headed_by_a_bare_fraction(tmp_path):
    one = "".join(f"{e}/5 - {20 * e}.00%\n[train] loss: {loss(e, 0)}\n" for e in range(1, 6))
    assert [run.step for run in runs_of(tmp_path, one * 3).values()] == [5, 5, 5]


def test_a_crash_after_the_closing_results_does_not_let_the_next_job_replace_them(tmp_path):
    first = f"{epochs(8, 1, total='')}Test accuracy: 0.91\n$ python plot.py\n{CRASH}"
    runs = runs_of(tmp_path, f"{first}$ python train.py\n{epochs(4, 2, total='')}")
    assert [run.step for run in runs.values()] == [8, 4]


def test_a_training_after_a_summary_of_folds_is_not_named_after_one(tmp_path):
    folds = "".join(f"Fold {k}/2\n{epochs(6, k)}" for k in (1, 2))
    summary = "Fold 1: 91.5%\nFold 2: 90.5%\nBest fold: 1\nTraining on all data\n"
    assert list(runs_of(tmp_path, folds + summary + epochs(3, 5))) == ["fold=1", "fold=2", "run=3"]


def test_a_count_that_starts_again_under_another_tag_is_another_run(tmp_path):
    lines = (
        f"tied_seed{seed} step {n}/1000 loss {loss(n // 200, seed)}\n"
        for seed in range(3)
        for n in range(0, 1000, 200)
    )
    runs = runs_of(tmp_path, "".join(lines))
    assert {name: run.step for name, run in runs.items()} == {
        f"model=tied_seed{seed}": 800 for seed in range(3)
    }


@pytest.mark.parametrize("opening", ["", "Building the model for this trial\n"])
def test_trials_that_are_pruned_in_their_first_epoch_are_runs(tmp_path, opening):
    lengths = [5, 1, 1, 1, 4, 1, 2]
    text = "".join(f"{opening}Trial {n}\n{epochs(last, n, '')}" for n, last in enumerate(lengths))
    runs = runs_of(tmp_path, text)
    assert {name: run.step for name, run in runs.items()} == {
        f"trial={n}": last for n, last in enumerate(lengths)
    }


@pytest.mark.parametrize(("last", "status"), [(6, "finished"), (5, "stopped")])
def test_a_last_run_as_long_as_the_others_has_finished_once_it_is_quiet(tmp_path, last, status):
    runs = runs_of(tmp_path, epochs(6, 1, "") + epochs(6, 2, "") + epochs(last, 3, ""))
    assert runs["run=3"].status == "running"
    assert read(tmp_path, now=NOW + 48 * 3600).runs[-1].status == status


def test_more_runs_than_the_limit_are_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("trainwatch._formats.console.runs.splitter.MAX_RUNS", 2)
    runs = runs_of(tmp_path, "".join(f"Fold {n}\n{epochs(6, n)}" for n in range(1, 6)))
    causes = [problem.cause for run in runs.values() for problem in run.problems]
    assert len(runs) == 3
    assert sum("are not told apart" in cause for cause in causes) == 1


@pytest.mark.parametrize(
    ("ending", "is_doubted"),
    [
        (CRASH.partition("    f()")[0], True),
        (CRASH, False),
        ("Exception ignored in: <function f>\n" + CRASH.partition("    f()")[0], False),
    ],
)
def test_a_log_that_ends_within_a_traceback_is_doubted(tmp_path, ending, is_doubted):
    [run] = runs_of(tmp_path, epochs(6) + ending).values()
    assert any("ends in a traceback" in problem.cause for problem in run.problems) == is_doubted
