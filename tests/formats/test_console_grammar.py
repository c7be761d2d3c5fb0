"""What hand-written loops print."""

import dataclasses
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainwatch._formats import registry
from trainwatch._formats.console.transcript import grammar_of

from support.runs import NOW, append, following, only, points, read, read_one, write


def run_of(folder, *lines):
    write(folder / "train.log", "".join(f"{line}\n" for line in lines), at=NOW)
    return read_one(folder)


def curves(run):
    return {
        name: dict(zip(series.steps.tolist(), series.values.tolist(), strict=True))
        for name, series in run.series.items()
        if name != "epoch"
    }


def drawing(label, done, total, postfix):
    return (
        f"\r{label}: {100 * done // total:3d}%|## | {done}/{total} [00:01<00:09, 9it/s, {postfix}]"
    )


@pytest.mark.parametrize(
    "form",
    [
        "Epoch: [{e}][{i}/100]\tloss {v}",
        "[{e}][{i}/100] loss: {v}",
        "Epoch[{e}] - Iter: [{i}/100] loss={v}",
        "[{e}, {i:5d}] loss: {v}",
        "epoch {e} | {i}/100 batches | loss {v}",
        "2026-03-01 10:00:00,123 - train.py[LINE:148] - INFO: epoch {e} batch {i}/100 loss {v}",
    ],
)
def test_a_count_that_starts_again_each_epoch_gives_a_global_step(tmp_path, form):
    places = [(1, 50, 0.9), (1, 100, 0.8), (2, 50, 0.7), (2, 100, 0.6), (3, 50, 0.5)]
    run = run_of(tmp_path, *(form.format(e=e, i=i, v=v) for e, i, v in places))
    assert curves(run) == {"loss": {50: 0.9, 100: 0.8, 150: 0.7, 200: 0.6, 250: 0.5}}


@pytest.mark.parametrize(
    "form",
    [
        "Episode {s}\tloss: {v}",
        "loss={v}, num_updates={s}",
        "steps: {s}, loss: {v}",
        "[{s}] loss {v}",
        "Epoch {s}/40\n----------\nloss: {v}",
        "(Worker pid=4321) step {s} loss {v}",
        'INFO:root:{{"step": {s}, "loss": {v}}}',
        "-----------\n| step | {s} |\n| loss | {v} |\n-----------",
    ],
)
def test_counters(tmp_path, form):
    run = run_of(tmp_path, *(form.format(s=s, v=v) for s, v in [(10, 0.9), (20, 0.8), (30, 0.7)]))
    assert curves(run) == {"loss": {10: 0.9, 20: 0.8, 30: 0.7}}


def test_a_time_called_step_is_no_step(tmp_path):
    run = run_of(tmp_path, *(f"Step: {44 - n}ms | Loss: 0.{9 - n}" for n in range(3)))
    assert curves(run)["Loss"] == {1: 0.9, 2: 0.8, 3: 0.7}


@pytest.mark.parametrize(
    ("form", "names"),
    [
        ("Epoch {e} loss 0.{a} acc 0.{b}\nTest: loss 0.{c} acc 0.{d}", "test_loss test_acc"),
        ("Epoch {e} loss 0.{a} acc 0.{b}\n[valid] loss 0.{c} acc 0.{d}", "val_loss val_acc"),
        ("Epoch {e} loss 0.{a} acc 0.{b}\nEpoch(val) {e} loss 0.{c} acc 0.{d}", "val_loss val_acc"),
        ("Epoch {e} loss: 0.{a} acc: 0.{b} Val Loss: 0.{c} Acc: 0.{d}", "Val_Loss Val_Acc"),
        ("Epoch {e} loss=0.{a} acc=0.{b} loss_val=0.{c} acc_val=0.{d}", "loss_val acc_val"),
    ],
)
def test_validation_has_curves_of_its_own(tmp_path, form, names):
    run = run_of(
        tmp_path, form.format(e=1, a=8, b=1, c=9, d=2), form.format(e=2, a=6, b=3, c=7, d=4)
    )
    loss, score = names.split()
    assert curves(run) == {
        "loss": {1: 0.8, 2: 0.6},
        "acc": {1: 0.1, 2: 0.3},
        loss: {1: 0.9, 2: 0.7},
        score: {1: 0.2, 2: 0.4},
    }
    assert run.roles.eval_loss == loss


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("grad norm:     1.5", "grad_norm", 1.5),
        ("acc 0.51 (0.62)", "acc", 0.51),
        ("tps: 1,006.28", "tps", 1006.28),
        ("memory: 49.7GiB", "memory", 49.7),
        ("tokens_per_gpu:1415.75", "tokens_per_gpu", 1415.75),
        ("rate per GPU (TFLOP/s/GPU): 140.2", "rate_per_GPU", 140.2),
        ("dt: 35ms", "dt", 35),
        ("psnr: 31.5dB", "psnr", 31.5),
        ("94.2% accuracy", "accuracy", 94.2),
        ("acc: tensor(0.25, device='cuda:0')", "acc", 0.25),
    ],
)
def test_values(tmp_path, text, name, value):
    run = run_of(tmp_path, f"step 1 | loss 0.9 | {text}", f"step 2 | loss 0.8 | {text}")
    assert curves(run) == {"loss": {1: 0.9, 2: 0.8}, name: {1: value, 2: value}}


