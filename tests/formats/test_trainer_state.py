import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainwatch._formats.tables import record_list

from support.runs import (
    NOW,
    Clock,
    closing,
    following,
    history,
    only,
    points,
    read,
    read_one,
    state_text,
    write,
    write_state,
)


def test_every_number_becomes_a_series_and_nested_ones_are_flattened(tmp_path):
    record = {"step": 1, "loss": 2, "mine": "0.5", "a": {"b": {"c": 3}}, "note": "x", "flag": True}
    write_state(tmp_path, [record])
    values = {name: s.last.value for name, s in read_one(tmp_path).series.items()}
    assert values == {"loss": 2, "mine": 0.5, "a/b/c": 3}


def test_nan_and_infinity_stay_apart_from_missing_values(tmp_path):
    losses = [1.0, math.nan, None, math.inf, -math.inf]
    write_state(tmp_path, [{"step": i, "loss": x, "NaN": 1} for i, x in enumerate(losses)])
    found = points(read_one(tmp_path))
    assert found["loss"] == ([0, 1, 3, 4], ["1.0", "nan", "inf", "-inf"])
    assert len(found["NaN"][0]) == 5


def test_the_closing_record_and_what_follows_are_totals(tmp_path):
    write_state(
        tmp_path, [*history(100, evaluate_every=50), closing(100), {"eval_loss": 9, "step": 100}]
    )
    run = read_one(tmp_path)
    assert (run.status, run.summary["train_loss"], run.summary["eval_loss"]) == ("finished", 0.9, 9)
    assert "train_loss" not in run.series
    assert run.series["eval_loss"].last.value < 2


def test_train_runtime_on_ordinary_records_is_no_ending(tmp_path):
    write_state(tmp_path, [{**r, "train_runtime": r["step"]} for r in history(50)], at=NOW)
    run = read_one(tmp_path)
    assert (run.status, len(run.series["loss"])) == ("running", 10)


@pytest.mark.parametrize(
    ("records", "others", "status"),
    [
        (history(50, evaluate_every=25), {}, "finished"),
        (history(50), {"EarlyStoppingCallback": {}}, "finished"),
        (history(1000), {}, "finished"),
        (history(55, evaluate_every=25), {}, "stopped"),
        ([*history(55), closing(59)], {}, "stopped"),
    ],
)
def test_early_stopping_is_a_finish_and_a_save_on_a_signal_is_not(
    tmp_path, records, others, status
):
    control = {"TrainerControl": {"args": {"should_training_stop": True}}}
    write_state(tmp_path, records, stateful_callbacks=control | others)
    assert read_one(tmp_path).status == status


def test_an_empty_history_is_a_run(tmp_path):
    write_state(tmp_path, [])
    run = read_one(tmp_path)
    assert (run.step, run.max_steps, dict(run.series)) == (0, 1000, {})


def test_it_is_recognised_under_any_name(tmp_path):
    path = write(tmp_path / "saved.data", state_text(history(50)))
    assert read_one(path).sources[0].format == "trainer_state"


def test_a_pointer_is_refused_by_name(tmp_path):
    write(tmp_path / "trainer_state.json", "version https://git-lfs.github.com/spec/v1\nsize 4\n")
    snapshot = read(tmp_path)
    assert not snapshot.runs
    assert "Git LFS pointer" in snapshot.problems[0].message


@pytest.mark.parametrize("kept", [0, 10, 400, -30, -3])
def test_a_half_written_file_keeps_the_last_good_data_and_is_retried(tmp_path, kept):
    path, clock = write_state(tmp_path, history(50)), Clock()
    pipeline = following(tmp_path, clock=clock)
    before = points(only(pipeline.refresh()))
    write(path, state_text(history(100))[:kept])
    run = only(pipeline.refresh())
    assert (points(run), run.problems) == (before, ())
    clock.now += 10
    assert "cut short" in only(pipeline.refresh()).problems[0].message
    write_state(tmp_path, history(100))
    run = only(pipeline.refresh())
    assert (run.step, run.problems) == (100, ())


def test_only_the_new_records_are_parsed(tmp_path, monkeypatch):
    write_state(tmp_path / "checkpoint-500", history(500), at=NOW)
    pipeline = following(tmp_path)
    before = only(pipeline.refresh()).series["loss"]
    parsed, tabulate = [], record_list.tabulate
    monkeypatch.setattr(record_list, "tabulate", lambda rows: parsed.extend(rows) or tabulate(rows))
    write_state(tmp_path / "checkpoint-520", history(520), at=NOW + 1, best_metric=0.123456)
    after = only(pipeline.refresh()).series["loss"]
    assert [record["step"] for record in parsed] == [505, 510, 515, 520]
    assert (after.lineage, len(after), len(before)) == (before.lineage, 104, 100)


VALUES = st.one_of(
    st.floats(), st.none(), st.just('},{"]'), st.just({"in": [{"a": 1}, {"a": 2}], "x": 1})
)
FIELDS = st.dictionaries(st.sampled_from(["loss", "eval_loss", "é"]), VALUES)
LAYOUTS = (
    lambda text: text,
    lambda text: text.replace("\n", "\r\n"),
    lambda text: json.dumps(json.loads(text), separators=(",", ":")),
)
WRITES = st.tuples(
    st.integers(0, 4), st.lists(FIELDS, max_size=12), st.sampled_from(LAYOUTS), st.floats(0, 1)
)


@given(st.lists(WRITES, min_size=1, max_size=6))
def test_any_sequence_of_writes_ends_like_one_full_read(tmp_path_factory, small_pieces, writes):
    folder = tmp_path_factory.mktemp("run")
    pipeline, records = following(folder), []
    for dropped, added, layout, torn_at in writes:
        records = records[: len(records) - dropped // 3 * dropped]
        records += [{**fields, "step": len(records) + i} for i, fields in enumerate(added)]
        text = layout(state_text(records))
        for content in (text[: int(len(text) * torn_at)], text):
            write(folder / "trainer_state.json", content)
            snapshot = pipeline.refresh()
    found = points(only(snapshot))
    assert found == points(read_one(folder))
    numbers = [(r["step"], repr(r["loss"])) for r in records if isinstance(r.get("loss"), float)]
    assert list(zip(*found.get("loss", ()), strict=True)) == numbers
