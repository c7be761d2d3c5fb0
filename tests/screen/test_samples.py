"""Images, text and histograms: how they are found, and how they are shown."""

import asyncio
import base64
import fcntl
import io
import json
import re
import struct
import subprocess
import sys
import termios
from functools import partial

import numpy as np
import pytest
from arro3.core import Array, DataType, Table
from arro3.io import write_parquet
from PIL import Image
from tensorboardX import SummaryWriter
from tensorboardX.proto.tensor_pb2 import TensorProto

from trainwatch._model.samples import Histogram
from trainwatch._plotting import histograms
from trainwatch._text.spans import plain
from trainwatch._tui.sample_panes import PaneSize, pane_of

from support import trackers
from support.events import record
from support.runs import (
    NOW,
    append,
    command,
    following,
    history,
    jsonl,
    only,
    read_one,
    write,
    write_state,
)
from support.screen import opened
from support.terminal import TRAINWATCH, Terminal, has_chart

RED, BLUE = (255, 0, 0), (0, 0, 255)


def png(colour, size=(32, 32), mode="RGB"):
    file = io.BytesIO()
    Image.new(mode, size, colour).save(file, "PNG")
    return file.getvalue()


def listed(run):
    return {(track.name, track.kind): track.steps() for track in run.samples}


def colours(screen):
    spans = (span for line in screen.app.canvases["view"].lines for span in line)
    return {style.split()[0] for text, style in spans if "▀" in text}


async def until(screen, condition):
    """Samples are loaded by another thread."""
    for _ in range(3000):
        await screen.pilot.pause()
        if condition in screen.text if isinstance(condition, str) else condition():
            return screen.text
        await asyncio.sleep(0.01)
    pytest.fail(screen.text)


@pytest.fixture
def drawn(tmp_path):
    write_state(tmp_path, history(100), at=NOW)
    for step, colour in ((50, RED), (100, BLUE)):
        write(tmp_path / "samples" / f"step_{step}_cat.png", png(colour))
    return tmp_path


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("sample/my-lora_000050_00_20260101120000.png", {"sample": 50}),
        ("sample/my-lora_e000001_01_20260101120000_42.png", {"sample": 100}),
        ("samples/1700000000000__000000075_0.jpg", {"samples": 75}),
        ("validation_images/step_20_a_cat_512x512.png", {"validation_images": 20}),
        (
            "samples/0 - a cat/2026-01-01_10-00-00-training-sample-30-1-0.jpg",
            {"samples/0 - a cat": 30},
        ),
        ("images/train/inputs_gs-000040_e-000000_b-000040.png", {"inputs": 40}),
        ("samples/0009.png", {"samples": 9}),
        ("samples/step-60/3.png", {"samples": 60}),
        ("images/000123.jpg", {}),
        ("samples/notes_12.txt", {}),
    ],
)
def test_the_sample_files_of_diffusion_trainers(tmp_path, path, found):
    write_state(tmp_path, history(100))
    write(tmp_path / path, b"")
    assert {track.name: track.last_step for track in read_one(tmp_path).samples} == found


def test_what_an_earlier_job_left_is_not_the_newest_sample(drawn):
    write(drawn / "samples" / "step_900.png", b"", at=NOW - 9000)
    write(drawn / "samples" / "step_120.png", b"", at=NOW + 20)
    assert listed(read_one(drawn)) == {("samples", "image"): [50, 100, 120]}


def test_events_are_indexed_and_a_rewind_supersedes(tmp_path):
    with SummaryWriter(str(tmp_path)) as writer:
        for step in (1, 2, 3, 2):
            writer.add_scalar("loss", 1 / step, step)
            writer.add_image("grid", np.full((3, 4, 4), step, np.uint8), step)
            writer.add_text("story", f"step {step}, with hf_{'a' * 34}", step)
            writer.add_histogram("weights", np.arange(101.0), step)
        writer.add_text("args", "{}")
    [report] = json.loads(command(tmp_path, "--json").stdout)["runs"]
    kinds = {"grid": "image", "story": "text", "weights": "histogram"}
    assert report["samples"] == [
        {"name": n, "kind": k, "count": 2, "last_step": 2} for n, k in kinds.items()
    ]
    [[picture], [passage], [shape]] = (
        track.at(2)[0].load() for track in read_one(tmp_path).samples
    )
    assert Image.open(io.BytesIO(picture.read())).getpixel((0, 0)) == (2, 2, 2)
    assert passage.fields == (("", "step 2, with ********"),)
    assert histograms.percentiles(shape) == pytest.approx([100, 95, 50, 5, 0], abs=1.5)


