"""The monitor comes back as it was left."""

import json
import math
import os
from pathlib import Path

import pytest

from trainwatch._monitor.visit_file import VisitFile

from support.runs import NOW, closing, command, history, write, write_state
from support.screen import opened
from support.terminal import TRAINWATCH, Terminal, has_chart

BROKEN = [*history(100), {"step": 105, "loss": math.nan}]
FIXTURE = Path(__file__).parents[1] / "fixtures" / "visit-v1.json"


@pytest.fixture
def runs(tmp_path):
    write_state(tmp_path / "runs" / "a", history(50, seed=1), at=NOW)
    write_state(tmp_path / "runs" / "b", BROKEN, at=NOW)
    return tmp_path / "runs"


def stored(runs):
    return VisitFile([str(runs)]).path


async def test_a_state_of_version_1_opens_whole(runs):
    text = FIXTURE.read_text().replace('"/runs', f'"{runs}')
    write(stored(runs), text)
    write_state(runs / "a", [*history(100, seed=1), closing(100)], at=NOW)
    write_state(runs / "c", history(50), at=NOW)
    async with opened(runs, remembers=True) as screen:
        session, viewport = screen.session, screen.session.viewport
        assert "Since 3h ago: a finished; 1 new run." in screen.text
        assert (session.view, session.run.name, screen.app.theme) == (
            "Charts",
            "b",
            "trainwatch-light",
        )
        assert ([run.name for run in session.marked], session.pins) == (["b", "a"], ["grad_norm"])
        assert (viewport.smoothing, viewport.log, viewport.unit) == (
            "heavy",
            {"loss": True},
            "epoch",
        )
        assert not session.run.alarming
    now = {"left": None, "seen": None}
    assert json.loads(stored(runs).read_text()) | now == json.loads(text) | now


async def test_a_dismissed_alert_gives_no_tick_and_the_headless_modes_ignore_it(runs):
    async with opened(runs, remembers=True) as screen:
        assert "dismissed" in await screen.press("n 5 z")
        assert (
            "Dismissed but active: non_finite" in (text := await screen.press("1"))
            and "✓" not in text
        )
    assert command(runs, "--check").returncode == 1
    write_state(runs / "a", [*history(70, seed=1), {"step": 75, "loss": math.nan}], at=NOW)
    async with opened(runs, remembers=True) as screen:
        assert "non_finite in a; a went on by 25 steps" in screen.text
        assert [run.alarming for run in screen.session.runs] == [True, False]
        await screen.press("5 z")
        assert screen.session.run.alarming


async def test_two_monitors_keep_each_others_dismissals(runs):
    write_state(runs / "a", BROKEN, at=NOW)
    async with opened(runs, remembers=True) as first:
        await first.press("5 z")
        async with opened(runs, remembers=True) as second:
            await second.press("n 5 z")
    assert len(json.loads(stored(runs).read_text())["dismissed"]) == 2
    assert not list(stored(runs).parent.glob("*.tmp"))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[1]",
        '{"version": 2}',
        '{"version": 1, "view": 3, "marks": [[]], "seen": {"a": 1}, "log": []}',
    ],
)
async def test_a_damaged_state_is_passed_over_and_a_later_one_is_left_alone(runs, text):
    write(stored(runs), text)
    async with opened(runs, remembers=True) as screen:
        assert has_chart(screen.text)
    assert (stored(runs).read_text() == text) == ('"version": 2' in text)


@pytest.mark.parametrize("is_writable", [True, False])
def test_in_a_real_terminal_with_any_home(runs, tmp_path, is_writable):
    state = tmp_path / "state" if is_writable else f"{os.devnull}/state"
    for keys, shown in (("n3", "Overview"), ("", "21 steps" if is_writable else "grad_norm")):
        with Terminal([TRAINWATCH, runs], env={"XDG_STATE_HOME": str(state)}) as terminal:
            terminal.wait_for(lambda text, shown=shown: shown in text and "/2" in text)
            terminal.type(f"{keys}q")
            assert terminal.wait_for_exit() == 0