def test_a_table_under_a_header(tmp_path):
    rows = [
        "Starting",
        "  step    loss   val_loss",
        "    10   0.900   0.950",
        "    20   0.800   0.850",
    ]
    assert curves(run_of(tmp_path, *rows)) == {
        "loss": {10: 0.9, 20: 0.8},
        "val_loss": {10: 0.95, 20: 0.85},
    }


@pytest.mark.parametrize("mark", ["★", "*", "<- best", "(saved)"])
def test_a_marked_row_is_a_row(tmp_path, mark):
    run = run_of(tmp_path, "Starting", "Ep  Loss", " 1  0.9", f" 2  0.8 {mark}", " 3  0.85")
    assert curves(run) == {"Loss": {1: 0.9, 2: 0.8, 3: 0.85}}


@pytest.mark.parametrize(
    ("counts", "steps"),
    [
        ("600 800 1K 1K 1K 2K", [600, 800, 1000, 1200, 1400, 1600]),
        ("5K 5K 6K", [5000, 5001, 6000]),
        ("10k 20k 30k", [10_000, 20_000, 30_000]),
    ],
)
def test_rounded_steps_lose_no_point(tmp_path, counts, steps):
    run = run_of(tmp_path, *(f"step:{c} loss:0.{9 - i}" for i, c in enumerate(counts.split())))
    assert run.series["loss"].steps.tolist() == steps


def test_an_epoch_that_is_named_after_its_results(tmp_path):
    run = run_of(tmp_path, *(f"loss: 0.{9 - e}\n[Epoch {e}] val_loss: 1.{e}" for e in range(3)))
    assert curves(run) == {"loss": {0: 0.9, 1: 0.8, 2: 0.7}, "val_loss": {0: 1, 1: 1.1, 2: 1.2}}


def test_a_batch_size_is_no_step(tmp_path):
    run = run_of(tmp_path, "[10/90] loss 0.9 | batch 16", "[20/90] loss 0.8 | batch 16")
    assert curves(run)["loss"] == {10: 0.9, 20: 0.8}


def test_an_epochs_average_and_a_final_test_replace_no_point(tmp_path):
    run = run_of(
        tmp_path,
        "Epoch 1 step 5/10 loss 0.9",
        "Epoch 1 step 10/10 loss 0.8",
        "Epoch 1 loss 0.85",
        "Test: acc 0.5",
        "Test: acc 0.7",
    )
    assert (curves(run)["loss"], curves(run)["test_acc"]) == ({5: 0.9, 10: 0.8}, {10: 0.5})
    assert run.summary["test_acc"] == 0.7


def test_a_ranks_placeholder_does_not_replace_the_loss(tmp_path):
    lines = (
        f"[rank{rank}]: step: {step} loss: {loss if rank == 1 else '-1.0000'} lr: 0.1"
        for step, loss in ((1, 0.9), (2, 0.8))
        for rank in range(3)
    )
    assert curves(run_of(tmp_path, *lines))["loss"] == {1: 0.9, 2: 0.8}


def test_a_second_launch_supersedes_the_first_from_its_own_start(tmp_path):
    first = ["Loading the data set", *(f"step {s} loss 0.{10 - s}" for s in range(1, 6))]
    run = run_of(tmp_path, *first, first[0], "step 3 loss 0.71", "step 4 loss 0.61")
    assert curves(run) == {"loss": {1: 0.9, 2: 0.8, 3: 0.71, 4: 0.61}}


def test_the_time_of_a_step_gives_the_eta_and_the_dense_loss_leads(tmp_path):
    steps = (f"iter {s}: loss 0.{90 - s}, time 500.00ms" for s in range(1, 21))
    run = run_of(tmp_path, "max_iters = 100", "step 0: train loss 1.0, val loss 1.1", *steps)
    assert (run.roles.loss, run.max_steps, run.eta(NOW)) == ("loss", 100, pytest.approx(40))


def test_a_step_time_too_small_to_be_real_gives_no_rate(tmp_path):
    run = run_of(tmp_path, *(f"step {s}/9 loss 0.{9 - s} step_time 5e-324" for s in (1, 2, 3)))
    assert run.eta(NOW) is None


def test_logs_of_successive_slurm_jobs_are_one_run(tmp_path):
    for job, steps in ((101, range(1, 31)), (102, range(21, 51))):
        text = "".join(f"step {s}/100 loss {1 + 9 / s:.4f}\n" for s in steps)
        write(tmp_path / f"slurm-{job}.out", text, at=NOW - 1000 + job)
    assert read_one(tmp_path).series["loss"].steps.tolist() == list(range(1, 51))


def test_a_console_joins_the_table_that_it_retells(tmp_path):
    losses = {epoch: 1 / (epoch + 0.37) for epoch in range(1, 7)}
    write(tmp_path / "a.csv", "epoch,loss\n" + "".join(f"{e},{v}\n" for e, v in losses.items()))
    run = run_of(tmp_path, *(f"Epoch {e}/9 loss: {v:.4f}" for e, v in losses.items()))
    assert (curves(run), run.max_steps) == ({"loss": losses}, 9)


