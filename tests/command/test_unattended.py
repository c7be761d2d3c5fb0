"""Verdicts and notifications outlive whatever happens to the command's own output."""

import json
import math
import os
import signal
import subprocess

import pytest

from support.runs import append, closing, command, history, jsonl, write, write_state
from support.terminal import TRAINWATCH

DIVERGED = [*history(50), {"step": 55, "loss": math.nan}, closing(55)]


@pytest.fixture(params=["a closed pipe", "/dev/full"])
def unwritable(request):
    if request.param == "a closed pipe":
        reading, descriptor = os.pipe()
        os.close(reading)
    elif os.path.exists(request.param):
        descriptor = os.open(request.param, os.O_WRONLY)
    else:
        pytest.skip("this system has no /dev/full")
    yield {"stdout": descriptor, "stderr": subprocess.PIPE, "capture_output": False}
    os.close(descriptor)


@pytest.mark.parametrize("words", [["--check"], ["--check", "--json"], ["--follow"]])
def test_the_verdict_stands_when_nothing_can_be_printed(tmp_path, unwritable, words):
    write_state(tmp_path, DIVERGED)
    done = command(tmp_path, *words, **unwritable)
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) <= 1


def test_notifications_go_out_when_nothing_can_be_printed(tmp_path, unwritable):
    run, sent = write_state(tmp_path / "run", DIVERGED), tmp_path / "sent"
    command(run, "--follow", "--on-alert", f"cat >> {sent}", **unwritable)
    assert json.loads(sent.read_text())["rule"] == "non_finite"


def test_check_works_with_its_output_closed(tmp_path):
    write_state(tmp_path, DIVERGED)
    done = command(tmp_path, "--check", preexec_fn=lambda: os.close(1))
    assert (done.returncode, done.stderr) == (1, "")


def test_follow_names_a_path_that_never_appeared(tmp_path):
    write_state(tmp_path, DIVERGED)
    assert "nowhere: does not exist" in command(tmp_path, "nowhere", "--follow").stderr


def test_a_terminated_follower_first_sends_what_it_has(tmp_path):
    log, gate = write(tmp_path / "run" / "log.jsonl", jsonl(history(50))), tmp_path / "gate"
    os.mkfifo(gate)
    hook = f"cat {gate}; cat >> {tmp_path}/sent"
    words = [TRAINWATCH, log, "--follow", "--poll", "0.05", "--on-alert", hook]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as follower:
        follower.stdout.readline()
        append(log, jsonl(DIVERGED[-2:]))
        assert any("finished" in line for line in follower.stdout)
        with gate.open("w"):  # the first delivery has begun, and is held here
            follower.terminate()
            gate.unlink()
    assert follower.returncode == -signal.SIGTERM
    sent = (tmp_path / "sent").read_text().splitlines()
    assert [json.loads(line)["event"] for line in sent] == ["alert", "end"]
