"""Jobs in a real tmux, each started before the monitor."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import watchfiles
from hypothesis import given
from hypothesis import strategies as st

from trainwatch._formats import registry
from trainwatch._formats.pane.stitching import Stitcher
from trainwatch._monitor.live import Monitor
from trainwatch._monitor.options import Options
from trainwatch._system.tmux import PaneGoneError, idle_panes, shell_lines

from support.panes import own_tmux, until
from support.runs import bar, command, following, history, jsonl, only, read_one, save, write
from support.terminal import TRAINWATCH, Terminal, has_chart

LOOP = Path(__file__).parents[1] / "support" / "loop.py"


@pytest.fixture
def tmux(tmp_path):
    with own_tmux(tmp_path) as server:
        yield server


def launch(tmux, folder, style, step, *flags, name="train.py"):
    shutil.copy(LOOP, folder / name)
    readies = tmux.text.count("ready")
    tmux.start(sys.executable, name, style, *flags)
    until(lambda: tmux.text.count("ready") > readies or " 0/1000" in tmux.text)
    reach(tmux, step)


def reach(tmux, step):
    tmux.enter(str(step))
    until(lambda: f" {step}/1000" in "".join(tmux.text.strip().splitlines()[-2:]))


def watching(*paths, **options):
    return following(*paths, clock=time.time, **options)


def losses(pipeline):
    loss = only(pipeline.refresh()).series["loss"]
    assert loss.values.tolist() == [round(1 + 100 / (s + 50), 5) for s in loss.steps.tolist()]
    return loss.steps.tolist()


def test_a_loop_is_read_from_its_first_step_and_followed(tmp_path, tmux):
    launch(tmux, tmp_path, "lines", 60)
    pipeline = watching(tmp_path)
    run = only(pipeline.refresh())
    assert (run.name, run.path, run.status, run.max_steps) == (
        "train.py",
        tmp_path,
        "running",
        1000,
    )
    assert (losses(pipeline), run.problems) == (list(range(1, 61)), ())
    reach(tmux, 400)
    assert losses(pipeline) == list(range(1, 401))


def test_file_events_are_unhurried_only_while_nothing_but_a_pane_is_live(
    tmp_path, tmux, monkeypatch
):
    steps, watch = [], watchfiles.watch

    def noting(*folders, **options):
        steps.append(options["step"])
        return watch(*folders, **options)

    monkeypatch.setattr(watchfiles, "watch", noting)
    launch(tmux, tmp_path, "lines", 60)
    monitor = Monitor(Options((str(tmp_path),)))
    monitor.start()
    try:
        until(lambda: steps[-1:] == [400])
        write(tmp_path / "other" / "log.jsonl", jsonl(history(5)))
        until(lambda: steps[-1] == 40)
        assert sorted(run.step for run in monitor.snapshot.runs) == [5, 60]
    finally:
        monitor.stop()


@pytest.mark.parametrize(
    "upset",
    [
        lambda tmux: tmux("resize-window", "-x", 37, "-y", 9),
        lambda tmux: tmux("resize-window", "-x", 220, "-y", 70),
        lambda tmux: tmux("clear-history"),
        lambda tmux: tmux("copy-mode", ";", "send-keys", "-X", "cancel"),
        lambda tmux: tmux.enter("clear"),
    ],
    ids=["narrower", "wider", "history cleared", "copy mode", "screen cleared"],
)
def test_nothing_is_lost_or_doubled(tmp_path, tmux, upset):
    launch(tmux, tmp_path, "lines", 90)
    pipeline = watching(tmp_path)
    for step in (95, 180, 181):
        pipeline.refresh()
        upset(tmux)
        reach(tmux, step)
    run = only(pipeline.refresh())
    assert (losses(pipeline), run.resumes, run.problems) == (list(range(1, 182)), (), ())


def test_overflowed_scrollback_is_told_of_and_then_outlived(tmp_path):
    with own_tmux(tmp_path, history=200) as tmux:
        launch(tmux, tmp_path, "lines", 300)
        pipeline = watching(tmp_path)
        first = losses(pipeline)[0]
        for step in range(340, 700, 40):
            reach(tmux, step)
            pipeline.refresh()
        [problem] = only(pipeline.refresh()).problems
        assert first > 100
        assert losses(pipeline) == list(range(first, 661))
        assert "start of the job's output has scrolled" in problem.message
        reach(tmux, 990)
        assert "between two looks" in only(pipeline.refresh()).problems[-1].message


def test_an_earlier_job_in_the_pane_is_left_out(tmp_path, tmux):
    launch(tmux, tmp_path, "lines", 50)
    tmux.enter("crash")
    until(lambda: tmux.text.rstrip().endswith("$"))
    launch(tmux, tmp_path, "lines", 5)
    run = only(watching(tmp_path).refresh())
    assert (run.status, run.step, run.alerts) == ("running", 5, ())
    assert not any("IndexError" in line for line in run.tail)


def test_a_crash_is_told_and_stays_when_the_pane_closes(tmp_path, tmux):
    launch(tmux, tmp_path, "lines", 30)
    pipeline = watching(tmp_path)
    pipeline.refresh()
    tmux.enter("crash")
    until(lambda: tmux.text.rstrip().endswith("$"))
    pipeline.refresh()
    tmux("kill-server")
    run = only(pipeline.refresh())
    assert (run.status, run.crash.message) == ("failed", "IndexError: a bad batch")
    assert losses(pipeline) == list(range(1, 31))


def saved(folder, last):
    loss = [{"step": s, "loss": round(1 + 100 / (s + 50), 5)} for s in range(10, last + 1, 10)]
    return save(folder, [{**record, "epoch": record["step"] / 350} for record in loss])


def ended(tmux, monkeypatch, *keys):
    """Ends the pane's job, and lets this process find the server as its user would."""
    tmux("send-keys", *keys)
    until(lambda: tmux.text.rstrip().endswith("$"))
    monkeypatch.setenv("TMUX_TMPDIR", tmux.env["TMUX_TMPDIR"])


