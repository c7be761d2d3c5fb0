"""Histories in JSON documents of many shapes, and charts that were downloaded."""

import json

import pytest

from support.runs import NOW, read, read_one, write
from support.tables import curve

LOSSES = {10: 1.9, 20: 1.5, 30: 1.25}
STEPS, VALUES = list(LOSSES), list(LOSSES.values())
RECORDS = [{"step": step, "loss": loss} for step, loss in LOSSES.items()]


def runs_of(folder, document, name="a.json"):
    return read(write(folder / name, json.dumps(document, indent=1)).parent).runs


@pytest.mark.parametrize(
    "document",
    [
        {"loss": {"steps": STEPS, "timestamps": ["2024-01-01T00:00:00"] * 3, "values": VALUES}},
        {"loss": {"x": STEPS, "y": VALUES}},
        {"loss": VALUES, "loss_T": STEPS},
        {"loss": [[step, loss] for step, loss in LOSSES.items()]},
        {"loss": [{"step": step, "value": loss} for step, loss in LOSSES.items()]},
        {"raw": RECORDS, "series": {"loss": RECORDS}, "train_loss": RECORDS},
        {"columns": ["step", "loss"], "index": [0, 1, 2], "data": list(LOSSES.items())},
    ],
)
def test_one_metric_under_its_name(tmp_path, document):
    [run] = runs_of(tmp_path, document)
    assert (list(run.series), curve(run), run.problems) == (["loss"], LOSSES, ())


def test_long_lists_of_steps_and_values(tmp_path):
    steps = list(range(0, 5000, 5))
    [run] = runs_of(tmp_path, {"loss": {"steps": steps, "values": [s / 8 for s in steps]}})
    assert curve(run) == {step: step / 8 for step in steps}


def test_each_split_may_have_a_list_of_its_steps(tmp_path):
    document = {"train_loss": VALUES, "train_steps": STEPS}
    document |= {"val_loss": [2, 1], "val_acc": [0.5, 0.75], "val_steps": [10, 30]}
    [run] = runs_of(tmp_path, document)
    assert (curve(run, "train_loss"), curve(run, "val_acc")) == (LOSSES, {10: 0.5, 30: 0.75})
    assert (len(run.series), run.problems) == (3, ())


def test_steps_of_one_split_serve_all_lists_of_their_length(tmp_path):
    [run] = runs_of(tmp_path, {"train_loss": VALUES, "train_steps": STEPS, "val_loss": VALUES})
    assert curve(run, "val_loss") == LOSSES


def test_the_key_names_records_that_all_say_loss(tmp_path):
    held_out = [{**record, "loss": 2.0} for record in RECORDS]
    [run] = runs_of(tmp_path, {"train_loss": RECORDS, "val_loss": held_out})
    assert (curve(run, "train_loss"), curve(run, "val_loss")[30]) == (LOSSES, 2)


def test_rewards_by_episode(tmp_path):
    [run] = runs_of(tmp_path, {"episodes": STEPS, "mean_rewards": VALUES, "steps": [8, 8, 8]})
    assert curve(run, "mean_rewards") == LOSSES


def history(offset):
    return {"loss": [x + offset for x in VALUES], "val_loss": [x + offset + 1 for x in VALUES]}


@pytest.mark.parametrize(
    ("document", "names"),
    [
        ({"cnn": history(0), "mlp": history(1)}, ["cnn", "mlp"]),
        ({"folds": {str(n): {"history": history(n)} for n in (0, 1)}}, ["0", "1"]),
        ({"cnn": history(0), "mlp": history(1) | {"acc": VALUES}}, ["cnn", "mlp"]),
        ({f"m{n}": history(n) | {"more": {"acc": VALUES}} for n in (0, 1)}, ["m0", "m1"]),
        ([{"seed": n, **history(n)} for n in (0, 1)], ["seed=0", "seed=1"]),
        ([{"best_loss": 1, "history": history(n)} for n in (0, 1)], ["run=1", "run=2"]),
    ],
)
def test_histories_side_by_side_are_runs(tmp_path, document, names):
    runs = runs_of(tmp_path, document)
    assert [run.name for run in runs] == [f"a.json/{name}" for name in names]
    assert [curve(run, "val_loss")[3] for run in runs] == [2.25, 3.25]


