"""Tells the user of news: a toast, the bell, the window title and a desktop notification."""

from __future__ import annotations

from collections.abc import Callable

from textual.app import App
from textual.notifications import SeverityLevel

from trainwatch._model.run import SEVERITIES, Snapshot
from trainwatch._monitor.events import Event, EventFinder
from trainwatch._reports import phrases
from trainwatch._reports.notify import Notifier
from trainwatch._text.formatting import printable, to_ascii
from trainwatch._tui import terminal
from trainwatch._tui.session import Session

_LEVELS: dict[str, SeverityLevel] = {
    "info": "information",
    "warning": "warning",
    "critical": "error",
}
_MOST_TOASTS = 3


class Announcer:
    def __init__(
        self, app: App[None], notifier: Notifier, send: Callable[[str], None], ascii_only: bool
    ) -> None:
        self._app, self._notifier, self._send, self._ascii_only = app, notifier, send, ascii_only
        self._finder = EventFinder()
        self._title = ""
        # The latest news, which leads the title until there is other news or its run goes on.
        self._news: Event | None = None
        notifier.on_trouble = lambda message: self.toast("Notification", message, "warning")

    def toast(self, title: str, text: str, severity: str = "info") -> None:
        """Any thread may call this."""
        self._app.notify(
            printable(text)[:500],
            title=printable(title),
            severity=_LEVELS[severity],
            timeout=6,
            markup=False,
        )

    def tell(self, snapshot: Snapshot) -> None:
        events = self._finder.events(snapshot)
        for event in events:
            self._notifier.send(event)
        news = [event for event in events if event.kind in ("alert", "end") and not event.initial]
        news.sort(key=lambda event: (not event.urgent, -SEVERITIES.index(event.severity)))
        for event in news[:_MOST_TOASTS]:
            text = phrases.alert_text(event.alert) if event.alert else phrases.event_text(event)
            self.toast(event.run.name, text, event.severity)
        gravest: dict[str, Event] = {}
        for event in news:
            if event.urgent:
                gravest.setdefault(event.run.key, event)
        if gravest:
            self._news = news[0]
            texts = [f"{e.run.name}: {phrases.event_text(e)}" for e in gravest.values()]
            # One notification, since a desktop may show only the last of several.
            text = self._plain(" | ".join(texts[:_MOST_TOASTS]))
            self._send(terminal.BELL + terminal.desktop_notification(text))

    def entitle(self, session: Session) -> None:
        run, news = session.run, self._news
        parts = (
            [f"{run.name} {phrases.progress_text(run) if run.status == 'running' else run.status}"]
            if run
            else []
        )
        subject = next((r for r in session.snapshot.runs if news and r.key == news.run.key), None)
        if (
            news
            and subject
            and (subject.alarming if news.alert else subject.ended and subject is not run)
        ):
            parts.insert(
                0,
                f"! {subject.name} {news.alert.rule}"
                if news.alert
                else f"{subject.name} {subject.status}",
            )
        title = self._plain(" | ".join([*parts, "trainwatch"]))
        if title != self._title:
            self._title = title
            self._send(terminal.title(title))

    def _plain(self, text: str) -> str:
        return to_ascii(printable(text)) if self._ascii_only else text
