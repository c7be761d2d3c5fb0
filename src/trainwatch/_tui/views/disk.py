"""The checkpoints of all the runs on view: which must stay, and which can go."""

from __future__ import annotations

from trainwatch._analysis import advisor
from trainwatch._analysis.keeping import Fate, fates_of
from trainwatch._model.run import Run
from trainwatch._reports.phrases import disk_text
from trainwatch._text.formatting import number, plural, size
from trainwatch._text.spans import Heading, Line, Span, table, wrap
from trainwatch._tui.session import Session
from trainwatch._tui.views.base import ListView

_HEADINGS = (
    Heading("run", elastic=True),
    Heading("checkpoint", elastic=True),
    Heading("value", right=True, optional=1),
    Heading("size", right=True),
    Heading(""),
    Heading("why", elastic=True),
)
_HOW = "trainwatch deletes nothing; `trainwatch PATH --print spare` lists them."


class DiskView(ListView):
    hints = (("down up", "checkpoint"), ("copy", "copy path"), ("back", "this run's"))

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._held: tuple[object, list[Fate], list[Line]] = (None, [], [])

    def draw(self, width: int, height: int) -> list[Line]:
        session = self.session
        if self._held[0] != (state := (session.runs, width)):
            shown = {run.key for run in session.runs}
            everyones = fates_of(session.snapshot.runs)
            fates = [fate for fate in everyones if fate.checkpoint.exists and fate.run.key in shown]
            self._held = state, fates, table(_HEADINGS, list(map(self._cells, fates)), width - 3)
        _, fates, lines = self._held
        text = disk_text(fates, session.snapshot.free_bytes.values()) + f" {_HOW}" * any(
            not f.keep for f in fates
        )
        notes = wrap(text, width - 1, "", (" ", ""))[: max(height - 5, 0)]
        title = [(f"The checkpoints of {plural(len(session.runs), 'run')}", "bold")]
        return self.listing(lines, title, width, min(height - len(notes), len(lines) + 2)) + notes

    def to_copy(self, run: Run) -> str:
        fates = self._held[1][self.index : self.index + 1]
        return fates[0].checkpoint.path if fates else str(run.path)

    def do_disk(self) -> None:
        self.session.view = "Checkpoints"

    do_back = do_disk

    def _cells(self, fate: Fate) -> list[Span]:
        return [
            (self.session.short_name(fate.run), ""),
            (advisor.name_of(fate.checkpoint), ""),
            ("" if fate.value is None else number(fate.value), ""),
            (size(fate.checkpoint.bytes), ""),
            ("keep", "good") if fate.keep else ("spare", "warning"),
            (fate.reason, "" if fate.keep else "dim"),
        ]
