import json
import resource

import pytest

from support.runs import command, history, jsonl, read_one, state_text, write, write_state

MIB = 1024 * 1024


def nested(depth):
    return '{"step": 2, "loss": 1, "a": ' + '{"a": ' * depth + "1" + "}" * (depth + 1) + "\n"


def endless(path, start, size):
    with write(path, start).open("r+b") as file:
        file.truncate(size)


def test_what_users_bring_is_within_the_limits(tmp_path):
    wide = {"step": 1, "loss": 1, **{f"layer/{index}": index for index in range(5000)}}
    long = {"step": 3, "loss": 1, "blob": "x" * 64_000_000}
    run = read_one(write(tmp_path / "a.jsonl", jsonl([wide]) + nested(100) + jsonl([long])))
    assert (len(run.series), run.step, run.problems) == (5002, 3, ())


FIRST = jsonl(history(10))
PAST_A_LIMIT = {
    "metrics": lambda at: write(
        at / "a.jsonl", FIRST + jsonl([{f"m{i}": 1 for i in range(20_000)}])
    ),
    "nesting": lambda at: write(at / "a.jsonl", FIRST + nested(100_000)),
    "nesting in a state": lambda at: write(
        at / "trainer_state.json", '{"log_history": [' + nested(500) + "]}"
    ),
    "line": lambda at: endless(at / "a.jsonl", FIRST + '{"a": "' + "x" * 70 * MIB, 3000 * MIB),
    "state": lambda at: endless(at / "trainer_state.json", state_text(history(10)), 5000 * MIB),
    "columns": lambda at: endless(at / "history.json", '{"loss": [1, 2', 3000 * MIB),
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_past_a_limit_a_file_is_refused_and_other_runs_carry_on(tmp_path, limit):
    PAST_A_LIMIT[limit](tmp_path / "bad")
    write_state(tmp_path / "good", history(10))
    done = command(
        tmp_path,
        "--json",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2000 * MIB,) * 2),
    )
    assert [run["name"] for run in json.loads(done.stdout)["runs"]] == ["good"]
    assert "the limit" in done.stderr
    assert str(tmp_path / "bad") in done.stderr
