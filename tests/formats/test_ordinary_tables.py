"""Tables as hand-written training loops leave them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.runs import (
    NOW,
    Clock,
    append,
    following,
    history,
    jsonl,
    points,
    read,
    read_one,
    write,
)
from support.tables import WRITERS, curve, each_writer, indented, saved

LOSSES = {1: 1.9, 2: 1.5, 3: 1.25}


def messages(run):
    return [problem.message for problem in run.problems]


@each_writer
@pytest.mark.parametrize("text", ["42", 'Say "a, b",\nthen\n\n1,2\n', "long " * 600])
def test_text_beside_a_loss_is_no_dataset(tmp_path, name, text):
    records = [
        {"step": s, "prompt": text, "loss": x, "completion": text} for s, x in LOSSES.items()
    ]
    run = read_one(saved(tmp_path, name, records))
    assert (curve(run), set(run.series)) == (LOSSES, {"loss"})


@each_writer
def test_scores_of_examples_are_a_run_only_when_named(tmp_path, name):
    saved(tmp_path, name, [{"step": 5, "prompt": "p", "loss": x} for x in LOSSES.values()])
    assert read(tmp_path)[:2] == ((), ())
    assert read_one(tmp_path / name).step == 5


def test_a_long_first_line_may_hold_a_list(tmp_path):
    records = [{"counts": [0] * 20_000, "step": s, "loss": x} for s, x in LOSSES.items()]
    assert curve(read_one(write(tmp_path / "a.txt", jsonl(records)).parent)) == LOSSES


@each_writer
@pytest.mark.parametrize(
    "form",
    [
        "{}%",
        "{} nats",
        "tensor({}, device='cuda:0')",
        "tensor([{}], device='cuda:0', grad_fn=<NllLossBackward0>)",
        "np.float64({})",
        "tf.Tensor({}, shape=(), dtype=float32)",
        "Array({}, dtype=float32)",
        "[{}]",
    ],
)
def test_numbers_with_units_and_in_wrappers(tmp_path, name, form):
    run = read_one(
        saved(tmp_path, name, [{"step": s, "loss": form.format(x)} for s, x in LOSSES.items()])
    )
    assert (curve(run), run.problems) == (LOSSES, ())


def test_a_tensor_that_was_printed_into_a_row_without_quotes(tmp_path):
    rows = "".join(f"{s},tensor({x}, device='cuda:0'),{s}\n" for s, x in LOSSES.items())
    run = read_one(write(tmp_path / "a.csv", f"step,loss,acc\n{rows}"))
    assert (curve(run), curve(run, "acc"), run.problems) == (LOSSES, {1: 1, 2: 2, 3: 3}, ())


def test_a_column_keeps_its_first_unit_and_names_what_does_not_convert(tmp_path):
    text = (
        "step;loss;took;memory;acc\n1;2;900ms;1.5GB;81,5 %\n2;1;1.5s;500MB;nan\n3;1;1m 2s;9%;90%\n"
    )
    run = read_one(write(tmp_path / "a.csv", text))
    assert (curve(run, "took"), curve(run, "memory")) == (
        {1: 900, 2: 1500, 3: 62_000},
        {1: 1.5, 2: 0.5},
    )
    assert points(run)["acc"][1] == ["81.5", "nan", "90.0"]
    assert messages(run) == ["memory has values in % after values in GB; skipped"]


@each_writer
def test_newest_first(tmp_path, name):
    records = [{"epoch": e, "step": s, "loss": 9 - e - s / 4} for e in (1, 2) for s in (1, 2)]
    run = read_one(saved(tmp_path, name, records[::-1]))
    assert (curve(run), run.resumes) == ({1: 7.75, 2: 7.5, 3: 6.75, 4: 6.5}, ())


@each_writer
@pytest.mark.parametrize("place", [0, 3])
def test_a_row_that_sums_up_is_named_and_overwrites_nothing(tmp_path, name, place):
    records = [{"epoch": s, "loss": x} for s, x in LOSSES.items()]
    records.insert(place, {"epoch": "Average", "loss": 1.55})
    run = read_one(saved(tmp_path, name, records))
    assert (curve(run), ["'Average'" in message for message in messages(run)]) == (LOSSES, [True])


@each_writer
@pytest.mark.parametrize("form", ["{}/100", "Epoch {}/100", "[{}/100]"])
def test_epochs_with_their_total(tmp_path, name, form):
    run = read_one(
        saved(tmp_path, name, [{"epoch": form.format(s), "loss": x} for s, x in LOSSES.items()])
    )
    assert (curve(run), run.max_steps, run.problems) == (LOSSES, 100, ())


@each_writer
def test_each_fold_is_a_run_and_those_that_are_done_never_stall(tmp_path, name):
    records = [{"fold": f, "epoch": s, "loss": x + f} for f in (0, 1) for s, x in LOSSES.items()]
    runs = read(saved(tmp_path, name, records), now=NOW + 60, stall_after=30).runs
    assert [(run.name, run.status, curve(run)[3], dict(run.config)) for run in runs] == [
        (f"{name}/fold=0", "finished", 1.25, {"fold": 0}),
        (f"{name}/fold=1", "stalled", 2.25, {"fold": 1}),
    ]


def test_another_label_splits_a_table_only_where_training_starts_afresh(tmp_path):
    side_by_side = [{"step": s, "model": m, "loss": x} for s, x in LOSSES.items() for m in "ab"]
    assert [run.name for run in read(saved(tmp_path, "a.csv", side_by_side) / "a.csv").runs] == [
        "model=a",
        "model=b",
    ]
    drawn_anew = [{"step": s, "seed": 7 * s, "loss": x} for s, x in LOSSES.items()]
    assert curve(read_one(saved(tmp_path, "a.csv", drawn_anew))) == LOSSES


@pytest.mark.parametrize(
    "document",
    [
        {str(s): {"loss": x} for s, x in LOSSES.items()},
        {"history": {f"epoch_{s}": {"loss": x} for s, x in reversed(LOSSES.items())}},
        {"name": "x", **{f"Step {s}": {"loss": x} for s, x in LOSSES.items()}},
        {"loss": {f"epoch_{s}": x for s, x in LOSSES.items()}},
    ],
)
def test_json_keyed_by_epoch(tmp_path, document):
    assert curve(read_one(write(tmp_path / "a.json", json.dumps(document)).parent)) == LOSSES


def test_scores_keyed_by_class_are_no_history(tmp_path):
    write(
        tmp_path / "a.json",
        json.dumps({str(n): {"precision": 0.5, "recall": 0.5} for n in range(3)}),
    )
    assert read(tmp_path)[:2] == ((), ())


def test_a_torn_indented_record_costs_no_other(tmp_path):
    first, second, third = ({"step": s, "loss": x} for s, x in LOSSES.items())
    text = indented([first, second]) + '{\n  "step": 9,\n' + indented([third])
    run = read_one(write(tmp_path / "a.json", text).parent)
    assert (curve(run), messages(run)) == (LOSSES, ["a record is not a JSON object; skipped"])


def test_whatever_a_csv_drops_is_named(tmp_path):
    text = 'step,loss,note,iou\n1,2,warm,"[1, 2]"\n2,1,"torn\n3,1,cold,\n4,1,hot,\n'
    run = read_one(write(tmp_path / "a.csv", text))
    assert list(curve(run)) == [1, 3, 4]
    assert messages(run) == [
        "line 3 opens a quote that is never closed; skipped",
        "line 2 has '[1, 2]' for iou, not a number; skipped",
        "line 2 has text for note, not a number; skipped, with 2 more",
    ]


def test_a_table_with_trainers_columns_is_not_trainers(tmp_path):
    write(tmp_path / "checkpoint-50" / "model.safetensors", bytes(9))
    run = read_one(saved(tmp_path, "a.csv", history(50)))
    assert ([c.complete for c in run.checkpoints], run.sources[0].traits.framework) == ([True], "")


@given(
    st.lists(st.integers(1, 300), max_size=12),
    st.sampled_from(["a.csv", "a.jsonl", "b.json"]),
    st.booleans(),
)
def test_labelled_rows_in_any_pieces_end_like_one_read(
    tmp_path_factory, small_pieces, sizes, name, turned
):
    records = [
        {"seed": seed, "step": step, "loss": f"{step + seed}%", "prompt": "a,\nb"}
        for seed in (1, 2)
        for step in range(1, 15)[:: -1 if turned else 1]
    ]
    text, path = WRITERS[name](records), write(tmp_path_factory.mktemp("run") / name, "")
    pipeline = following(path.parent, clock=Clock())
    for size in [*sizes, len(text)]:
        append(path, text[:size])
        text, snapshot = text[size:], pipeline.refresh()
    assert [curve(run) for run in snapshot.runs] == [
        {step: step + seed for step in range(1, 15)} for seed in (1, 2)
    ]


@each_writer
def test_a_step_may_have_many_completions(tmp_path, name):
    records = [
        {"step": s, "loss": x, "prompt": "p" * 99} for s, x in LOSSES.items() for _ in range(32)
    ]
    assert curve(read_one(saved(tmp_path, name, records))) == LOSSES


@pytest.mark.parametrize(
    "text",
    [
        "epoch,loss,lr\n1,1.9,1\n2,1.5,1\n3,1.25,1\n,1.55,1\n",
        ",epoch,loss\n0,1,1.9\n1,2,1.5\n2,3,1.25\nmean,2,1.55\n",
        "fold,epoch,loss\n0,1,1.9\n0,2,1.5\n0,3,1.25\nmean,3,1.55\n",
    ],
    ids=["no label", "the index of pandas", "as a fold"],
)
def test_other_rows_that_sum_up(tmp_path, text):
    run = read_one(write(tmp_path / "a.csv", text))
    assert (curve(run), len(run.problems)) == (LOSSES, 1)


def test_multiples_are_multiplied_out(tmp_path):
    run = read_one(
        write(tmp_path / "a.csv", "step,loss,memory,tokens\n1k,2,900M,500M\n2k,1,1.5G,2B\n")
    )
    assert (curve(run, "memory"), curve(run, "tokens")) == (
        {1000: 9e8, 2000: 1.5e9},
        {1000: 5e8, 2000: 2e9},
    )


def test_a_resumed_run_newest_first(tmp_path):
    run = read_one(
        saved(tmp_path, "a.csv", [{"step": s, "loss": s} for s in (7, 6, 5, 4, 5, 4, 3, 2, 1)])
    )
    assert (list(curve(run)), run.resumes) == ([1, 2, 3, 4, 5, 6, 7], (4,))


def test_seeds_and_folds_together_are_all_runs(tmp_path):
    records = [
        {"seed": seed, "fold": fold, "epoch": s, "loss": x}
        for seed in (1, 2)
        for fold in (0, 1)
        for s, x in LOSSES.items()
    ]
    runs = read(saved(tmp_path, "a.csv", records) / "a.csv").runs
    assert {run.name: curve(run) for run in runs} == {
        f"fold={fold},seed={seed}": LOSSES for fold in (0, 1) for seed in (1, 2)
    }


@pytest.mark.parametrize(
    "records",
    [
        [
            r
            for s, x in LOSSES.items()
            for r in (
                {"step": s, "name": "train", "loss": x},
                {"step": s, "name": "val", "val_loss": x},
            )
        ],
        [
            {"step": 0, "val_loss": 3},
            *({"step": s, "run": "x", "loss": x} for s, x in LOSSES.items()),
        ],
    ],
    ids=["phases", "a late label"],
)
def test_labels_that_tell_no_runs_apart(tmp_path, records):
    assert curve(read_one(saved(tmp_path, "a.jsonl", records))) == LOSSES


def test_curves_that_nothing_tells_apart_are_said_to_be_dropped(tmp_path):
    records = [{"epoch": s, "loss": x} for last in (2, 3) for s, x in LOSSES.items() if s <= last]
    [guess] = read_one(saved(tmp_path, "a.csv", records)).guesses
    assert "its steps start again" in guess.message and "`run` column" in guess.hint


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("scores.json", json.dumps({str(n): {"loss": n, "ppl": 2} for n in range(9)})),
        ("sizes.json", json.dumps({str(n): {"loss": 1} for n in (128, 256, 512)})),
        ("funnel.csv", "step,conversion\n1,90%\n2,40%\n"),
        ("recipe.csv", "step,time,what\nStep 1,1 min,stir\n"),
    ],
)
def test_look_alikes_are_no_runs(tmp_path, name, content):
    write(tmp_path / name, content)
    assert read(tmp_path)[:2] == ((), ())


def test_a_random_search_that_draws_some_settings_twice_is_no_curve(tmp_path):
    drawn = [(0.01, 64), (0.001, 128), (0.01, 32), (0.0001, 64), (0.01, 64), (0.001, 32)]
    rows = (f"{lr},{size},0.{50 + n},{7 * n % 11 + 5}\n" for n, (lr, size) in enumerate(drawn))
    write(tmp_path / "tuning.csv", "lr,batch_size,val_loss,epochs\n" + "".join(rows))
    assert not read(tmp_path).runs


def test_two_columns_of_one_name_are_both_kept(tmp_path):
    rows = "".join(f"{n},{2 / n},{3 / n}\n" for n in (1, 2, 4))
    run = read_one(write(tmp_path / "log.csv", f"epoch,loss,loss\n{rows}"))
    assert (run.get("loss").last.value, run.get("loss_2").last.value) == (0.5, 0.75)


def test_a_column_that_ends_early_stays_at_its_epochs(tmp_path):
    rows = "".join(f"{n},{2 / n},{0.5 if n < 5 else ''}\n" for n in range(1, 21))
    run = read_one(write(tmp_path / "log.csv", f"epoch,loss,accuracy\n{rows}"))
    assert run.get("accuracy").steps.tolist() == [1, 2, 3, 4]


def test_a_column_of_lists_is_reported_only_if_it_is_a_result(tmp_path):
    rows = "".join(f'{n},{2 / n},"[1, 2]"\n' for n in range(1, 5))
    assert not read_one(write(tmp_path / "a.csv", f"epoch,loss,sizes\n{rows}")).problems
    assert read_one(write(tmp_path / "b.csv", f"epoch,loss,val_acc\n{rows}")).problems
