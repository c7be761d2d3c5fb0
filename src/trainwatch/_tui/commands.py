"""The actions that work in every view."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from trainwatch._tui.run_list import RunList, ask_for_runs
from trainwatch._tui.session import Prompt, Session

_WITH_CURSOR = ("Overview", "Charts", "Steps", "Compare")
_MULTIPLES = {"k": 1e3, "m": 1e6}


def ask_for_step(session: Session, accept: Callable[[int], None]) -> None:
    def read(text: str) -> None:
        digits = text.strip().lower().replace(",", "").replace("_", "")
        try:
            step = round(float(digits.rstrip("km")) * _MULTIPLES.get(digits[-1], 1))
        except (ValueError, OverflowError):
            session.message = f"{text!r} is not a step. Try 41200 or 41.2k." if digits else ""
        else:
            accept(min(max(step, -(2**53)), 2**53))

    session.prompt = Prompt("Go to step:", "", read, live=False)


class Commands:
    def __init__(self, session: Session, run_list: RunList) -> None:
        self._session, self._run_list = session, run_list

    def do_next_run(self) -> None:
        self._session.move(1, around=True)

    def do_previous_run(self) -> None:
        self._session.move(-1, around=True)

    def do_run_list(self) -> None:
        self._run_list.focused = not self._run_list.focused

    def do_mark(self) -> None:
        if run := self._session.run:
            self._session.toggle_marks([run])

    def do_mark_all(self) -> None:
        self._session.toggle_marks(self._session.runs)

    def do_groups(self) -> None:
        self._session.toggle_groups()

    def do_disk(self) -> None:
        self._session.view = "Disk"

    def do_filter(self) -> None:
        ask_for_runs(self._session)

    def do_back(self) -> None:
        if self._session.viewport.cursor is not None:
            self._session.viewport.cursor = None
        else:
            self._session.filter_runs("")

    def do_go_to_step(self) -> None:
        ask_for_step(self._session, self._go_to_nearest)

    def do_next_alert(self) -> None:
        self._jump("alert", self._alert_steps(), 1)

    def do_previous_alert(self) -> None:
        self._jump("alert", self._alert_steps(), -1)

    def do_next_checkpoint(self) -> None:
        self._jump("checkpoint", self._checkpoint_steps(), 1)

    def do_previous_checkpoint(self) -> None:
        self._jump("checkpoint", self._checkpoint_steps(), -1)

    def do_best(self) -> None:
        run = self._session.run
        best = self._session.best(run) if run else None
        self._jump("best point", [best.step] if best else [], 1)

    def _alert_steps(self) -> list[int]:
        run = self._session.run
        return [alert.step for alert in run.alerts] if run else []

    def _checkpoint_steps(self) -> list[int]:
        run = self._session.run
        return [saved.step for saved in run.checkpoints if not saved.stale] if run else []

    def _jump(self, what: str, steps: Iterable[int], way: int) -> None:
        ordered, cursor = sorted(steps)[::way], self._session.viewport.cursor
        ahead = [step for step in ordered if cursor is None or (step - cursor) * way > 0]
        if ordered:
            self._go_to((ahead or ordered)[0])
        else:
            self._session.message = f"This run has no {what}."

    def _go_to_nearest(self, step: int) -> None:
        run = self._session.run
        if run and run.series:
            runs = self._session.runs if self._session.view == "Compare" else [run]
            logged = [series.nearest(step).step for one in runs for series in one.series.values()]
            self._go_to(nearest := min(logged, key=lambda found: abs(found - step)))
            if nearest != step:
                self._session.message = (
                    f"Nothing was logged at that step; the nearest is {nearest:,}."
                )

    def _go_to(self, step: int) -> None:
        session = self._session
        session.go_to(step)
        session.view = session.view if session.view in _WITH_CURSOR else "Overview"
        self._run_list.focused = False
