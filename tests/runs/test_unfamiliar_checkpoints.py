"""Checkpoints that are folders, pickles, archives, or in the formats of other libraries."""

import pytest

from trainwatch._analysis import advisor, retention

from support.runs import NOW, history, jsonl, read, read_one, save, write

START = NOW - 100_000
WEIGHTS = bytes(4096)
EPOCHS = range(1, 7)


def trained(folder, *names, once=()):
    """Six epochs, of which the third is the best."""
    rows = [{"epoch": n, "loss": 2 / n, "val_loss": 1 + abs(n - 3) / 10} for n in EPOCHS]
    write(folder / "log.jsonl", jsonl(rows), START + 600)
    for epoch in EPOCHS:
        for name in names:
            write(folder / name.format(epoch), WEIGHTS, START + 100 * epoch)
    for name in once:
        write(folder / name, WEIGHTS, START + 601)


def spare_count(folder):
    decisions = retention.decide(read(folder, finds_needs=True))
    return sum(one.is_spare for one in decisions)


@pytest.mark.parametrize(
    "name",
    [
        "checkpoint-epoch-{}/model.safetensors",
        "checkpoints/epoch_{}/model.pt",
        "model_epoch_{}.pkl",
        "params_epoch_{}.npz",
        "checkpoint_epoch_{}.tar",
        "ckpt_epoch_{}",
    ],
)
def test_what_only_a_name_suggests_is_listed_and_never_spare(tmp_path, name):
    trained(tmp_path, name)
    assert [one.step for one in read_one(tmp_path).checkpoints] == list(EPOCHS)
    assert spare_count(tmp_path) == 0


@pytest.mark.parametrize("suffix", ["pt.tar", "th", "t7", "eqx", "chkpt"])
def test_other_suffixes_of_weights(tmp_path, suffix):
    trained(tmp_path, "model_epoch_{}." + suffix)
    assert spare_count(tmp_path) == 4


def test_the_files_of_a_tensorflow_checkpoint_go_together(tmp_path):
    trained(tmp_path, "cp-000{}.ckpt.index", "cp-000{}.ckpt.data-00000-of-00001")
    found = read_one(tmp_path).checkpoints
    assert [(one.step, len(one.paths)) for one in found] == [(n, 2) for n in EPOCHS]
    assert found[0].path.endswith(".data-00000-of-00001")


@pytest.mark.parametrize(
    "name", ["best_model/model.safetensors", "best/saved_model.pb", "best_model.joblib"]
)
def test_a_best_model_is_at_the_best_step(tmp_path, name):
    trained(tmp_path, once=[name])
    [best] = read_one(tmp_path).checkpoints
    assert (advisor.name_of(best), best.step) == (name.partition("/")[0], 3)


@pytest.mark.parametrize(
    "names",
    [
        ["best_params.pkl"],
        ["best_model_config.pkl"],
        ["history_epoch_3.pkl"],
        ["final/plot.png"],
        ["epoch_3/predictions.pt"],
        ["best_models/cnn.bin"],
        ["faiss_3.index"],
    ],
)
def test_other_things_with_such_names_are_no_checkpoints(tmp_path, names):
    trained(tmp_path, once=names)
    assert not read_one(tmp_path).checkpoints


def test_a_pickle_is_no_part_of_a_checkpoint_that_is_spare(tmp_path):
    trained(tmp_path, "model_epoch_{}.pt", "model_epoch_{}.pkl")
    paths = [path for one in read_one(tmp_path).checkpoints for path in one.paths]
    assert [path.rpartition(".")[2] for path in paths] == ["pt"] * 6


def test_a_model_that_was_saved_after_trainer_had_ended_is_left_alone(tmp_path):
    save(tmp_path, history(100, evaluate_every=50))
    write(tmp_path / "best_model/model.safetensors", WEIGHTS)
    assert list(map(advisor.name_of, read_one(tmp_path).checkpoints)) == ["checkpoint-100"]


def test_an_index_with_no_tensorflow_data_is_left_alone(tmp_path):
    trained(tmp_path, "epoch_{}.pt", "epoch_{}.index")
    assert [len(one.paths) for one in read_one(tmp_path).checkpoints] == [1] * 6


def test_tensorflow_counts_its_saves(tmp_path):
    trained(tmp_path)
    for count in (1, 2, 3):
        for suffix in ("index", "data-00000-of-00001"):
            write(tmp_path / f"ckpt-{count}.{suffix}", WEIGHTS, START + 200 * count)
    assert [one.step for one in read_one(tmp_path).checkpoints] == [2, 4, 6]


@pytest.mark.parametrize(("names", "count"), [((), 2), (("model_epoch_{}.pt",), 7)])
def test_a_best_folder_displaces_no_other_checkpoint(tmp_path, names, count):
    trained(tmp_path, *names, once=["model.pt", "best_model/model.safetensors"])
    assert len(read_one(tmp_path).checkpoints) == count
