"""Brings the monitor back as it was left, and says what has happened since."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any, TypeVar

from trainwatch._model.problem import ProblemKind
from trainwatch._model.run import Run
from trainwatch._monitor.visit_file import VisitFile
from trainwatch._plotting.downsampling import LEVELS
from trainwatch._plotting.xaxis import UNITS
from trainwatch._text.formatting import duration, listing, plural
from trainwatch._tui.dismissals import alert_id
from trainwatch._tui.keys import VIEW_NAMES
from trainwatch._tui.session import Session

_T = TypeVar("_T")
# A home on shared storage may hang.
_PARTING_SECONDS = 1.0
_MOST_NAMED = 2


def _of_type(fields: Mapping[str, object], name: str, default: _T) -> _T:
    """The file may have been edited."""
    value = fields.get(name)
    return value if isinstance(value, type(default)) else default


def _texts(fields: Mapping[str, object], name: str) -> list[str]:
    return [one for one in _of_type(fields, name, list[object]()) if isinstance(one, str)]


class SavedSession:
    def __init__(self, file: VisitFile, session: Session) -> None:
        self._file, self._session, self._last = file, session, file.read()
        self.theme = _of_type(self._last, "theme", "")
        self._has_told = False
        self._saving = threading.Lock()
        self._restore(self._last)
        # As this monitor last had them, so that it passes on only its own changes.
        self._dismissed = self._dismissals()

    def tell_news(self) -> None:
        session, seen = self._session, _of_type(self._last, "seen", dict[str, Any]())
        if self._has_told or not session.snapshot.is_whole:
            return
        self._has_told, runs = True, session.snapshot.runs
        present = {key for run in runs for key in (run.key, *run.aliases)}
        if not any(p.kind is ProblemKind.UNREACHABLE for p in session.snapshot.problems):
            session.slots = {key: slot for key, slot in session.slots.items() if key in present}
        before = {run: told for run in runs if isinstance(told := run.entry_in(seen), dict)}
        news = _news(before, [run for run in runs if run not in before], session) if seen else []
        ago = session.clock() - _of_type(self._last, "left", 0.0)
        if news and 0 <= ago < 1e9:
            session.message = f"Since {duration(ago)} ago: {'; '.join(news)}."

    def save(self, is_last: bool = False) -> None:
        fields, now = self._fields(), self._dismissals()
        added, removed, self._dismissed = now - self._dismissed, self._dismissed - now, now
        writer = threading.Thread(target=self._write, args=(fields, added, removed), daemon=True)
        writer.start()
        writer.join(_PARTING_SECONDS if is_last else 0)

    def _write(
        self, fields: dict[str, Any], added: set[tuple[str, str]], removed: set[tuple[str, str]]
    ) -> None:
        """Another monitor may have dismissed other alerts meanwhile."""
        with self._saving:
            held, merged = (
                _of_type(self._file.read(), "dismissed", dict[str, Any]()),
                dict[str, list[str]](),
            )
            for key, alert in sorted(
                {(k, a) for k in held for a in _texts(held, k)} - removed | added
            ):
                merged.setdefault(key, []).append(alert)
            self._file.write({**fields, "dismissed": merged})

    def _dismissals(self) -> set[tuple[str, str]]:
        return {(key, one) for key, ids in self._session.dismissals.by_run.items() for one in ids}

    def _fields(self) -> dict[str, Any]:
        session, viewport = self._session, self._session.viewport
        seen = {
            run.key: {
                "step": run.step,
                "status": run.status,
                "alerts": list(map(alert_id, run.alerts)),
            }
            for run in session.snapshot.runs
        }
        is_read = session.snapshot.is_whole
        return {
            "view": session.tab if session.tab in VIEW_NAMES else VIEW_NAMES[0],
            "run": session.awaited or (session.run and session.run.key),
            "marks": sorted(session.slots, key=session.slots.__getitem__),
            "pins": list(session.pins),
            "groups": session.shows_groups,
            "smoothing": viewport.smoothing,
            "log": dict(viewport.log),
            "clip": viewport.clip,
            "x_axis": viewport.unit,
            "theme": self.theme,
            "left": float(session.clock()) if is_read else self._last.get("left"),
            "seen": seen if is_read else self._last.get("seen"),
        }

    def _restore(self, told: Mapping[str, object]) -> None:
        session, viewport = self._session, self._session.viewport
        session.view = next((name for name in VIEW_NAMES if name == told.get("view")), session.view)
        session.awaited, session.pins = _of_type(told, "run", "") or None, _texts(told, "pins")
        session.slots = {key: slot for slot, key in enumerate(_texts(told, "marks"))}
        session.shows_groups, viewport.clip = (
            _of_type(told, "groups", True),
            _of_type(told, "clip", False),
        )
        viewport.smoothing = next(
            (n for n in LEVELS if n == told.get("smoothing")), viewport.smoothing
        )
        viewport.unit = next((unit for unit in UNITS if unit == told.get("x_axis")), viewport.unit)
        viewport.log = {n: bool(v) for n, v in _of_type(told, "log", dict[str, object]()).items()}
        dismissed = _of_type(told, "dismissed", dict[str, object]())
        session.dismissals.by_run = {key: set(_texts(dismissed, key)) for key in dismissed}


def _news(
    before: Mapping[Run, dict[str, object]], new_runs: list[Run], session: Session
) -> list[str]:
    """The gravest first."""

    def named(runs: list[Run]) -> str:
        names = list(map(session.short_name, runs))
        return listing(names) if len(runs) <= _MOST_NAMED else plural(len(runs), "run")

    news = []
    changed = [run for run, told in before.items() if run.status != told.get("status")]
    raised = [
        (run, a)
        for run, told in before.items()
        for a in run.alerts
        if a.is_warning_or_worse and alert_id(a) not in _texts(told, "alerts")
    ]
    for status in ("failed", "stalled", "stopped", "finished"):
        if runs := [run for run in changed if run.status == status]:
            news.append(f"{named(runs)} {status}")
    if raised := [
        (run, alert) for run, alert in raised if alert.rule not in ("crashed", "stalled")
    ]:
        rules = listing(list(dict.fromkeys(alert.rule for _, alert in raised)))
        news.insert(0, f"{rules} in {named(list(dict.fromkeys(run for run, _ in raised)))}")
    if new_runs:
        news.append(plural(len(new_runs), "new run"))
    gone_on = {
        run: (run.step or 0) - _of_type(told, "step", 0)
        for run, told in before.items()
        if not run.ended
    }
    if moved := [run for run, steps in gone_on.items() if steps > 0]:
        most = "up to " * (len(moved) > 1) + plural(max(gone_on.values()), "step")
        news.append(f"{named(moved)} went on by {most}")
    return news