def test_a_file_of_results_gives_its_history_and_its_settings(tmp_path):
    document = {
        "config": {"lr": 0.1, "hub_token": "hf_" + "a" * 34},
        "history": {"train_losses": VALUES, "val_accs": [0.5, 0.7, 0.6]},
        "per_class_accuracy": [0.9, 0.2],
        "predictions": [3, 1, 4, 1, 5],
    }
    [run] = runs_of(tmp_path, document, "training_results.json")
    assert list(run.series) == ["train_losses", "val_accs"]
    assert (run.best.metric, run.best.step, run.config["lr"]) == ("val_accs", 2, 0.1)
    assert "aaaa" not in run.config["hub_token"]


def test_each_run_of_a_document_has_its_own_settings(tmp_path):
    document = {f"m{n}": {"args": {"seed": n}, "history": history(n)} for n in (0, 1)}
    assert [run.config for run in runs_of(tmp_path, document)] == [{"seed": 0}, {"seed": 1}]
    [run] = runs_of(tmp_path, {"args": {"seed": 3}, "history": RECORDS})
    assert run.config == {"seed": 3}


def test_a_loss_is_found_beyond_a_long_list_of_something_else(tmp_path):
    counts = range(1, 4001)
    [run] = runs_of(tmp_path, {"epsilon": [1 / n for n in counts], "loss": [*counts]})
    assert len(run.series["loss"]) == 4000


def test_rewards_are_a_history_unless_they_are_of_a_trajectory_or_an_evaluation(tmp_path):
    rewards = [n / 4 for n in range(30)]
    [run] = runs_of(tmp_path, {"rewards": rewards, "evaluation": {"rewards": rewards[:10]}})
    assert list(run.series) == ["rewards"]
    assert not runs_of(tmp_path, {"rewards": rewards, "actions": [1] * 30})


def test_losses_beside_longer_lists_that_count_something_else_are_a_guess(tmp_path):
    document = {"rewards": [*range(30)], "metrics": {"update": [1, 2, 3], "value_loss": VALUES}}
    [run] = runs_of(tmp_path, document)
    assert [problem.kind.value for problem in run.problems] == ["guess"]


@pytest.mark.parametrize(
    "document",
    [
        {"accuracy": [0.8, 0.7, 0.9], "f1": [0.7, 0.6, 0.8]},
        {"train_loss": [0.8, 0.7, 0.9], "val_loss": [0.7, 0.6, 0.8]},
        [{"id": n, "label": 1, "loss": n / 7} for n in range(5)],
        {f"m{n}": {"final_train_loss": 1 / n, "final_val_loss": 2 / n} for n in (1, 2, 3, 4)},
    ],
)
def test_final_results_are_no_run(tmp_path, document):
    assert not runs_of(tmp_path, document, "cv_results.json")


def test_an_indented_document_is_not_read_as_printed_lines(tmp_path):
    document = {f"m{n}": {"train_loss": 1 / n, "val_loss": 2 / n} for n in (1, 2, 3, 4)}
    assert not read(write(tmp_path / "log.json", json.dumps(document, indent=1))).runs


def test_splits_side_by_side_are_one_run(tmp_path):
    [run] = runs_of(tmp_path, {"train": {"loss": VALUES}, "val": {"loss": [3, 2, 1]}})
    assert run.roles[:2] == ("loss", "val/loss")


@pytest.mark.parametrize("comment", ["// exported\n", "# a\n# b\n", "/* a\nb */\n"])
def test_a_document_beneath_a_comment(tmp_path, comment):
    text = comment + json.dumps({"history": RECORDS}, indent=1)
    run = read_one(write(tmp_path / "a.json", text).parent)
    assert (curve(run), run.sources[0].format) == (LOSSES, "json_history")


