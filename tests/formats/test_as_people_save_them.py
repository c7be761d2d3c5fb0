import json
import re

import pytest

from support.runs import console, history, jsonl, points, read_one, state_text, write

RECORDS = [{**record, "précision": 0.5} for record in history(40)]
NAMES = list(RECORDS[0])
CSV = "".join(",".join(map(str, row)) + "\n" for row in [NAMES, *(r.values() for r in RECORDS)])
FILES = {
    "trainer_state.json": state_text(RECORDS).replace("\\u00e9", "é"),
    "history.json": json.dumps(RECORDS, indent=1, ensure_ascii=False) + "\n",
    "log.jsonl": jsonl(RECORDS).replace("\\u00e9", "é"),
    "log.csv": CSV,
    "train.log": console(history(40), 100),
}
ANY_TEXT = {
    "utf-8 mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian, no mark": lambda text: text.encode("utf-16-be"),
    "latin-1": lambda text: text.encode("latin-1"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "no final newline": lambda text: text.rstrip("\n"),
    "empty lines": lambda text: "\n" + text.replace("\n", "\n\n"),
}
JSON = {
    "minified": lambda text: json.dumps(json.loads(text), separators=(",", ":")),
    "reordered": lambda text: json.dumps(
        json.loads(text, object_pairs_hook=lambda p: dict(p[::-1]))
    ),
    "numbers as strings": lambda text: json.dumps(json.loads(text, parse_int=str, parse_float=str)),
}
TABLES = {
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: re.sub(
        r"[^,\n]+", lambda m: f'"{m[0].replace(".", ",")}"', text
    ),
    "tabs": lambda text: text.replace(",", "\t"),
    "padded": lambda text: text.replace(",", " ,  "),
    "capitalised": lambda text: text.title(),
    "title": lambda text: "Training log, March\n\n" + text,
    "separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "empty rows": lambda text: text.replace("\n", "\n,,,,,\n"),
}
CASES = [
    pytest.param(name, change, id=f"{name}, {label}")
    for names, changes in ((FILES, ANY_TEXT), (list(FILES)[:2], JSON), (["log.csv"], TABLES))
    for name in names
    for label, change in changes.items()
]


@pytest.mark.parametrize(("name", "change"), CASES)
def test_it_reads_like_the_clean_file(tmp_path, name, change):
    clean = read_one(write(tmp_path / "clean" / name, FILES[name]).parent)
    saved = read_one(write(tmp_path / "saved" / name, change(FILES[name])).parent)
    assert len(clean.series["loss"]) == 8
    assert (points(saved), saved.max_steps, saved.problems) == (points(clean), clean.max_steps, ())


@pytest.mark.parametrize(
    "text",
    [
        "step;loss\n1.500;1.234,5\n",
        "step;loss\n1 500;1\u202f234,5\n",
        'step,loss\n"1,500","1,234.5"\n',
        "step,loss\n1500,１２３４．５\n",
    ],
)
def test_grouped_and_wide_digits(tmp_path, text):
    assert read_one(write(tmp_path / "a.csv", text)).series["loss"].last == (1500, 1234.5)


def test_a_loss_that_is_no_number_is_reported_and_a_missing_one_is_not(tmp_path):
    run = read_one(write(tmp_path / "a.csv", "step,loss\n1,2\n2,n/a\n3,#DIV/0!\n"))
    assert [p.message for p in run.problems] == [
        "line 4 has '#DIV/0!' for loss, not a number; skipped"
    ]
    run = read_one(write(tmp_path / "a.json", '{"loss": ["n/a", 2, 1]}'))
    assert run.series["loss"].steps.tolist() == [2, 3]


def test_unquoted_decimal_commas_are_named_as_the_cause(tmp_path):
    run = read_one(write(tmp_path / "a.csv", "step,loss\n1,2\n2,1,5\n"))
    assert run.series["loss"].last == (1, 2)
    assert "line 3" in run.problems[0].message
    assert "decimal comma" in run.problems[0].message
