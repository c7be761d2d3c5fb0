"""The checkpoints, and which to keep."""

from __future__ import annotations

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

_OTHER_METRICS = 3
_PRAISE = frozenset({"best", "best on disk", "last good"})


class CheckpointsView(ListView):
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
        self._of_run: str | None = None

    def _advice(self) -> Advice:
        advice = advisor.advise(self.run, self.session.best(self.run))
        if self._of_run != self.run.key and advice.rows:
            self._of_run = self.run.key
            kept = (i for i, row in enumerate(advice.rows) if row.checkpoint == advice.keep)
            self.index = next(kept, len(advice.rows) - 1)
        self.index = max(min(self.index, len(advice.rows) - 1), 0)
        return advice

    def draw(self, width: int, height: int) -> list[Line]:
        run, (rows, said, _) = self.run, self._advice()
        best = self.session.best(run)
        notes = [
            line
            for i, text in enumerate(said)
            for line in wrap(text, width - 3, "", ("   " if i else " ★ ", "good"))
        ]
        if rows:
            first, *others = rows[self.index].checkpoint.paths
            files = ", ".join([first, *(path.rpartition("/")[2] for path in others)])
            notes.append([(f"   {shorten(files, width - 4)}", "dim")])
        notes = notes[: max(height - 5, 0)]
        title = [(plural(len(rows), "checkpoint"), "bold")]
        if best:
            title.append(
                (
                    ranking_text(best.metric, best.direction),
                    "dim",
                )
            )
        if not rows:
            lines = box([[], *notes], width, min(height, len(notes) + 4), title)
            step = best.step if best else None
            return lines + self.chart_at(
                best.metric if best else None, step, width, height - len(lines)
            )
        others = [name for name in advisor.criteria(run) if not best or name != best.metric][
            :_OTHER_METRICS
        ]
        is_named = any(row.checkpoint.is_estimated for row in rows)
        headings = [
            Heading(" "),
            # A name that holds the step says nothing that the next column does not.
            Heading("checkpoint", elastic=True, optional=0 if is_named else 3),
            Heading("step", right=True),
            Heading("epoch", right=True, optional=1),
            Heading(shorten(best.metric, 20) if best else "", right=True),
            Heading("rank", right=True, optional=1),
            Heading("behind", right=True, optional=2),
            *(Heading(shorten(name, 20), right=True, optional=4) for name in others),
            Heading("size", right=True),
            Heading("state"),
            Heading(""),
        ]
        lines = table(headings, [_cells(run, row, others) for row in rows], width - 3)
        lines = self.listing(lines, title, width, min(height - len(notes), len(lines) + 2)) + notes
        step = rows[self.index].checkpoint.step
        return lines + self.chart_at(
            best.metric if best else None, step, width, height - len(lines)
        )

    def to_copy(self, run: Run) -> str:
        rows = self._advice().rows
        if not rows:
            return str(run.path)
        checkpoint = rows[self.index].checkpoint
        again, self._copied = (
            self._copied == checkpoint,
            None if self._copied == checkpoint else checkpoint,
        )
        return advisor.resume_argument(checkpoint) if again else checkpoint.path

    def do_open(self) -> None:
        if rows := self._advice().rows:
            self.session.go_to(rows[self.index].checkpoint.step)
            self.session.view = "Overview"

    def do_next_metric(self) -> None:
        self._turn(1)

    def do_previous_metric(self) -> None:
        self._turn(-1)

    def do_direction(self) -> None:
        if best := self.session.best(self.run):
            self.session.criterion = Criterion(
                best.metric, "max" if best.direction == "min" else "min"
            )

    def _turn(self, way: int) -> None:
        best, names = self.session.best(self.run), advisor.criteria(self.run)
        names = [name for name in names if self.run.series[name].extremes.lowest]
        if names:
            index = names.index(best.metric) + way if best and best.metric in names else 0
            self.session.criterion = Criterion(names[index % len(names)])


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
        (", ".join(row.notes), "good" if _PRAISE.issuperset(row.notes) else "warning"),
    ]