def test_catboost(tmp_path):
    metrics = [{"name": "Logloss"}, {"name": "AUC"}]
    meta = {"test_sets": ["test"], "learn_metrics": metrics[:1], "test_metrics": metrics}
    iterations = [
        {"learn": [x], "iteration": n, "passed_time": n, "test": [x + 1, 0.5]}
        for n, x in enumerate(VALUES)
    ]
    document = {"meta": {**meta, "iteration_count": 9}, "iterations": iterations}
    [run] = runs_of(tmp_path, document, "catboost_training.json")
    assert list(run.series) == ["train_Logloss", "val_Logloss", "val_AUC"]
    assert (curve(run, "val_Logloss")[2], run.max_steps) == (2.25, 9)


@pytest.mark.parametrize(("name", "better", "step"), [("Cox", "Min", 1), ("PFound", "Max", 2)])
def test_catboost_says_which_way_its_metric_is_better(tmp_path, name, better, step):
    metrics = [{"name": name, "best_value": better}]
    meta = {"test_sets": ["test"], "learn_metrics": metrics, "test_metrics": metrics}
    tested = enumerate([0.5, 0.3, 0.7, 0.4])
    iterations = [{"learn": [1 / (n + 1)], "iteration": n, "test": [x]} for n, x in tested]
    [run] = runs_of(tmp_path, {"meta": meta, "iterations": iterations}, "catboost_training.json")
    assert (run.best.metric, run.best.step, run.problems) == (f"val_{name}", step, ())


def test_catboost_may_have_stopped_early_by_its_loss_for_several_classes(tmp_path):
    metrics = [{"name": "MultiClass", "best_value": "Min"}]
    meta = {"test_sets": ["test"], "learn_metrics": metrics, "iteration_count": 200}
    iterations = [
        {"learn": [1 / (n + 1)], "iteration": n, "test": [0.5 + abs(n - 30) / 100]}
        for n in range(51)
    ]
    document = json.dumps({"meta": meta, "iterations": iterations})
    run = read_one(write(tmp_path / "catboost_training.json", document, at=NOW - 200_000))
    assert (run.best.step, run.status, run.died_short) == (30, "stopped", False)


def test_a_chart_from_wandb_has_a_run_for_each_line(tmp_path):
    names = [f'"{run} - loss{end}"' for run in ("Fox - 1", "owl") for end in ("", "__MIN", "__MAX")]
    rows = '"0","2","2","2","","",""\n"5","1","1","1","3","3","3"\n'
    runs = read(write(tmp_path / "a.csv", f'"Step",{",".join(names)}\n{rows}')).runs
    assert {run.name: (list(run.series), curve(run), run.problems) for run in runs} == {
        "Fox - 1": (["loss"], {0: 2, 5: 1}, ()),
        "owl": (["loss"], {5: 3}, ()),
    }


def test_a_chart_from_wandb_goes_by_its_own_axis(tmp_path):
    text = '"seen","fox - _step","fox - cost"\n"100","0","2"\n"200","2","1"\n'
    run = read_one(write(tmp_path / "a.csv", text))
    assert (run.name, list(run.series), curve(run, "cost")) == ("fox", ["cost"], {100: 2, 200: 1})


def download(folder, name):
    rows = [[1.7e9 + step, step, loss] for step, loss in LOSSES.items()]
    text = "Wall time,Step,Value\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    return write(folder / name, json.dumps(rows) if name.endswith(".json") else text)


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("run-a-1-tag-train_loss.csv", "train_loss"),
        ("run-a-tag-Loss_val (1).json", "Loss_val"),
        ("run_.,tag_loss.csv", "loss"),
        ("run-fit_validation-tag-epoch_loss.csv", "validation/epoch_loss"),
        ("val_accuracy.csv", "val_accuracy"),
        ("baseline.csv", "value"),
    ],
)
def test_a_chart_from_tensorboard_is_named_by_its_file(tmp_path, name, metric):
    run = read_one(download(tmp_path, name).parent)
    assert (list(run.series), curve(run, metric), run.problems) == ([metric], LOSSES, ())


def test_the_charts_of_one_run_are_joined(tmp_path):
    for name in ("a-tag-train_loss", "a-tag-val_loss", "b-tag-train_loss"):
        download(tmp_path, f"run-{name}.csv")
    assert sorted(len(run.series) for run in read(tmp_path).runs) == [1, 2]


