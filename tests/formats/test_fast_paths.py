"""The fast ways through irregular logs, each against its plain twin."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainwatch._formats import registry
from trainwatch._formats.console.loop.counters import LoopHints
from trainwatch._formats.console.loop.recorder import Recorder
from trainwatch._formats.console.transcript import Transcript
from trainwatch._formats.fields import tabulate
from trainwatch._formats.rereading import read_until_settled
from trainwatch._formats.tables import json_history
from trainwatch._formats.tables.json_bulk import BETWEEN_ENTRIES, BETWEEN_LINES, uniform_table
from trainwatch._formats.tensorboard import wire
from trainwatch._formats.tensorboard.batch import Batch

from support.events import record
from support.runs import bar, history, jsonl, points, read, read_one, write

_ODD_RECORDS = (
    {"eval_loss": math.nan, "step": 1},
    {"step": 2, "e1": 3, "other": 4},
    {"step": 2, "e1": 3},
    {"step": 2, "e1": 3, "e2": 4, "top": 5},
)


def listed(table):
    return [(n, c.rows.tolist(), repr(c.values.tolist())) for n, c in table.columns.items()]


@given(
    st.lists(st.floats() | st.integers(), min_size=1),
    st.sets(st.integers(0, 59), max_size=8),
    st.sampled_from(_ODD_RECORDS),
    st.sampled_from(["lines", None, 2]),
    st.none() | st.tuples(st.integers(0, 6000), st.sampled_from('1e-N,:{}[]" x\n')),
)
@settings(max_examples=500)
def test_json_with_evaluations_and_nan_is_read_as_one_by_one(numbers, odd, other, form, typo):
    usual = ({"step": row, "e1": numbers[row % len(numbers)], "e2": 0.5} for row in range(60))
    records = [other if row in odd else one for row, one in enumerate(usual)]
    is_lines = form == "lines"
    text = (jsonl(records) if is_lines else json.dumps(records, indent=form)[1:-1]).strip()
    if typo:
        place = typo[0] % len(text)
        text = text[:place] + typo[1] + text[place + 1 :]
    between = BETWEEN_LINES if is_lines else BETWEEN_ENTRIES
    fast = uniform_table(text.encode(), between)
    assert fast or typo
    if fast:
        plain = json.loads("[" + (text.replace("}\n{", "},{") if is_lines else text) + "]")
        assert listed(fast) == listed(tabulate(plain))


@given(st.lists(st.none() | st.floats() | st.integers(-9, 9), min_size=1), st.booleans())
def test_long_columns_are_read_as_short_ones_are(tmp_path_factory, values, with_text):
    history = {"loss": [0.5, *values] * 200, "note": "a: [" + "1, " * 300 + "1]"}
    history["lr"] = ["0.1" if with_text else 0.1] * len(history["loss"])
    folder = write(tmp_path_factory.mktemp("run") / "history.json", json.dumps(history)).parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_history, "PIECE", 300)
        fast = points(read_one(folder))
        patch.setattr(json_history, "_long_list", lambda *given: None)
        assert fast == points(read_one(folder))


def test_too_many_columns_are_refused_by_name(tmp_path):
    history = {"loss": [1, 2], **{f"m{number}": [1, 2] for number in range(10_100)}}
    [problem] = read(write(tmp_path / "history.json", json.dumps(history))).problems
    assert "more than 10,000 metrics" in problem.cause


def test_long_yaml_is_read_as_far_as_the_limit(tmp_path):
    write(tmp_path / "log.jsonl", jsonl(history(20)))
    write(tmp_path / "hparams.yaml", "lr: 1e-3\nfiles:\n" + "- a\n" * 21_000 + "]]] no YAML")
    run = read_one(tmp_path)
    assert run.config == {"lr": 0.001}
    assert ["beyond its first 20,000 values" in p.cause for p in run.problems] == [True]


@given(st.randoms(use_true_random=True))
@settings(max_examples=8)
def test_hundreds_of_tags_are_read_as_one_by_one_and_damage_is_counted(random):
    records = [
        bytearray(record(step, tag=f"layers.{layer}.norm", simple_value=random.random()))
        for step in range(125, 130)
        for layer in range(400)
    ]
    for damaged in random.sample(records, 5):
        damaged[random.randrange(wire.HEADER, len(damaged))] ^= 1 << random.randrange(8)
    plain = {}
    for event in filter(None, (wire.parse_record(bytes(one)) for one in records)):
        plain.setdefault(event.scalars[0].tag, []).append((event.step, event.scalars[0].value))
    batch = Batch(b"".join(records))
    found = {t: list(zip(p.steps, p.values, strict=True)) for t, p in batch.points.items()}
    assert (found, batch.damaged) == (plain, 5)


def told(pieces, skims):
    hints = LoopHints()

    def read_all():
        transcript = Transcript(hints, registry.DIALECTS)
        transcript.skims = skims
        for piece in pieces:
            transcript.feed(piece.encode())
        return transcript.log(b"", hints)

    log = read_until_settled(read_all)
    clock = log.curves.clock and (log.curves.clock.steps.tolist(), log.curves.clock.values.tolist())
    rest = log.curves._replace(series={}, clock=None), log.problems, log.inferences, log.summary
    return points(log), clock, rest, log.progress, log.launch, log.ending, log.printout.tail


OPENING = "Loading the data set, shard 1\n"
ASIDES = (
    *["[rank0]: python3/x.py:12: UserWarning: this is no error\n  return f(x)\n"] * 4,
    *(OPENING, "Loading the data set, shard 2\n", "\n", "\r\n", "   ", "Early stopping\n"),
    *("Traceback (most recent call last):\n", "ValueError\n", "Training finished\n"),
    "***** Running training *****\n",
)
MOVES = st.lists(
    st.sampled_from([1] * 12 + [0, -3, "print", "print", "cut", "other", *ASIDES]),
    min_size=60,
    max_size=150,
)


def transcribed(moves, at_step, printed, other):
    pieces, step = [OPENING], 1
    for move in moves:
        if move == "cut":
            pieces.append("")
        elif isinstance(move, int):
            pieces[-1] += at_step(step := max(step + move, 0))
        else:
            pieces[-1] += {"print": printed(step), "other": other}.get(move, move)
    return pieces


@given(MOVES)
@settings(max_examples=200)
def test_skimming_a_bar_equals_reading_each_line(moves):
    def printed(step):
        return f"\r{' ' * 50}\r{ {'loss': 1 / (step + 1), 'epoch': step / 10} }\n{bar(step, 200)}"

    pieces = transcribed(["print", "cut", *moves], lambda s: bar(s, 200), printed, bar(2, 7))
    assert told(pieces, skims=True) == told(pieces, skims=False)


@given(MOVES, st.permutations([0, 1, 2]))
@settings(max_examples=100)
def test_skimming_other_ranks_equals_reading_each_line(moves, ranks):
    def lines(step):
        losses = {1: "nan" if step == 9 else -1.0 if step % 7 == 0 else 1.25}
        return "".join(
            f"[rank{rank}] 10:00:{step % 60:02} step: {step} loss: {losses.get(rank, 2.5 + rank)}\n"
            for rank in ranks[: 2 + step % 2]
        )

    pieces = transcribed(moves, lines, lambda step: "Validation\n", "top1 acc: 0.5\n")
    assert told(pieces, skims=True) == told(pieces, skims=False)


_STREAK_LINES = (
    "step {step} loss {loss:.4f} lr 1e-4\n",
    "epoch {epoch} [{inner}/40] loss: {loss} top1: 0.5\n",
    "Epoch {step}, Loss: {loss:.3f}\n",
    "2026-05-04 10:{minute:02}:{second:02} INFO iter {step:,}/9,000 loss={loss:.2f} eta: 0:10:00\n",
    "step {step} | loss {loss:.3f} | dt 12.5ms\r\n",
)
_BREAKS = (0, -5, -90, "nan", "-1", "validation loss 0.7\n", "step 7 val_loss 0.5\n", *ASIDES[3:])


@given(
    st.sampled_from(_STREAK_LINES),
    st.lists(st.tuples(st.integers(1, 70), st.sampled_from(_BREAKS), st.booleans()), max_size=6),
    st.sampled_from([1, 1, 5]),
)
@settings(max_examples=200)
def test_a_streak_read_in_bulk_equals_reading_each_line(line, stretches, stride):
    pieces, step = [OPENING], 0

    def printed(loss):
        minute, second = divmod(step % 3600, 60)
        counts = {"step": step, "epoch": step // 40, "inner": step % 40}
        return line.format(loss=loss, minute=minute, second=second, **counts)

    for length, event, is_cut in stretches:
        for _ in range(length):
            step += stride
            pieces[-1] += printed(3 / (1 + step / 7))
        if isinstance(event, int):
            step = max(step + event - stride, 0)
        elif event in ("nan", "-1"):
            step += stride
            pieces[-1] += printed(float(event))
        else:
            pieces[-1] += event
        pieces += [""] * is_cut
    assert told(pieces, skims=True) == told(pieces, skims=False)


@pytest.mark.parametrize("line", _STREAK_LINES)
def test_most_of_a_long_streak_is_read_in_bulk(line, monkeypatch):
    taken, take = [], Recorder.take
    monkeypatch.setattr(Recorder, "take", lambda *given: taken.append(take(*given)))
    counts = ({"step": s, "epoch": s // 40, "inner": s % 40} for s in range(1, 401))
    text = "".join(line.format(loss=0.5, minute=0, second=0, **count) for count in counts)
    [(steps, _)] = [
        found for name, found in told([text], True)[0].items() if name.lower() == "loss"
    ]
    assert len(steps) == 400 and len(taken) < 120
