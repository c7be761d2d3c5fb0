"""`HOST:PATH`, against a real SSH server on loopback. Run by `make check-cluster`."""

import json
import math
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import psutil
import pytest
from PIL import Image

from trainwatch._cli.hosts import feeds_for
from trainwatch._monitor.options import Options
from trainwatch._monitor.pipeline import Pipeline
from trainwatch._remote import feed as feed_module
from trainwatch._remote.frames import VERSION

from support.checkpoints import write_log, write_saves
from support.panes import until
from support.runs import (
    append,
    closing,
    command,
    history,
    jsonl,
    points,
    read_one,
    save,
    write,
    write_state,
)
from support.slurm import free_port
from support.ssh import PASSPHRASE, sshd
from support.terminal import TRAINWATCH, Terminal, has_chart


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    with sshd(tmp_path_factory.mktemp("ssh")) as found:
        (found.home / ".local" / "bin" / "trainwatch").symlink_to(TRAINWATCH)
        monkeypatch.setenv("PATH", found.env["PATH"])
        yield found


def far_processes(server):
    below = psutil.Process(server.pid).children(recursive=True)
    return [process for process in below if "--stream" in words_of(process)]


def words_of(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def our_links(parent=None):
    return [child for child in psutil.Process(parent).children() if "-T" in words_of(child)]


@contextmanager
def linked(path):
    options = Options((), remote_paths=(("gpu1", str(path)),))
    [feed] = feeds_for(options, is_live=True)
    pipeline = Pipeline(options, live=True, feeds=[feed])
    try:
        yield lambda wanted: until(lambda: next(filter(wanted, pipeline.refresh().runs), None))
    finally:
        feed.stop()


def test_a_far_run_reports_as_it_does_there_whatever_its_path(server, tmp_path):
    folder = server.home / '-o it\'s "a"; touch ran $(touch ran)'
    for step in (50, 100):
        save(folder, history(step, evaluate_every=50))
    save(folder, [*history(100, evaluate_every=50), {"step": 105, "loss": math.nan}])
    write(folder / "args.json", '{"hub_token": "abc", "layers": [1, 2]}')
    write_state(tmp_path / "near", history(60, evaluate_every=20, seed=1))
    done = command(f"gpu1:{folder.name}", tmp_path / "near", "--json", "--check")
    near, far = json.loads(done.stdout)["runs"]
    [there] = json.loads(command(folder, "--json").stdout)["runs"]
    apart = dict.fromkeys(("name", "host", "data_age_seconds", "eta_seconds"))
    assert (done.returncode, far["host"], near["host"], far | apart) == (
        1,
        "gpu1",
        None,
        there | apart,
    )
    assert set(json.loads(done.stdout)["ranking"]["runs"]) == {f"gpu1:{folder.name}", "near"}
    assert (
        command(f"gpu1:~/{folder.name}", "--print", "spare").stdout
        == f"gpu1:{folder}/checkpoint-50\n"
    )
    assert not list(server.home.rglob("ran"))


def test_what_is_no_host_is_a_local_path(server, tmp_path):
    write_state(tmp_path / "gpu1:here", history(50))
    assert (
        json.loads(command("gpu1:here", "--json", cwd=tmp_path).stdout)["runs"][0]["host"] is None
    )
    for text in ("-oProxyCommand=touch ran:x", "a;touch ran:x", "`touch ran`:x"):
        done = command("--json", "--", text, cwd=tmp_path)
        assert (done.returncode, done.stderr) == (2, f"trainwatch: {text}: does not exist\n")


def test_a_dead_host_and_a_missing_path_are_named_and_the_rest_is_shown(server, tmp_path):
    write_state(tmp_path, history(50))
    done = command("dead:x", f"gpu1:{tmp_path}", "gpu2:nowhere", "--json")
    assert (done.returncode, [run["host"] for run in json.loads(done.stdout)["runs"]]) == (
        2,
        ["gpu1"],
    )
    assert (
        "dead: ssh: connect to host" in done.stderr
        and "gpu2:nowhere: does not exist" in done.stderr
    )
    write_state(tmp_path, [*history(50), closing(50)], max_steps=50)
    assert command("dead:x", f"gpu1:{tmp_path}", "--follow").returncode == 2


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (None, "is not found there; install it with `pip install"),
        (
            "echo 'error: unrecognized arguments: --stream' >&2; exit 2",
            "too old to stream; install",
        ),
        ("echo trainwatch-stream 99 1.0; cat", f"version 99, and this one {VERSION}; install"),
        (
            rf"echo trainwatch-stream {VERSION} 1.0; printf '\377\377\377\377aaaa'; cat",
            "past the limit",
        ),
    ],
)
def test_a_missing_or_other_trainwatch_is_named_with_the_way_to_mend_it(server, script, said):
    (far := server.home / ".local" / "bin" / "trainwatch").unlink()
    if script:
        write(far, f"#!/bin/sh\n{script}").chmod(0o755)
    done = command("gpu1:", *["--remote-command", "no-such-program"] * (not script))
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr


