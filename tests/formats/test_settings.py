import io
import json
import pickle
import zipfile
from argparse import Namespace
from pathlib import Path

import pytest

from support.runs import history, read_one, write, write_state


def zipped(payload):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("training_args/data.pkl", payload)
    return buffer.getvalue()


def run_with(folder, name, content):
    write_state(folder, history(10))
    write(folder / name, content)
    return read_one(folder)


def test_a_file_that_trainer_wrote(tmp_path):
    real = Path(__file__).parents[1] / "fixtures" / "training_args.bin"
    config = run_with(tmp_path, "training_args.bin", real.read_bytes()).config
    assert (config["learning_rate"], config["lr_scheduler_type"], config["bf16"]) == (
        3e-4,
        "cosine",
        False,
    )
    assert (config["hub_token"], "distributed_state" in config) == ("********", False)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_nothing_that_a_pickle_names_is_called(tmp_path, protocol):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    payload = pickle.dumps(
        Namespace(seed=42, trap=Trap(), layers=[1, 2], nested={"a": None}), protocol
    )
    config = run_with(tmp_path, "training_args.bin", zipped(payload)).config
    assert dict(config) == {"seed": 42, "layers": [1, 2], "nested.a": None}
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("training_args.bin", zipped(bytes(50_000_000)), "limit"),
        ("training_args.bin", b"garbage", "not a zipped pickle"),
        ("args.json", "{", "not a JSON object"),
        ("args.yaml", "a: [", "not valid YAML"),
    ],
    ids=["bomb", "garbage", "json", "yaml"],
)
def test_bad_settings_are_reported_and_the_run_carries_on(tmp_path, name, content, cause):
    run = run_with(tmp_path, name, content)
    assert (run.step, run.problems[0].path) == (10, str(tmp_path / name))
    assert cause in run.problems[0].message


def test_yaml_objects_are_skipped_and_references_cannot_explode(tmp_path):
    laughs = "".join(f"l{i + 1}: &l{i + 1} [{f'*l{i},' * 9}]\n" for i in range(30))
    text = f"lr: 1e-3\nbad: !!python/object/apply:os.mkdir [{tmp_path}/made]\nl0: &l0 [1]\n{laughs}"
    config = run_with(tmp_path, "hparams.yaml", text).config
    assert (config["lr"], "bad" in config, (tmp_path / "made").exists()) == (0.001, False, False)


@pytest.mark.parametrize("count", [20_000, 30_000])
def test_settings_are_whole_up_to_the_limit_and_a_cut_is_told(tmp_path, count):
    run = run_with(tmp_path, "args.json", json.dumps({f"s{i}": i for i in range(count)}))
    assert len(run.config) == 20_000
    assert ["20,000 values" in problem.message for problem in run.problems] == [True] * (
        count > 20_000
    )


def test_settings_that_are_nested_too_deep_are_told_of(tmp_path):
    run = run_with(tmp_path, "args.json", '{"lr": 1, "a": ' + '{"a": ' * 12 + "1" + "}" * 13)
    assert (dict(run.config), "8 levels" in run.problems[0].message) == ({"lr": 1}, True)