@pytest.mark.parametrize(
    ("flags", "lines_kept"),
    [(("--output_dir", "out"), 2000), ((), 2000), (("--output_dir", "out"), 12)],
    ids=["by its command", "by its values", "its command has scrolled away"],
)
def test_a_crash_is_found_in_the_pane_afterwards(tmp_path, monkeypatch, flags, lines_kept):
    with own_tmux(tmp_path, history=lines_kept) as tmux:
        saved(tmp_path / "out", 400)
        save(tmp_path / "other", history(50))
        launch(tmux, tmp_path, "dicts", 455, *flags)
        ended(tmux, monkeypatch, "crash", "Enter")
        tmux.enter("echo step 999 loss 0.1")
        until(lambda: tmux.text.count("step 999") == 2)
        run = only(watching(tmp_path / "out").refresh())
        assert (run.status, run.step, run.crash.message) == (
            "failed",
            455,
            "IndexError: a bad batch",
        )
        assert only(watching(tmp_path / "other").refresh()).status == "running"


def test_a_pane_does_not_fail_a_run_that_went_on_elsewhere(tmp_path, tmux, monkeypatch):
    launch(tmux, tmp_path, "dicts", 255, "--output_dir", "out")
    saved(tmp_path / "out", 400)
    ended(tmux, monkeypatch, "crash", "Enter")
    run = only(watching(tmp_path / "out").refresh())
    assert (run.status, run.step, run.series["loss"].last.step) == ("running", 400, 400)


def test_a_log_that_was_only_tailed_in_a_pane_ends_nothing(tmp_path, monkeypatch):
    text = "".join(f"step {s}/900 loss {9 / s:.4f}\n" for s in range(1, 90))
    write(tmp_path / "out" / "train.log", text)
    with own_tmux(tmp_path, history=20) as tmux:
        tmux.enter("tail -n 99 -f out/train.log")
        tmux.wait_for("step 89/900")
        ended(tmux, monkeypatch, "C-c")
        assert only(watching(tmp_path).refresh()).status == "running"