def test_banners_and_a_skewed_clock_do_no_harm(server, tmp_path):
    now = time.time()
    records = [r | {"max_steps": 99, "timestamp": now - 7200 + r["step"] - 50} for r in history(50)]
    write(tmp_path / "run" / "log.jsonl", jsonl(records), at=now - 7200)
    behind = "import time; real = time.time; time.time = lambda: real() - 7200\n"
    script = write(tmp_path / "behind.py", f"{behind}from trainwatch._cli import main; main()")
    start = f"printf 'Welcome!\\n\\377 no newline'; {sys.executable} {script}"
    [run] = json.loads(command(f"gpu1:{tmp_path}/run", "--json", "--remote-command", start).stdout)[
        "runs"
    ]
    assert run["status"] == "running" and run["data_age_seconds"] < 600


def test_a_link_that_is_killed_mid_stream_loses_and_doubles_nothing(server, tmp_path):
    records = history(60_000, every=1)
    log = write(tmp_path / "log.jsonl", jsonl(records[:100]))
    with linked(tmp_path) as seen:
        seen(lambda run: run.step == 100)
        [first] = far_processes(server)
        append(log, jsonl(records[100:50_000]))
        for link in our_links():
            link.kill()
        cut_off = seen(lambda run: run.is_cut_off)
        assert (cut_off.status, cut_off.alarming, cut_off.step >= 100) == ("running", False, True)
        append(log, jsonl([*records[50_000:], *history(59_000, seed=1, first=58_000)]))
        run = seen(lambda run: run.step == 59_000 and not run.is_cut_off)
        assert points(run) == points(read_one(tmp_path))
        until(lambda: not words_of(first))
    until(lambda: not far_processes(server))


def test_a_link_that_falls_silent_is_given_up_and_made_again(server, tmp_path, monkeypatch):
    write_state(tmp_path, history(50))
    with linked(tmp_path) as seen:
        seen(lambda run: run.step == 50)
        monkeypatch.setattr(feed_module, "_SILENT_SECONDS", 7.0)
        for link in our_links():
            link.suspend()
        assert seen(lambda run: run.is_cut_off).status == "running"
        monkeypatch.undo()
        monkeypatch.setenv("PATH", server.env["PATH"])
        write_state(tmp_path, history(60))
        seen(lambda run: run.step == 60 and not run.is_cut_off)


def test_follow_tells_each_thing_once_and_on_the_near_side(server, tmp_path):
    broken, sent = [*history(50), {"step": 55, "loss": math.nan}], tmp_path / "sent"
    write_state(tmp_path / "run", broken)
    words = [
        TRAINWATCH,
        f"gpu1:{tmp_path}/run",
        "dead:x",
        "--follow",
        "--on-alert",
        f"cat >> {sent}",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, **pipes) as process:
        assert "non_finite" in process.stdout.readline()
        for link in our_links(process.pid):
            link.kill()
        assert any("gpu1: the link dropped" in line for line in process.stderr)
        write_state(tmp_path / "run", [*broken, closing(55)])
        assert process.wait(60) == 1
    told = [(one["event"], one["host"]) for one in map(json.loads, sent.read_text().splitlines())]
    assert told == [("alert", "gpu1"), ("end", "gpu1")]


def test_every_view_works_after_a_passphrase_is_answered(server, tmp_path):
    save(tmp_path / "run", history(100, evaluate_every=50))
    write(picture := tmp_path / "run" / "samples" / "step_100.png", b"")
    Image.new("RGB", (9, 9), "red").save(picture)
    with Terminal(
        [TRAINWATCH, f"locked:{tmp_path}/run", f"gpu2:{tmp_path}/run"], (120, 36)
    ) as terminal:
        terminal.wait_for("Enter passphrase")
        terminal.type(f"{PASSPHRASE}\r")
        terminal.wait_for(
            lambda text: has_chart(text) and "locked:run" in text and "gpu2:run" in text
        )
        views = {
            "3": "20 steps",
            "4": "checkpoint-100",
            "D": "2 checkpoints take",
            "5": "No alerts",
        }
        for key, shown in (
            views | {"6": "2 runs · by eval_loss", "7": "Sources", "8": "▀▀▀"}
        ).items():
            terminal.type(key)
            terminal.wait_for(shown)
        terminal.type("q")
        assert terminal.wait_for_exit() == 0
    until(lambda: not far_processes(server))


