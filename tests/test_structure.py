"""What docs/architecture.md says of the code, where import-linter cannot see it."""

import ast
import re
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import pytest

from trainwatch._alerts.engine import RULE_NAMES
from trainwatch._formats import registry
from trainwatch._formats.io.file_source import FileSource
from trainwatch._formats.io.reader import reader_called
from trainwatch._formats.source import SourceKind
from trainwatch._model.corrections import ROLE_NAMES
from trainwatch._text.durations import parse_duration

from support.runs import points, read_one, write

SOURCE = Path(__file__).parents[1] / "src" / "trainwatch"


def nodes(path):
    return ast.walk(ast.parse(path.read_text()))


def strings(path):
    texts = (node.value for node in nodes(path) if isinstance(node, ast.Constant))
    return {text for text in texts if isinstance(text, str)}


def test_runs_and_discovery_name_no_format():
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


def test_the_format_that_the_architecture_page_adds_is_read(tmp_path, monkeypatch):
    page = (SOURCE.parents[1] / "docs" / "architecture.md").read_text()
    module = ModuleType("trainwatch._formats.pairs")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    formats = registry._FILE_FORMATS._replace(readers=("pairs:PairReader", *registry.READERS))
    files = SourceKind(lambda path: path, partial(FileSource, formats))
    monkeypatch.setattr(registry, "SOURCE_KINDS", (files,))
    run = read_one(write(tmp_path / "a.dat", "PAIRS\n10 0.53\nbroken\n20 0.41\n").parent)
    assert points(run) == {"loss": ([10, 20], ["0.53", "0.41"])}
    causes = [problem.cause for problem in run.problems]
    assert causes == ["line 3 is not a step and a loss; skipped"]


def test_each_role_is_in_the_manual():
    page = (SOURCE.parents[1] / "docs" / "troubleshooting.md").read_text().partition("## Roles")[2]
    assert set(re.findall(r"[|,] `(\w+)`", page)) == set(ROLE_NAMES)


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