def test_a_past_pane_gives_way_to_a_new_launch(tmp_path, tmux, monkeypatch):
    saved(tmp_path / "out", 200)
    launch(tmux, tmp_path, "dicts", 255, "--output_dir", "out")
    ended(tmux, monkeypatch, "crash", "Enter")
    pipeline = watching(tmp_path / "out")
    assert only(pipeline.refresh()).status == "failed"
    launch(tmux, tmp_path, "dicts", 300, "--output_dir", "out")
    until(lambda: [(r.status, r.step) for r in pipeline.refresh().runs] == [("running", 300)], 20)


def test_ctrl_c_is_a_stop_watched_or_not(tmp_path, tmux, monkeypatch):
    launch(tmux, tmp_path, "lines", 30)
    pipeline = watching(tmp_path)
    pipeline.refresh()
    ended(tmux, monkeypatch, "C-c")
    for run in (only(pipeline.refresh()), only(watching(tmp_path).refresh())):
        assert (run.status, run.step, run.active_alerts) == ("stopped", 30, [])


def test_the_monitor_finds_a_crash_in_the_very_pane_that_it_covers(tmp_path, tmux, monkeypatch):
    saved(tmp_path / "out", 200)
    launch(tmux, tmp_path, "dicts", 255, "--output_dir", "out")
    ended(tmux, monkeypatch, "crash", "Enter")
    tmux.start(TRAINWATCH, "out")
    tmux.wait_for("failed")


def test_a_crash_is_found_in_the_pane_though_the_first_read_pauses(tmp_path, tmux, monkeypatch):
    saved(tmp_path / "out", 200)
    launch(tmux, tmp_path, "dicts", 255)
    ended(tmux, monkeypatch, "crash", "Enter")
    pipeline = watching(tmp_path / "out")
    while pipeline.index.busy:
        pipeline.index.work(0)
    run = only(pipeline.snapshot())
    assert (run.status, run.step) == ("failed", 255)


@pytest.mark.parametrize("unanswered", ["list-panes", "if-shell"])
def test_a_crash_is_found_in_the_pane_though_tmux_once_does_not_answer(
    tmp_path, tmux, monkeypatch, unanswered
):
    saved(tmp_path / "out", 200)
    launch(tmux, tmp_path, "dicts", 255, "--output_dir", "out")
    ended(tmux, monkeypatch, "crash", "Enter")
    run_program, timeouts = subprocess.run, []

    def slow_once(words, **options):
        if unanswered in words and not timeouts:
            timeouts.append(words)
            raise subprocess.TimeoutExpired(words, options["timeout"])
        return run_program(words, **options)

    monkeypatch.setattr(subprocess, "run", slow_once)
    pipeline = watching(tmp_path / "out")
    pipeline.refresh()
    snapshot = pipeline.refresh()
    assert (only(snapshot).status, len(timeouts), snapshot.problems) == ("failed", 1, ())


def test_a_report_says_that_tmux_does_not_answer(tmp_path, tmux, monkeypatch):
    saved(tmp_path / "out", 200)
    launch(tmux, tmp_path, "dicts", 255, "--output_dir", "out")
    ended(tmux, monkeypatch, "crash", "Enter")
    run_program = subprocess.run

    def hanging(words, **options):
        if "list-panes" in words:
            raise subprocess.TimeoutExpired(words, options["timeout"])
        return run_program(words, **options)

    monkeypatch.setattr(subprocess, "run", hanging)
    [problem] = watching(tmp_path / "out").refresh().problems
    assert (problem.path, problem.kind.value) == ("tmux", "unreadable")
    assert "does not answer" in problem.cause


def test_a_panes_shell_is_read_though_it_is_covered_after_it_was_listed(tmux, monkeypatch):
    monkeypatch.setenv("TMUX_TMPDIR", tmux.env["TMUX_TMPDIR"])
    tmux.enter("seq 101 150")
    tmux.wait_for("149")
    until(lambda: tmux.text.rstrip().endswith("$"))
    [pane] = idle_panes()
    tmux.enter(r"printf '\033[?1049h%s\n' $((900 + 99))")
    tmux.wait_for("999")
    numbers = [line.strip() for line in shell_lines(pane) if line.strip().isdigit()]
    assert numbers == [str(number) for number in range(101, 151)]
    with pytest.raises(PaneGoneError):
        shell_lines(pane._replace(id="%77"))


