"""The Checkpoints view ranks one run's checkpoints, and says which to keep."""

from __future__ import annotations

from collections.abc import Sequence

from trainwatch._analysis import advisor
from trainwatch._analysis.advisor import Advice, Row
from trainwatch._analysis.best import Criterion
from trainwatch._model.checkpoint import Checkpoint
from trainwatch._model.run import Run
from trainwatch._reports.phrases import ranking_text
from trainwatch._text.formatting import number, percent, plural, size
from trainwatch._text.spans import Heading, Line, Span, box, shorten, table, wrap
from trainwatch._tui.session import Session
from trainwatch._tui.views.base import ListView

# Besides the ranking metric, the table has columns for this many others.
_OTHER_METRICS = 3
_GOOD_NOTES = frozenset({"best", "best on disk", "last good"})


class CheckpointsView(ListView):
    """Shows a table of checkpoints, the advice, and a chart of the ranking metric."""

    hints = (
        ("next_metric", "metric"),
        ("direction", "direction"),
        ("copy", "copy"),
        ("disk", "what can go"),
        ("open", "chart"),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._copied: Checkpoint | None = None
        self._run_key: str | None = None

    def _advice(self) -> Advice:
        """Returns the advice. When the run changes, the cursor goes to the checkpoint to keep."""
        advice = advisor.advise(self.run, self.session.best(self.run))
        if self._run_key != self.run.key and advice.rows:
            self._run_key = self.run.key
            kept = (i for i, row in enumerate(advice.rows) if row.checkpoint == advice.keep)
            self.index = next(kept, len(advice.rows) - 1)
        self.index = max(min(self.index, len(advice.rows) - 1), 0)
        return advice

    def draw(self, width: int, height: int) -> list[Line]:
        rows, sentences, _ = self._advice()
        best = self.session.best(self.run)
        notes = self._notes(rows, sentences, width)[: max(height - 5, 0)]
        title = [(plural(len(rows), "checkpoint"), "bold")]
        if best:
            title.append((ranking_text(best.metric, best.direction), "dim"))
        metric = best.metric if best else None
        step: int | None
        if rows:
            lines = _table(self.run, rows, metric, width - 3)
            lines = self.listing(lines, title, width, min(height - len(notes), len(lines) + 2))
            lines += notes
            step = rows[self.index].checkpoint.step
        else:
            lines = box([[], *notes], width, min(height, len(notes) + 4), title)
            step = best.step if best else None
        return lines + self.chart_at(metric, step, width, height - len(lines))

    def _notes(self, rows: Sequence[Row], sentences: Sequence[str], width: int) -> list[Line]:
        """Wraps the advice, and adds the paths of the selected checkpoint."""
        notes = []
        for index, text in enumerate(sentences):
            notes += wrap(text, width - 3, lead=("   " if index else " ★ ", "good"))
        if rows:
            first, *others = rows[self.index].checkpoint.paths
            files = ", ".join([first, *(path.rpartition("/")[2] for path in others)])
            notes.append([(f"   {shorten(files, width - 4)}", "dim")])
        return notes

    def to_copy(self, run: Run) -> str:
        """Returns the checkpoint's path the first time, and the flag that resumes it the second."""
        rows = self._advice().rows
        if not rows:
            return str(run.path)
        checkpoint = rows[self.index].checkpoint
        if self._copied == checkpoint:
            self._copied = None
            return advisor.resume_argument(checkpoint)
        self._copied = checkpoint
        return checkpoint.path

    def do_open(self) -> None:
        if rows := self._advice().rows:
            self.session.go_to(rows[self.index].checkpoint.step)
            self.session.view = "Overview"

    def do_next_metric(self) -> None:
        self._cycle_metric(1)

    def do_previous_metric(self) -> None:
        self._cycle_metric(-1)

    def do_direction(self) -> None:
        if best := self.session.best(self.run):
            self.session.criterion = Criterion(
                best.metric, "max" if best.direction == "min" else "min"
            )

    def _cycle_metric(self, direction: int) -> None:
        best, names = self.session.best(self.run), advisor.criteria(self.run)
        names = [name for name in names if self.run.series[name].extremes.lowest]
        if names:
            index = names.index(best.metric) + direction if best and best.metric in names else 0
            self.session.criterion = Criterion(names[index % len(names)])


def _table(run: Run, rows: Sequence[Row], metric: str | None, width: int) -> list[Line]:
    others = [name for name in advisor.criteria(run) if name != metric][:_OTHER_METRICS]
    needs_names = any(row.checkpoint.is_estimated for row in rows)
    headings = [
        Heading(" "),
        # A name that holds the step says nothing that the next column does not.
        Heading("checkpoint", elastic=True, optional=0 if needs_names else 3),
        Heading("step", right=True),
        Heading("epoch", right=True, optional=1),
        Heading(shorten(metric or "", 20), right=True),
        Heading("rank", right=True, optional=1),
        Heading("behind", right=True, optional=2),
        *(Heading(shorten(name, 20), right=True, optional=4) for name in others),
        Heading("size", right=True),
        Heading("state"),
        Heading(""),
    ]
    return table(headings, [_cells(run, row, others) for row in rows], width)


def _cells(run: Run, row: Row, others: list[str]) -> list[Span]:
    checkpoint, is_best = row.checkpoint, "best" in row.notes
    values = [advisor.value_at(run, name, checkpoint) for name in others]
    return [
        ("★" if is_best else "", "good bold"),
        (advisor.name_of(checkpoint), "bold" if is_best else ""),
        (f"{checkpoint.step:,}", ""),
        ("" if checkpoint.epoch is None else number(checkpoint.epoch), "dim"),
        ("" if row.value is None else number(row.value), "good bold" if is_best else "bold"),
        (str(row.rank or ""), ""),
        (percent(row.behind) if row.behind else "", "dim"),
        *(("" if value is None else number(value), "") for value in values),
        ("" if checkpoint.bytes is None else size(checkpoint.bytes), ""),
        (row.state, "" if checkpoint.exists and checkpoint.complete else "dim"),
        (", ".join(row.notes), "good" if _GOOD_NOTES.issuperset(row.notes) else "warning"),
    ]
