"""Models that lie in a run's folder at no known step are named, and are never ranked or spare."""

import json

import pytest

from trainwatch._analysis import advisor

from support.checkpoints import Outcome, write_log, write_saves
from support.runs import NOW, command, history, jsonl, read, read_one, save, write

WEIGHTS = bytes(40_000)


def unplaced(run):
    return [model.path.rpartition("/")[2] for model in run.unplaced_models]


def advice(run):
    return advisor.in_words(run, run.best)[0]


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("model.safetensors", "model.safetensors"),
        ("final/adapter_model.safetensors", "final"),
        ("lora-weights/adapter_model.safetensors", "lora-weights"),
    ],
)
def test_what_trainer_saved_after_training_is_named(tmp_path, path, name):
    save(tmp_path, history(100))
    write(tmp_path / path, WEIGHTS)
    run = read_one(tmp_path)
    assert unplaced(run) == [name]
    assert [one.step for one in run.checkpoints] == [100]
    assert f"Saved at no known step: {name}." in advice(run)


def test_a_base_model_is_not_named(tmp_path):
    save(tmp_path, history(100))
    write(tmp_path / "base_model/model.safetensors", WEIGHTS)
    write(tmp_path / "pretrained.pt", WEIGHTS)
    assert unplaced(read_one(tmp_path)) == []


def test_a_plain_model_beside_a_series_changes_nothing_that_is_spare(tmp_path):
    write_log(tmp_path / "log.csv")
    write_saves(tmp_path, "epoch_{epoch}.pt")
    before = Outcome(tmp_path)
    write(tmp_path / "classifier.pt", WEIGHTS, NOW + 1)
    write(tmp_path / "normalizer.pt", bytes(1500), NOW + 1)
    after = Outcome(tmp_path)
    [run] = after.runs
    assert unplaced(run) == ["classifier.pt"]
    assert (after.spare, after.best) == (before.spare, ["epoch_3.pt"])
    assert advisor.may_be_newer(run, run.checkpoints[-1]) == list(run.unplaced_models)


def test_a_best_that_no_score_places_is_named(tmp_path):
    write(tmp_path / "log.jsonl", jsonl({"update": n, "vf_loss": 9 / n} for n in range(1, 22)))
    write(tmp_path / "best.pt", WEIGHTS)
    run = read_one(tmp_path)
    assert advisor.may_be_better(run) == list(run.unplaced_models)
    assert advice(run)[-2:] == [
        "No checkpoint has a known step.",
        "Saved at no known step: best.pt.",
    ]


def test_the_printed_paths_come_with_a_word_on_their_rivals(tmp_path):
    write_log(tmp_path / "log.csv")
    write_saves(tmp_path, "epoch_{epoch}.pt")
    write(tmp_path / "classifier.pt", WEIGHTS, NOW + 1)
    resume, best = (command(tmp_path, "--print", which) for which in ("resume", "best"))
    assert resume.stdout == f"{tmp_path}/epoch_6.pt\n"
    assert "saved later, but at no known step: classifier.pt" in resume.stderr
    assert (best.stdout, best.stderr) == (f"{tmp_path}/epoch_3.pt\n", "")
    [run] = json.loads(command(tmp_path, "--json").stdout)["runs"]
    assert run["unplaced_models"] == [f"{tmp_path}/classifier.pt"]


def test_another_runs_checkpoint_is_not_named(tmp_path):
    write_log(tmp_path / "a.csv", at=NOW - 50)
    rows = ({"update": n, "vf_loss": 9 / n} for n in range(1, 22))
    write(tmp_path / "b.jsonl", jsonl(rows), NOW - 50)
    write(tmp_path / "best.pt", WEIGHTS, NOW - 60)
    runs = read(tmp_path).runs
    assert sorted(len(run.checkpoints) for run in runs) == [0, 1]
    assert [unplaced(run) for run in runs] == [[], []]