def test_tensorflows_images_and_histograms_are_tensors(tmp_path):
    buckets = TensorProto(dtype=2, tensor_content=np.array([[0, 1, 3], [1, 2, 1]], float).tobytes())
    buckets.tensor_shape.dim.add(size=2), buckets.tensor_shape.dim.add(size=3)
    images = TensorProto(dtype=7, string_val=[b"32", b"32", png(RED), png(BLUE)])
    values = {"loss": {"simple_value": 1}, "h": {"tensor": buckets}, "i": {"tensor": images}}
    write(tmp_path / "tfevents", b"".join(record(1, tag=tag, **v) for tag, v in values.items()))
    pictures, [shape] = (track.at(1)[0].load() for track in read_one(tmp_path).samples)
    assert [picture.read() for picture in pictures] == [png(RED), png(BLUE)]
    assert (shape.edges.tolist(), shape.counts.tolist()) == ([0, 1, 2], [3, 1])


def test_text_in_json_lines_comes_with_its_prompt_and_reward(tmp_path, small_pieces):
    rows = [
        {"step": n, "loss": 1 / n, "elapsed_time": "1h 20m 33s ", "mode": "train"}
        for n in range(1, 30)
    ]
    rows[9] |= {"prompt": "2+2?", "completion": "token = 4", "reward": 1}
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "3+3?"}]
    rows[19] |= {"prompt": [chat, chat], "completion": ["6", "7"], "reward": [1.0, 0.0]}
    write(tmp_path / "log.jsonl", jsonl(rows).replace("\n", "\r\n").encode("utf-8-sig"))
    run = read_one(tmp_path)
    assert listed(run) == {("completion", "text"): [10, 20]}
    first, (_, last) = (run.samples[0].at(step)[0].load() for step in (10, 20))
    assert dict(first[0].fields) == {"prompt": "2+2?", "completion": "token = 4", "reward": "1"}
    asked = "system: Be brief.\nuser: 3+3?"
    assert dict(last.fields) == {"prompt": asked, "completion": "7", "reward": "0"}


def test_one_outlier_shows_in_a_histogram():
    shape = Histogram(np.array([0.0, 1, 99, 100]), np.array([1e9, 0, 1]))
    *_, [(lowest_row, _)], [(axis, _)] = histograms.shape(shape, 20, 5)
    assert (lowest_row, axis.split()) == ("█" + " " * 18 + "▁", ["0", "50", "100"])


async def test_steps_are_moved_through_and_the_newest_follows_live(drawn):
    async with opened(drawn) as screen:
        await screen.press("8")
        assert "step 100 " in await until(screen, lambda: colours(screen) == {"#0000ff"})
        write(drawn / "samples" / "step_105_cat.png", png((0, 255, 0)), at=NOW + 5)
        await screen.show()
        await until(screen, lambda: colours(screen) == {"#00ff00"})
        await screen.press("left left")
        await until(screen, lambda: colours(screen) == {"#ff0000"})
        await screen.press("enter")
        text = await until(screen, lambda: colours(screen) == {"#ff0000", "#00ff00"})
        assert re.search("step 50 .* step 105 ", text)
        await screen.press("escape : '101' enter")
        await until(screen, lambda: colours(screen) == {"#0000ff"})


async def test_an_image_that_is_still_being_written_shows_once_it_is_whole(drawn):
    path = write(drawn / "samples" / "step_100_cat.png", png(BLUE)[:50])
    async with opened(drawn) as screen:
        await screen.press("8")
        await until(screen, "samples/step_100_cat.png is not a whole PNG")
        append(path, png(BLUE)[50:])
        await until(screen, lambda: colours(screen) == {"#0000ff"})


async def test_what_is_too_large_or_leads_out_of_the_run_is_refused_by_name(tmp_path):
    secret = write(tmp_path / "private.png", png(RED))
    paths = ("../../../private.png", str(secret), "link.png", "huge.png")
    rows = [{"loss": 1, "shown": {"_type": "image-file", "path": path}} for path in paths]
    records = [trackers.wandb_start(), *map(trackers.wandb_row, range(4), rows)]
    files = trackers.write_wandb(tmp_path, records).with_name("files")
    (files / "link.png").symlink_to(secret)
    write(files / "huge.png", png(0, (5000, 5000), "1"))
    async with opened(tmp_path / "wandb", size=(250, 24)) as screen:
        await screen.press("8")
        await until(screen, "huge.png has over 16,777,216 pixels, the limit")
        for path in paths[-2::-1]:
            await screen.press("left")
            await until(screen, f"! {path} leads out of the run's folder")
        assert not colours(screen)


