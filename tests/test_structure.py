"""What docs/architecture.md says of the code, where import-linter cannot see it."""

import ast
import re
from pathlib import Path

import pytest

from trainwatch._alerts.engine import RULE_NAMES
from trainwatch._formats import registry
from trainwatch._formats.io.reader import reader_called
from trainwatch._text.durations import parse_duration

SOURCE = Path(__file__).parents[1] / "src" / "trainwatch"


def nodes(path):
    return ast.walk(ast.parse(path.read_text()))


def strings(path):
    texts = (node.value for node in nodes(path) if isinstance(node, ast.Constant))
    return {text for text in texts if isinstance(text, str)}


def test_the_tracker_names_no_format():
    formats = {reader_called(name).format for name in registry.READERS}
    paths = [path for name in ("_runs", "_discovery") for path in (SOURCE / name).rglob("*.py")]
    named = {(path.name, text) for path in paths for text in strings(path) & formats}
    assert named == {("path_rules.py", "tensorboard")}  # as the name of a folder of logs


def test_trainers_files_and_settings_are_named_in_one_folder():
    names = re.compile(
        r"trainer_state\.json|training_args\.bin|log_history|save_total_limit|save_steps"
        r"|num_train_epochs|metric_for_best_model|train_runtime|--resume_from_checkpoint"
    )
    naming = {p.parent.name for p in SOURCE.rglob("*.py") if any(map(names.fullmatch, strings(p)))}
    assert naming == {"huggingface", "_demo"}  # The demo writes as Trainer does.


def test_each_rule_has_a_section_in_the_manual():
    page = (SOURCE.parents[1] / "docs" / "alerts.md").read_text()
    assert set(re.findall(r"### `(\w+)`\n", page)) == set(RULE_NAMES)


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "90": 90,
        "1.5h": 5400,
        "1m30": 90,
        "20 min": 1200,
        "1h 28m 33s": 5313,
        "01:17": 77,
        "1 day, 2:03:04": 93_784,
        "": None,
        "?": None,
        "5ms": None,
        "-1s": None,
    }.items(),
)
def test_one_parser_reads_typed_and_printed_durations(text, seconds):
    assert parse_duration(text) == seconds
