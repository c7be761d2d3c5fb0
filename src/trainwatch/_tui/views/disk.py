"""The Disk view lists the checkpoints of all listed runs, and says which can be deleted."""

from __future__ import annotations

from trainwatch._analysis import advisor
from trainwatch._analysis.retention import Decision, decide
from trainwatch._model.run import Run
from trainwatch._reports.retention_text import disk_text, explanation, reason_text
from trainwatch._text.formatting import number, plural, size
from trainwatch._text.spans import Heading, Line, Span, shorten, table, wrap
from trainwatch._tui.session import Session
from trainwatch._tui.views.base import ListView

_HEADINGS = (
    Heading("run", elastic=True),
    Heading("checkpoint", elastic=True),
    Heading("value", right=True, optional=1),
    Heading("size", right=True),
    Heading(""),
    Heading("why"),
)
_HOW_TO_DELETE = "trainwatch deletes nothing; `trainwatch PATH --print spare` lists them."
# These lines are always reserved, so that the table keeps its height as the cursor moves.
_EXPLANATION_LINES = 2
_WIDEST_REASON = 24


class DiskView(ListView):
    """Shows each checkpoint's retention decision.

    The table is rebuilt only when that may change.
    """

    hints = (("down up", "checkpoint"), ("copy", "copy path"), ("back", "this run's"))

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._drawn_for: object = None
        self._decisions: list[Decision] = []
        self._table: list[Line] = []

    def draw(self, width: int, height: int) -> list[Line]:
        session, snapshot = self.session, self.session.snapshot
        state = (session.runs, snapshot.runs, snapshot.needs, snapshot.problems, snapshot.complete)
        if self._drawn_for != (state, width):
            shown = {run.key for run in session.runs}
            decisions = (one for one in decide(snapshot) if one.run.key in shown)
            self._decisions = [one for one in decisions if one.checkpoint.exists]
            self._table = table(_HEADINGS, list(map(self._cells, self._decisions)), width - 3)
            self._drawn_for = state, width
        text = disk_text(self._decisions, snapshot.free_bytes.values())
        if any(decision.is_spare for decision in self._decisions):
            text += f" {_HOW_TO_DELETE}"
        notes = wrap(text, width - 1, "", (" ", ""))
        room = max(height - 5, 0)
        taken = min(len(notes) + _EXPLANATION_LINES, room)
        title = [(f"The checkpoints of {plural(len(session.runs), 'run')}", "bold")]
        lines = self.listing(self._table, title, width, min(height - taken, len(self._table) + 2))
        if selected := self._selected():
            notes += wrap(self._explain(selected), width - 1, "dim", (" ", ""))
        return lines + notes[: height - len(lines)]

    def to_copy(self, run: Run) -> str:
        selected = self._selected()
        return selected.checkpoint.path if selected else str(run.path)

    def do_disk(self) -> None:
        self.session.view = "Checkpoints"

    do_back = do_disk

    def _selected(self) -> Decision | None:
        return self._decisions[self.index] if self.index < len(self._decisions) else None

    def _explain(self, decision: Decision) -> str:
        """Names a checkpoint's files, and says in full why it is kept or spare."""
        names = [path.rpartition("/")[2] for path in decision.checkpoint.paths]
        why = explanation(decision.ground) or f"{reason_text(decision.ground)}."
        return f"{', '.join(names)}: {why}"

    def _cells(self, decision: Decision) -> list[Span]:
        return [
            (self.session.short_name(decision.run), ""),
            (advisor.name_of(decision.checkpoint), ""),
            ("" if decision.value is None else number(decision.value), ""),
            (size(decision.checkpoint.bytes), ""),
            ("keep", "good") if decision.keep else ("spare", "warning"),
            (shorten(reason_text(decision.ground), _WIDEST_REASON), "" if decision.keep else "dim"),
        ]