def test_a_bar_that_shows_a_running_mean_gives_a_point_an_epoch(tmp_path):
    bars = (
        "".join(
            drawing(f"Epoch {e}/4", n, 40, f"loss={1 / e + (-1) ** n / n / 9:.5f}")
            for n in range(1, 41)
        )
        for e in range(1, 5)
    )
    run = run_of(tmp_path, *bars)
    assert curves(run) == {"loss": {40 * e: round(1 / e + 1 / 360, 5) for e in range(1, 5)}}
    assert run.max_steps == 160


def test_a_value_that_the_terminals_edge_has_cut_is_left_out(tmp_path):
    frames = (drawing("Epoch 1", n, 9, f"loss=0.{9 - n}, lr=1.25e-05")[:-5] for n in (1, 2))
    assert curves(run_of(tmp_path, *frames)) == {"loss": {1: 0.8, 2: 0.7}}


def test_text_glued_to_a_bar_is_read(tmp_path):
    lines = (f"\r {s}%|  | {s}/100 [00:01<00:09, 9it/s]step {s} loss 0.{s}" for s in (10, 20))
    assert curves(run_of(tmp_path, *lines)) == {"loss": {10: 0.1, 20: 0.2}}


@pytest.mark.parametrize(
    "form",
    [
        '10.0.0.{n} - - [01/Mar/2026:10:00:0{n} +0000] "GET /train HTTP/1.1" 200 51{n}',
        "Step {n}/9 : RUN pip install loss==0.{n}",
        "{n} packets transmitted, {n} received, 0% packet loss, time 900{n}ms",
        "Downloading train-test.whl\n   ━━━━━━━━━━ {n}.2/{n}.2 MB 3.3 MB/s eta 0:00:00",
        "Loading the training data\n {n}0%|##  | {n}.0M/10.0M [00:01<00:09, 9.1MB/s]",
        "Test: [{n}/50] loss 0.9{n} acc 0.5{n}",
        "{n}it [00:05, 9.3it/s]\nTest: [{n}/50] loss 0.9{n}",
    ],
)
def test_other_logs_are_refused(tmp_path, form):
    write(tmp_path / "a.log", "".join(f"{form.format(n=n)}\n" for n in range(1, 8)))
    assert read(tmp_path).runs == ()


@pytest.mark.parametrize(
    ("dialect", "sample"), [(d, s) for d in registry.DIALECTS.lines() for s in d.samples]
)
def test_each_dialect_reads_its_samples(dialect, sample):
    [(_, layout)] = grammar_of(registry.DIALECTS).lines(sample.encode())
    found = dialect.pattern.search(re.sub(r"\d", "0", sample))
    groups = {name for name, text in found.groupdict().items() if text}
    declared = {found.span(name) for name in groups - {"validation", "name", "last_epoch"}}
    assert "validation" not in groups or all(value.split.evaluates for value in layout.values)
    fields = (*layout.values, *filter(None, (layout.epoch, layout.step)))
    if found.lastgroup in ("finish", "early_stop"):
        assert layout.form.name.lower() == found.lastgroup
    elif declared:
        totals = (counter.total for counter in (layout.epoch, layout.step) if counter)
        places = (*(field.at for field in fields), *filter(None, totals))
        assert declared <= {(at.start, at.end) for at in places}
    else:
        # A setting that is silenced is still one of the run's settings.
        rest = dataclasses.replace(layout, listing=None)
        assert layout.values if "validation" in groups else rest.says_nothing


WORDS = st.sampled_from(
    [
        *("step #", "Epoch [#/#]", "loss #.#", "val", "top# #.#", "Acc@# #", "lr=#e-#", "#ms", "|"),
        *("#%|# | #/# [0#:0#<0#:0#, #it/s, loss=#.#]", "Test:", "[rank#]", "\n", "\n", "\r"),
    ]
)


@st.composite
def outputs(draw):
    text = " ".join(draw(st.lists(WORDS, max_size=40)))
    return re.sub("#", lambda _: str(draw(st.integers(0, 9))), text)


@given(outputs())
def test_a_remembered_shape_reads_as_a_fresh_one(text):
    grammar = grammar_of(registry.DIALECTS)
    for line in text.splitlines(keepends=True):
        _, layout = next(grammar.lines(line.encode()))
        assert layout == grammar.parse(line, re.sub(r"\d", "0", line))


@given(outputs(), st.lists(st.integers(1, 60), max_size=6))
def test_any_output_in_any_pieces_ends_like_one_read(tmp_path_factory, text, sizes):
    path = write(tmp_path_factory.mktemp("pieces") / "a.log", "step 1 loss 2.0\nstep 2 loss 1.0\n")
    pipeline = following(path)
    for size in [*sizes, len(text)]:
        append(path, text[:size])
        text, live = text[size:], only(pipeline.refresh())
    fresh = read_one(path)
    assert (points(live), live.step, live.max_steps) == (points(fresh), fresh.step, fresh.max_steps)