@pytest.mark.parametrize(
    ("files", "runs"),
    [
        (["loss_G", "loss_D"], [{"loss_g", "loss_d"}]),
        (["kl_loss", "recon_loss"], [{"kl_loss", "recon_loss"}]),
        (["loss", "loss_reg"], [{"loss"}, {"loss"}]),
        (["c_loss", "d_loss", "g_loss"], [{"loss"}] * 3),
        (["cnn_loss", "vit_loss"], [{"loss"}, {"loss"}]),
    ],
)
def test_a_file_for_each_term_of_a_loss_is_one_run(tmp_path, files, runs):
    for offset, name in enumerate(files):
        write(tmp_path / f"{name}.txt", "".join(f"{offset + 1 / n}\n" for n in range(1, 30)), NOW)
    assert [set(run.series) for run in read(tmp_path).runs] == runs


def test_records_of_scores_beside_columns_are_kept(tmp_path):
    scores = [{"top1_acc": value} for value in (0.5, 0.75, 0.625)]
    [run] = runs_of(tmp_path, {"train_loss": VALUES, "val_metrics": scores})
    assert (run.best.metric, run.best.step) == ("val_metrics/top1_acc", 2)


def test_numbers_that_jsonpickle_has_wrapped(tmp_path):
    wrapped = [{"py/object": "numpy.float64", "value": value} for value in VALUES]
    [run] = runs_of(tmp_path, {"loss": VALUES, "return_mean": wrapped})
    assert list(curve(run, "return_mean").values()) == VALUES


def test_the_average_of_several_folds_is_no_run(tmp_path):
    document = {"fold_1": history(0), "fold_2": history(1), "average": history(0.5)}
    assert len(runs_of(tmp_path, document)) == 2


@pytest.mark.parametrize(("name", "guesses"), [("losses.json", 0), ("history.json", 1)])
def test_lists_that_name_only_their_split(tmp_path, name, guesses):
    [run] = runs_of(tmp_path, {"train": VALUES, "val": [2.5, 1.5, 1.75]}, name)
    assert (run.best.metric, run.best.step, len(run.guesses)) == ("val_loss", 2, guesses)


def test_the_indices_of_splits_are_no_history(tmp_path):
    assert not runs_of(tmp_path, {"train": [7, 3, 1], "val": [2, 5, 4]}, "split_log.json")


def test_a_history_of_unknown_metrics_is_read_by_its_steps(tmp_path):
    records = [{"step": 100 * n, "fg_ari": n / 8} for n in range(1, 4)]
    write(tmp_path / "metrics.json", json.dumps({"mode": "a", "history": records}, indent=2))
    assert read_one(tmp_path).get("fg_ari").steps.tolist() == [100, 200, 300]


def test_pymarls_file_is_read_though_its_results_come_late(tmp_path):
    steps = list(range(1000, 301_000, 1000))
    wrapped = [{"dtype": "float64", "py/object": "numpy.float64", "value": n / 7} for n in steps]
    document = {"ep_length_mean": [245.5] * 300, "ep_length_mean_T": steps}
    for name in ("grad_a", "grad_b", "grad_c", "test_return_mean"):
        document |= {name: wrapped, f"{name}_T": steps}
    document["grad_a"] = [{"py/reduce": []}] * 300
    write(tmp_path / "info.json", json.dumps(document, indent=2))
    run = read_one(tmp_path)
    assert (run.get("test_return_mean").steps.tolist(), run.problems) == (steps, ())


def test_steps_that_are_named_after_a_loss_are_those_of_its_plural(tmp_path):
    history = {
        "train_loss_steps": [0, 250, 500],
        "train_loss_tokens": [16, 4112, 8208],
        "train_losses": [11.2, 5.8, 5.3],
    }
    write(tmp_path / "metrics.json", json.dumps({"history": history}))
    run = read_one(tmp_path)
    assert (run.roles.loss, run.get("train_losses").steps.tolist()) == (
        "train_losses",
        [0, 250, 500],
    )


def test_two_splits_beside_their_epochs_are_a_history_whatever_the_file_is_called(tmp_path):
    lists = {"epoch": [1, 2, 3], "train": [0.9, 0.5, 0.4], "eval": [0.8, 0.6, 0.65]}
    write(tmp_path / "metrics.json", json.dumps(lists))
    assert read_one(tmp_path).best.step == 2