@pytest.mark.parametrize(
    "prompt",
    ["(env) me@box:~/w$ ", "[me@box w]# ", "me@mac w % ", "➜  w git:(main) ", "❯ ", "me@box ~/w> "],
)
def test_a_panes_text_is_cut_at_the_prompts_of_any_shell(prompt):
    steps = [f"==> step {s}/90 loss {9 / s:.3f} acc 45% done" for s in range(1, 9)]
    typed = [f"{prompt}CUDA_VISIBLE_DEVICES=0 python fit.py \\", ">  --output_dir 'my out'"]
    later = [f"{prompt}python eval.py", "step 1 loss 2", "step 2 loss 1", prompt.rstrip(), ""]
    found = registry.last_training_in_pane([*typed, *steps, *later])
    assert (found.command[-1], found.text.decode().splitlines()) == ("my out", steps)
    assert registry.last_training_in_pane([*typed, *steps]) is None
    assert registry.last_training_in_pane([f"{prompt}python fit.py &", *steps, prompt]) is None


def test_each_drawing_of_a_bar_that_was_seen_is_kept(tmp_path, tmux):
    launch(tmux, tmp_path, "postfix", 10)
    pipeline = watching(tmp_path)
    for step in (20, 30):
        pipeline.refresh()
        reach(tmux, step)
        tmux.wait_for(f"loss={round(1 + 100 / (step + 50), 5)}")
    assert losses(pipeline)[1:] == [20, 30]


@pytest.mark.parametrize("lines_kept", [2000, 20])
def test_dicts_get_their_steps_from_the_last_drawing_and_merge_with_saves(tmp_path, lines_kept):
    with own_tmux(tmp_path, history=lines_kept) as tmux:
        launch(tmux, tmp_path, "dicts", 597, "--output_dir", "out")
        (tmp_path / "out").mkdir()
        pipeline = watching(tmp_path / "out")
        steps = losses(pipeline)
        assert steps == list(range(10 if lines_kept > 100 else steps[0], 591, 10))
        loss = [{"step": s, "loss": round(1 + 100 / (s + 50), 5)} for s in range(10, 601, 10)]
        reach(tmux, 643)
        save(tmp_path / "out", [{**record, "epoch": record["step"] / 350} for record in loss])
        assert losses(pipeline) == list(range(10, 641, 10))
        assert only(pipeline.refresh()).step == 643


def test_a_job_that_does_not_name_its_folder_is_tied_to_it_by_its_values(tmp_path, tmux):
    launch(tmux, tmp_path, "dicts", 255)
    loss = [{"step": s, "loss": round(1 + 100 / (s + 50), 5)} for s in range(10, 201, 10)]
    save(tmp_path / "out", [{**record, "epoch": record["step"] / 350} for record in loss])
    save(tmp_path / "other", history(50))
    assert only(watching(tmp_path / "out").refresh()).step == 255
    assert only(watching(tmp_path / "other").refresh()).step == 50


def test_a_script_of_any_name_is_a_job_once_it_prints_metrics(tmp_path, tmux):
    launch(tmux, tmp_path, "lines", 5, name="main.py")
    assert only(watching(tmp_path).refresh()).name == "main.py"


def test_output_through_tee_is_read_from_its_file(tmp_path, tmux):
    shutil.copy(LOOP, tmp_path / "train.py")
    tmux.enter(f"{sys.executable} train.py lines --output_dir out 2>&1 | tee copy.txt")
    tmux.wait_for("ready")
    reach(tmux, 5)
    (tmp_path / "out").mkdir()
    run = only(watching(tmp_path / "out").refresh())
    assert (run.step, [Path(source.path).name for source in run.sources]) == (5, ["copy.txt"])