@pytest.mark.parametrize(
    ("name", "content", "is_a_model"),
    [
        ("model.json", json.dumps({"learner": {"attributes": {}}}, separators=(",", ":")), True),
        ("model.json", json.dumps({"class_name": "Sequential"}), False),
        ("lgb_model.txt", "tree\nversion=v4\nnum_class=1\n", True),
        ("model.txt", "Net(\n  (conv): Conv2d(3, 8)\n)\n", False),
        ("lgbm_model.pkl", WEIGHTS, True),
        ("model.joblib", WEIGHTS, True),
        ("model.npz", WEIGHTS, True),
        ("class_weights.pkl", WEIGHTS, False),
        ("features.npz", WEIGHTS, False),
        ("scaler.pkl", WEIGHTS, False),
        ("ppo_lander.zip", WEIGHTS, True),
        ("a2c_cartpole_seed1.zip", WEIGHTS, True),
        ("support.zip", WEIGHTS, False),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value[-7:] else "",
)
def test_a_runs_only_model_is_its_checkpoint(tmp_path, name, content, is_a_model):
    write_log(tmp_path / "log.csv")
    write(tmp_path / name, content, NOW)
    outcome = Outcome(tmp_path)
    assert list(outcome.reasons) == [name] * is_a_model
    assert outcome.spare == []


@pytest.mark.parametrize(
    ("name", "content", "closing", "step"),
    [
        ("model.cbm", WEIGHTS, "", 2),
        ("model.txt", "tree\nversion=v4\n", "", 5),
        ("model.txt", "tree\nversion=v4\n", "Early stopping, best iteration is:\n{best}", 2),
        ("model.ubj", WEIGHTS, "Early stopping, best iteration is:\n{best}", 5),
    ],
    ids=["catboost", "lightgbm", "lightgbm stopped early", "xgboost"],
)
def test_a_booster_may_have_been_cut_back_to_its_best_round(tmp_path, name, content, closing, step):
    lines = [f"[{n}]\tvalid_0's l2: {0.4 + abs(n - 2) / 100:.3f}\n" for n in range(1, 6)]
    write(tmp_path / "train.log", "".join(lines) + closing.format(best=lines[1]), NOW)
    write(tmp_path / name, content, NOW + 1)
    assert [one.step for one in read_one(tmp_path).checkpoints] == [step]


def test_the_runs_of_one_table_have_the_files_with_their_names(tmp_path):
    names = ("mlp", "wide_mlp", "cnn")
    rows = (
        f"{name},{n},{1 / n + len(name)},{abs(n - 2) + 1}\n" for name in names for n in (1, 2, 3)
    )
    write(tmp_path / "history.csv", "model,epoch,loss,val_loss\n" + "".join(rows), NOW)
    for name in ("best_mlp.pth", "best_wide_mlp.pth", "ensemble_final.pth"):
        write(tmp_path / name, WEIGHTS, NOW - 1)
    outcome = Outcome(tmp_path)
    saved = {run.name.rpartition("=")[2]: run.checkpoints for run in outcome.runs}
    assert {name: [advisor.name_of(one) for one in own] for name, own in saved.items()} == {
        "mlp": ["best_mlp.pth"],
        "wide_mlp": ["best_wide_mlp.pth"],
        "cnn": [],
    }
    assert [unplaced(run) for run in outcome.runs] == [["ensemble_final.pth"]] * 3
    assert outcome.spare == []


def test_numbered_files_that_were_saved_at_once_are_not_one_checkpoint(tmp_path):
    write_log(tmp_path / "history.csv")
    for epoch in range(1, 7):
        write(tmp_path / f"resnet_{epoch}.pth", WEIGHTS, NOW - 1 + epoch / 10)
    outcome = Outcome(tmp_path)
    assert (outcome.best, outcome.spare) == (["resnet_3.pth"], [])


@pytest.mark.parametrize(
    ("metric", "names"), [("episode_reward", ["lander_20000.zip", "lander_10000.zip"]), ("acc", [])]
)
def test_archives_of_any_name_are_named_only_beside_an_agent(tmp_path, metric, names):
    rows = ({"step": 1000 * n, metric: n / 30} for n in range(1, 22))
    write(tmp_path / "log.jsonl", jsonl(rows), NOW)
    for at, name in enumerate(("lander_10000.zip", "lander_20000.zip", "ppo_videos_20000.zip")):
        write(tmp_path / name, WEIGHTS, NOW - 9 + at)
    run = read_one(tmp_path)
    assert (unplaced(run), run.checkpoints) == (names, ())


def test_a_model_with_a_runs_name_may_be_its_base(tmp_path):
    names = ("resnet", "vgg")
    rows = (f"{name},{n},{1 / n + len(name)}\n" for name in names for n in (1, 2, 3))
    write(tmp_path / "history.csv", "model,epoch,loss\n" + "".join(rows), NOW)
    write(tmp_path / "vgg_imagenet.pth", WEIGHTS, NOW - 9000)
    runs = read(tmp_path).runs
    assert [(unplaced(run), run.checkpoints) for run in runs] == [
        ([], ()),
        (["vgg_imagenet.pth"], ()),
    ]


def test_tensorflows_exported_model_is_named(tmp_path):
    write_log(tmp_path / "log.csv")
    model = write(tmp_path / "saved_model.pb", bytes(40_000), at=NOW)
    assert [one.path for one in read_one(tmp_path).unplaced_models] == [str(model)]


def test_the_weights_in_a_checkpoints_folder_are_not_named_again(tmp_path):
    write_log(tmp_path / "log.csv")
    write_saves(tmp_path, "checkpoints/epoch_{epoch}/weight.pt")
    run = read_one(tmp_path)
    assert (len(run.checkpoints), run.unplaced_models) == (6, ())
