"""Everything that matters, on one screen."""

from __future__ import annotations

from trainwatch._analysis import advisor
from trainwatch._model import metrics
from trainwatch._model.metrics import Kind
from trainwatch._model.problem import ProblemKind
from trainwatch._model.roles import reward_parts
from trainwatch._model.training import Training, charts_of, featured_in
from trainwatch._plotting.panels import hidden_rise, main_names
from trainwatch._text.spans import Line, box, first_lines, wrap
from trainwatch._tui import gpu_panel
from trainwatch._tui.session import Session
from trainwatch._tui.step_table import latest_steps
from trainwatch._tui.views.chart_grid import Panel
from trainwatch._tui.views.exploring import ChartView
from trainwatch._tui.views.verdict_lines import verdict_lines
from trainwatch._tui.views.waiting import ways_to_go_live

_LATEST_ROWS = 5
_MOST_REWARD_PARTS = 3
# An objective with fewer points is no curve yet, and leaves the large chart to the loss.
_LEAST_POINTS = 3
_DOUBTS = (ProblemKind.GUESS, ProblemKind.UNMET_CORRECTION)


class OverviewView(ChartView):
    hints = (
        ("left right", "cursor"),
        ("zoom_in zoom_out", "zoom"),
        ("smooth_more", "smooth"),
        ("log_scale", "log"),
        ("mark", "compare"),
        ("filter", "filter"),
        ("open", "enlarge"),
        ("x_axis", "x axis"),
        ("clip", "clip"),
        ("go_to_step", "step"),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._room = 3

    def panels(self) -> list[Panel]:
        run = self.run
        main, displaced = self._large_and_displaced()
        pins = [series.name for series in map(run.find, self.session.pins) if series]
        charts = [self._reward_parts(), *charts_of(run.training, run.roles)]
        featured = [*featured_in(run.training, run.roles), *charts[0]]
        rest = [
            name
            for name in run.by_prominence
            if name not in main and (name in featured or run.kind_of(name) != Kind.BOOKKEEPING)
        ]
        # A correctness that never moves is the one constant that people need to see.
        moving = [n for n in rest if n == run.roles.correctness or not run.series[n].is_constant]
        own = [
            shown
            for chart in (displaced, *charts)
            if (shown := tuple(n for n in chart if n in moving))
        ]
        if self._is_overlaid:  # Each curve of a chart is then another run's.
            own = [(name,) for chart in own for name in chart]
        in_own = {name for chart in own for name in chart}
        # Task metrics lead, but leave room for the learning rate and the gradient norm.
        kept = [name for name in (run.roles.learning_rate, run.roles.grad_norm) if name in moving]
        tasks = [name for name in moving if run.is_score(name) and name not in in_own]
        tasks.sort(key=metrics.is_precision_or_recall)
        taken = len(pins) + len(own)
        first = tasks[: max(self._room - taken - len(kept), 2 - taken, 0)]
        # Beside the whole fall of the loss, a turn for the worse may be too small to see.
        turned = [name for name in main_names(run)[1:] if hidden_rise(run, name)][:1]
        leading = [(name,) for name in (*turned, *(pin for pin in pins if pin not in main))]
        others = [(name,) for name in (*first, *kept, *moving) if name not in in_own]
        panels: list[Panel] = list(dict.fromkeys([main, *leading, *own, *others]))
        return panels[: 1 + self._room] if main else []

    @property
    def _is_overlaid(self) -> bool:
        return self.session.marked not in ([], [self.run])

    def _large_and_displaced(self) -> tuple[Panel, Panel]:
        """Returns the large chart, which has the objective, and the losses that have made way."""
        run, best = self.run, self.session.best(self.run)
        usual, objective = main_names(run), run.get(best.metric if best else run.objective)
        large = usual[:1] if self._is_overlaid else usual
        is_curve = objective and len(objective) >= _LEAST_POINTS and not objective.is_constant
        if objective and is_curve and objective.name not in large:
            large = (objective.name,)
        return large, tuple(name for name in usual if name not in large)

    def _reward_parts(self) -> Panel:
        run = self.run
        parts = (
            reward_parts(run.series, run.roles) if run.training is Training.REINFORCEMENT else []
        )
        shown = [n for n in parts if n == run.roles.correctness or not run.series[n].is_constant]
        # A lone part is the whole reward again.
        return tuple(shown[:_MOST_REWARD_PARTS]) if len(parts) > 1 else ()

    def arrange(self, top: int, width: int, height: int) -> list[Line]:
        run = self.run
        notes = self._notes(width, height)[: max(height - 5, 1)]
        room = height - len(notes)
        if not run.series:
            return self._without_metrics(width, room) + notes
        across = max(min(width // 26, 3), 1) if width < 150 else 4
        self._room = (
            0
            if room < 12
            else across
            * (2 if room >= 34 or (room >= 17 and len(self.session.pins) > across) else 1)
        )
        main, *small = self.panels()
        rows = [small[start : start + across] for start in range(0, len(small), across)]
        if len(rows) == 2:
            rows = [small[: (len(small) + 1) // 2], small[(len(small) + 1) // 2 :]]
        latest = _LATEST_ROWS + 3 if room >= 32 else 0
        each = min(max((room - latest) // (3 + len(rows) // 2), 6 if len(rows) < 2 else 5), 11)
        lines = self.row([main], top, width, room - latest - each * len(rows))
        for row in rows:
            lines += self.row(row, top + len(lines), width, each)
        if latest:
            steps = latest_steps(run, _LATEST_ROWS, width - 3)
            lines += box(
                [[(" ", ""), *line] for line in steps], width, latest, [("Latest steps", "bold")]
            )
        return lines + notes

    def _notes(self, width: int, height: int) -> list[Line]:
        run = self.run
        lines = first_lines(verdict_lines(run, width - 1), 2, width)
        doubts = (p for p in run.problems if p.kind in _DOUBTS)
        if doubt := next(doubts, None):
            text = f"{doubt.message[:1].upper()}{doubt.message[1:]}."
            lines += first_lines(
                wrap(text, width - 1, "warning", (" ? ", "warning bold")), 2, width
            )
            if doubt.hint:
                lines += first_lines(wrap(doubt.hint, width - 1, "accent", ("   ", "")), 1, width)
        best = self.session.best(run)
        if advisor.has_advice(run, best):
            advice = advisor.in_words(run, best, urgent_first=True)[0]
            said = wrap(" ".join(advice), width - 1, "", (" ★ ", "good bold"))
            said = _emphasised(said, len(advice[0].partition(";")[0]) if advice else 0)
            lines += first_lines(said, 2 if height < 30 else 3, width)
        if run.timing.checkpoints_only and not run.ended:
            lines.append(
                [
                    (" ● ", "dim"),
                    ("Be live between saves: ", "dim"),
                    ("trainwatch-run", "accent"),
                    (" python train.py; more ways in 7", "dim"),
                ]
            )
        return lines + gpu_panel.strip(self.session.snapshot.gpus_of(run), run, width)

    def _without_metrics(self, width: int, height: int) -> list[Line]:
        run = self.run
        text = (
            "This run logged no metrics."
            if run.ended
            else "No metrics yet. Trainer buffers what it prints, and writes its state at saves."
        )
        causes = [p.with_hint for p in run.problems if p.kind is ProblemKind.NO_METRICS]
        if run.status == "queued":
            return box(
                [[], [(" The job has not started.", "")]], width, height, [("Metrics", "bold")]
            )
        text = f"No metrics{'' if run.ended else ' yet'}: {causes[0]}." if causes else text
        lines = [[], *wrap(text, width - 4, "", (" ", ""))]
        if not (run.ended or causes):
            lines += [[], *([(" ", ""), *line] for line in ways_to_go_live(width - 4))]
        elif run.tail:
            lines += [
                [],
                *([(f" {line}", "dim")] for line in run.tail[-max(height - len(lines) - 3, 1) :]),
            ]
        return box(lines, width, height, [("Metrics", "bold")])

    def do_first(self) -> None:
        if self.selected:
            self.session.go_to(self.run.series[self.selected[0]].first.step)

    def do_last(self) -> None:
        self.session.viewport.follow()


def _emphasised(lines: list[Line], count: int) -> list[Line]:
    """Makes the first `count` characters of a wrapped text bold."""
    found = []
    for lead, (text, style) in lines:
        found.append([lead, (text[:count], "bold"), (text[count:], style)])
        count = max(count - len(text) - 1, 0)
    return found