async def test_text_stays_text_and_histograms_have_their_percentiles(tmp_path):
    with SummaryWriter(str(tmp_path)) as writer:
        for step in range(1, 9):
            writer.add_scalar("loss", 1 / step, step)
            writer.add_histogram("weights", np.linspace(-step, step, 99), step, bins=20)
        writer.add_text("story", "[bold]a[/] \x1b[2J" + "\nmore" * 40 + "\nthe end", 8)
    async with opened(tmp_path) as screen:
        await screen.press("8")
        assert "the end" not in await until(screen, "[bold]a[/] \ufffd[2J")
        assert "the end" in await screen.press("pagedown pagedown pagedown")
        await screen.press("down")
        await until(screen, "min -8 ")
        assert has_chart(await until(screen, "max · 95% · median · 5% · min"))


def sixel_colours(sequence):
    """How many pixels each colour has."""
    palette = dict(re.findall(r"#(\d+);2;(\d+;\d+;\d+)", sequence))
    counts = {}
    for index, text in re.findall(r"#(\d+)([!?-~][!\d?-~]*)", sequence):
        text = re.sub(r"!(\d+)(.)", lambda run: run[2] * int(run[1]), text)
        dots = sum((ord(character) - 63).bit_count() for character in text)
        counts[palette[index]] = counts.get(palette[index], 0) + dots
    return counts


@pytest.mark.parametrize(
    "answer",
    ["\x1b_Gi=31;OK\x1b\\\x1b[?62c", "\x1b[?62;4;22c", "\x1b[?62;22c"],
    ids=["kitty", "sixel", "neither"],
)
def test_images_are_sharp_where_the_terminal_says_that_it_can(drawn, answer):
    with Terminal([TRAINWATCH, drawn]) as terminal:
        terminal.wait_for(has_chart)
        fcntl.ioctl(terminal._master, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 800, 480))
        assert b"\x1b[c" not in terminal.received
        terminal.type("8")
        terminal.wait_for(lambda _: b"\x1b[c" in terminal.received)
        terminal.type(answer)
        terminal.wait_for("▀▀▀")
        if "OK" in answer:
            terminal.wait_for(lambda _: re.search(rb"m=0;[^\x1b]*\x1b", terminal.received))
            chunks = re.findall(rb"m=[01];([^\x1b]*)", terminal.received)
            image = Image.open(io.BytesIO(base64.b64decode(b"".join(chunks))))
            assert (image.size, image.getpixel((9, 9))) == ((320, 320), BLUE)
        elif ";4;" in answer:
            whole = re.compile(rb"\x1bP0;1q([^\x1b]*)\x1b")
            terminal.wait_for(lambda _: whole.search(terminal.received))
            assert sixel_colours(whole.search(terminal.received)[1].decode()) == {
                "0;0;100": 320 * 320
            }
            terminal.wait_for(
                lambda _: "▀".encode() not in terminal.received.rpartition(b"\x1bP0")[2]
            )
        shown = len(terminal.received)
        terminal.type("1")
        terminal.wait_for(has_chart)
        terminal.wait_for(lambda _: (b"a=d" in terminal.received[shown:]) == ("OK" in answer))
        assert (b"a=T" in terminal.received, b"\x1bP0" in terminal.received) == (
            "OK" in answer,
            ";4;" in answer,
        )
        terminal.type("q")
        assert (terminal.wait_for_exit(), terminal.restored) == (0, True)


def test_a_start_imports_no_library_for_samples_or_trackers(drawn):
    script = (
        "import sys, trainwatch._tui.launch\n"
        "from trainwatch._monitor.pipeline import Options, read_once\n"
        "assert read_once(Options((sys.argv[1],))).runs\n"
        "print({name.partition('.')[0] for name in sys.modules} & {'PIL', 'arro3', 'apsw'} "
        "or 'google.protobuf' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, drawn], text=True) == "False\n"


def test_a_new_sample_folder_is_noticed(tmp_path):
    write_state(tmp_path, history(100), at=NOW)
    pipeline = following(tmp_path)
    assert only(pipeline.refresh()).samples == ()
    for step in (10, 20):
        write(tmp_path / "samples" / "cat" / f"{step}.png", b"")
        assert only(pipeline.refresh()).samples[0].last_step == step


def completions_pane(folder):
    write_state(folder, history(100), at=NOW)
    (folder / "completions").mkdir()
    table = Table.from_pydict({"completion": Array(["It is four."], DataType.string())})
    write_parquet(table, folder / "completions" / "completions_00010.parquet")
    [track] = read_one(folder).samples
    return partial(pane_of, track.name, track.at(10), PaneSize(200, 10))


def test_completions_are_read_from_parquet(tmp_path):
    assert completions_pane(tmp_path)().text == "It is four."


def test_without_arro3_a_parquet_sample_says_how_to_install_it(tmp_path, monkeypatch):
    draw = completions_pane(tmp_path)
    monkeypatch.setitem(sys.modules, "arro3.io", None)
    assert "pip install '.[parquet]'" in plain(draw().lines[0])