def configure(server, *lines):
    """Adds to the user's SSH settings for every host."""
    append(server.folder / "client", "\n" + "\n".join((f"ControlPath {server.folder}/s", *lines)))


@contextmanager
def users_session():
    """Yields a function that has the session echo a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(["ssh", "gpu1", "cat"], **pipes) as process:

        def echo(line):
            process.stdin.write(f"{line}\n")
            return process.stdout.readline().strip()

        assert echo("there") == "there"
        yield echo


@pytest.mark.parametrize("persists", ["no", "60"])
def test_quitting_leaves_the_users_other_sessions_open(server, tmp_path, persists):
    configure(server, "ControlMaster auto", f"ControlPersist {persists}")
    write_state(tmp_path, history(50))
    with ExitStack() as session:
        session.callback(subprocess.run, ["ssh", "-O", "exit", "gpu1"], capture_output=True)
        with linked(tmp_path) as seen:
            seen(lambda run: run.step == 50)
            # With ControlPersist, the link has opened the connection that later logins share.
            assert (server.folder / "s").exists() == (persists != "no")
            echo = session.enter_context(users_session())
        until(lambda: not far_processes(server))
        assert echo("still there") == "still there"


def test_the_link_uses_a_connection_that_the_user_has_open(server, tmp_path):
    configure(server, "ControlMaster auto")
    write_state(tmp_path, history(50))
    with users_session() as echo:
        (server.folder / "user").unlink()
        assert command(f"gpu1:{tmp_path}", "--json").returncode == 0
        assert echo("still there") == "still there"


def test_the_link_opens_no_port_and_runs_no_local_command(server, tmp_path):
    forward = f"LocalForward 127.0.0.1:{free_port()} 127.0.0.1:{free_port()}"
    local = f"LocalCommand touch {tmp_path}/ran"
    configure(server, forward, "ExitOnForwardFailure yes", "PermitLocalCommand yes", local)
    write_state(tmp_path, history(50))
    with linked(tmp_path) as seen:
        seen(lambda run: run.step == 50)
        assert not (tmp_path / "ran").exists()
        with users_session():
            assert command(f"gpu1:{tmp_path}", "--json").returncode == 0


def test_what_is_spare_is_the_same_on_a_host_and_on_its_screen(server, tmp_path):
    write_log(tmp_path / "log.csv")
    write_saves(tmp_path, "encoder_epoch_{epoch}.pt", "decoder_epoch_{epoch}.pt")
    (tmp_path / "serving").symlink_to("decoder_epoch_2.pt")
    here, there = (command(path, "--print", "spare") for path in (tmp_path, f"gpu1:{tmp_path}"))
    assert there.stdout.splitlines() == [f"gpu1:{line}" for line in here.stdout.splitlines()]
    assert len(here.stdout.splitlines()) == 6 and "a link leads to it" in there.stderr
    with Terminal([TRAINWATCH, f"gpu1:{tmp_path}"], (120, 36)) as terminal:
        terminal.wait_for(has_chart)
        terminal.type("4D")
        terminal.wait_for(lambda text: "3 of them" in text and "a link leads to it" in text)


def test_corrections_and_explanations_reach_a_host(server, tmp_path, monkeypatch):
    lines = (f"#{step} >> {1 / step:.3f} {2 / step:.3f}\n" for step in range(1, 30))
    write(tmp_path / "run" / "train.log", "".join(lines))
    write(tmp_path / "run" / "plot.png", "")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    place = f"gpu1:{tmp_path}/run"
    assert "--pattern '" in command(place, "--json").stderr
    pattern = r"#(?P<step>\d+) >> (?P<a>\S+) (?P<b>\S+)"
    config = f"[[project]]\npath = 'gpu*:{tmp_path}'\npattern = '{pattern}'\nrole = 'loss=a'\n"
    write(tmp_path / "trainwatch" / "config.toml", config)
    [run] = json.loads(command(place, "--json", "--role", "eval_loss=b").stdout)["runs"]
    assert (run["step"], run["best"]["metric"], run["problems"]) == (29, "b", [])
    text = " ".join(command(place, "--explain").stdout.split())
    assert "plot.png has a name that" in text and "your pattern says so" in text
    assert command(tmp_path / "run", "--json").returncode == 2  # The project is the host's alone.