def test_a_pane_can_be_named_and_is_left_as_it_was(tmp_path, tmux):
    write(tmp_path / "a.txt", "".join(f"step {s} loss 0.{90 - s}\n" for s in range(1, 40)))
    tmux.enter("cat a.txt; rm a.txt")
    tmux.wait_for("step 39")
    until(lambda: tmux.text.rstrip().endswith("$"))
    state = ("show", "-g", ";", "show", "-w", ";", "list-buffers", ";", "capture-pane", "-p")
    before = tmux(*state)
    [run] = json.loads(command("--pane", "%0", "--json", env=tmux.env).stdout)["runs"]
    assert (run["step"], run["path"], run["sources"][0]["format"]) == (39, str(tmp_path), "tmux")
    assert (tmux(*state), list(tmp_path.iterdir())) == (before, [])
    absent = command("--pane", "%7", "--json", env=tmux.env)
    assert (absent.returncode, "can't find pane" in absent.stderr) == (2, True)


def test_with_no_path_and_no_run_the_monitor_shows_the_jobs(tmp_path, tmux):
    launch(tmux, tmp_path, "lines", 60, name="train_elsewhere.py")
    empty = tmp_path / "empty"
    empty.mkdir()
    assert command("--json", cwd=empty).returncode == 2
    with Terminal([TRAINWATCH], cwd=empty, size=(120, 30)) as terminal:
        terminal.wait_for("showing your jobs")
        terminal.type("/elsewhere\r")
        terminal.wait_for(lambda text: "step 60/1,000" in text and has_chart(text))
        reach(tmux, 70)
        terminal.wait_for("step 70/1,000")


@pytest.mark.parametrize(
    ("interval", "each_epoch", "done", "kept"),
    [
        (10, 350, 597, 99),
        (50, 1200, 249, 99),
        (1, 40, 97, 30),
        (500, 9000, 20_499, 15),
        (5, 32, 16, 9),
    ],
)
def test_a_saved_capture_has_real_steps(tmp_path, interval, each_epoch, done, kept):
    steps = list(range(interval, done + 1, interval))[-kept:]
    dicts = (
        {"loss": 1 / s, "learning_rate": 1e-4, "epoch": round(s / each_epoch, 2)} for s in steps
    )
    text = "".join(f"{record}\n" for record in dicts) + bar(done, 3 * each_epoch)[1:] + "\n"
    run = read_one(write(tmp_path / "capture.txt", text))
    assert (run.series["loss"].steps.tolist(), run.step) == (steps, done)
    assert "estimated" in run.problems[0].message


@given(st.lists(st.tuples(st.integers(0, 30), st.booleans()), max_size=20), st.integers(40, 80))
def test_captures_that_overlap_stitch_into_the_whole(growth, window):
    stitcher, printed, start = Stitcher(), [], 0
    for count, is_cleared in growth:
        start = len(printed) if is_cleared and count else start
        for _ in range(count):
            printed += [f"step {len(printed)} loss 1", "a warning"]
        stitcher.take([*printed[start:][-2 * window :], bar(len(printed), 9999)[1:]])
    lines = stitcher.text.decode().replace("\r", "\n").split("\n")
    assert [line for line in lines if "loss" in line] == printed[::2]


JOB_OF_A_LOOP = """
import sys
lr = float(sys.argv[2])
for step in range(1, 31):
    print(f"step {step}/40 loss {lr + 2 / step:.4f}", flush=True)
input(f"waiting with {lr}\\n")
assert lr < 3, "too high"
for step in range(31, 41):
    print(f"step {step}/40 loss {lr + 2 / step:.4f}", flush=True)
"""


def test_the_jobs_of_a_shell_loop_are_a_run_each_whenever_they_are_first_seen(tmp_path, tmux):
    def told(pipeline):
        runs = pipeline.refresh().runs
        return sorted(
            (run.series["loss"].first.value, run.status, len(run.launches)) for run in runs
        )

    write(tmp_path / "train.py", JOB_OF_A_LOOP)
    tmux.enter(f"for lr in 1 3 2; do {sys.executable} train.py --lr $lr; done")
    tmux.wait_for("waiting with 1.0")
    throughout = watching(tmp_path)
    for coming in (3.0, 2.0):
        throughout.refresh()
        tmux.enter("")
        tmux.wait_for(f"waiting with {coming}")
    expected = [(3.0, "finished", 1), (4.0, "running", 1), (5.0, "failed", 1)]
    assert told(watching(tmp_path)) == expected
    throughout.refresh()
    assert told(throughout) == expected
