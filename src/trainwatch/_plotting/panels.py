"""Which curves, marks and words make up the chart of a run's metric."""

from __future__ import annotations

from collections.abc import Sequence

from trainwatch._analysis.compare import short_names
from trainwatch._model.metrics import Kind
from trainwatch._model.run import Run
from trainwatch._model.series import Series
from trainwatch._model.training import Training
from trainwatch._plotting.chart import Curve, Mark
from trainwatch._plotting.xaxis import Mapping
from trainwatch._text.formatting import exact, number
from trainwatch._text.spans import Line, shorten, text_width, width_of

_OWN_AXIS, _COLOUR_COUNT = 20, 8
_VISIBLE_SHARE = 0.15
_COLOURS = {
    Kind.TRAIN_LOSS: "c0",
    Kind.EVAL_LOSS: "c1",
    Kind.TASK: "c2",
    Kind.LEARNING_RATE: "c3",
    Kind.GRAD_NORM: "c4",
}


def main_names(run: Run) -> tuple[str, ...]:
    """Loss with each evaluation set's. For a policy, whose loss says little, reward."""
    trained, held_out = run.roles.loss, run.evaluation_losses
    if run.training is Training.REINFORCEMENT and run.objective:
        trained, held_out = run.roles.reward, list(filter(None, [run.roles.eval_reward]))
    main, others = run.get(trained), [run.series[name] for name in held_out]
    if main:
        # One that counts epochs cannot share an axis with one that counts steps.
        others = [s for s in others if len(s) <= 2 or s.last.step * _OWN_AXIS >= main.last.step]
    return tuple(s.name for s in (main, *others) if s) or tuple(run.by_prominence[:1])


def own_curves(run: Run, names: Sequence[str], mapping: Mapping) -> list[Curve]:
    """Curves that share a chart each have a colour of their own."""
    colours = [f"c{index % _COLOUR_COUNT}" for index in range(len(names))]
    if len(names) == 1:
        colours = [_COLOURS.get(run.kind_of(names[0]), "c5")]
    return [
        Curve(run.series[name], colour, mapping, evaluation=run.is_evaluation(name))
        for name, colour in zip(names, colours, strict=True)
    ]


def marks_of(run: Run, names: Sequence[str]) -> list[Mark]:
    main = main_names(run)[:1] == tuple(names[:1])
    marks = [Mark(step, "↻", "dim") for step in run.resumes]
    for alert in sorted(run.alerts, key=lambda alert: alert.is_warning_or_worse):
        if alert.metric in names or (main and alert.is_warning_or_worse):
            marks.append(
                Mark(
                    alert.marked_step,
                    "!" if alert.is_warning_or_worse else "i",
                    f"{alert.severity} bold",
                )
            )
    if run.best and run.best.metric in names:
        marks.append(Mark(run.best.step, "★", "good bold", run.best.value))
    return marks


def hidden_rise(run: Run, name: str) -> tuple[float, float] | None:
    """The range that shows an evaluation's turn for the worse, if its early fall dwarfs that."""
    series, is_alerted = run.get(name), any(alert.metric == name for alert in run.active_alerts)
    lowest, highest, non_finite = series.extremes if series and is_alerted else (None, None, 0)
    if not (series and lowest and highest) or non_finite or run.kind_of(name) != Kind.EVAL_LOSS:
        return None
    rise = float(series.between(lowest.step, series.last.step).max()) - lowest.value
    top = max(highest.value, loss.first.value if (loss := run.get(run.roles.loss)) else 0)
    is_hidden = 0 < rise < _VISIBLE_SHARE * (top - lowest.value)
    return (lowest.value, lowest.value + rise) if is_hidden else None


def reading(
    series: Series, cursor: int | None, in_full: bool = True, digits: int | None = 6
) -> str:
    """The last value, or the raw value nearest the cursor: to so many digits, or exactly."""
    if cursor is None:
        return number(series.last.value)
    point = series.nearest(cursor)
    if not in_full:
        return "~" * (point.step != cursor) + number(point.value)
    text = exact(point.value if digits is None else float(f"{point.value:.{digits}g}"))
    return text + (f" @{point.step:,}" if point.step != cursor else "")


def title_of(run: Run, curves: Sequence[Curve], cursor: int | None, width: int) -> Line:
    title: Line = []
    for curve in curves:
        value = reading(curve.series, cursor)
        if text_width(curve.series.name + value) + width_of(title) + 8 > width:
            value = reading(curve.series, cursor, in_full=False)
        room = width - 5 - width_of(title) - text_width(value)
        if title and room < text_width(curve.series.name) + 3:
            return _legend(curves, width) or title
        title += [(" · ", "dim")] if title else []
        title += [
            (shorten(curve.series.name, max(room, 6)), f"{curve.colour} bold"),
            (f" {value}", ""),
        ]
    best = run.best
    if cursor is None and best and any(curve.series.name == best.metric for curve in curves):
        note = f" (best {'save ' * best.among_checkpoints}{number(best.value)} at {best.step:,})"
        title += [(note, "dim")] if width_of(title) + len(note) + 4 <= width else []
    return title


def _legend(curves: Sequence[Curve], width: int) -> Line | None:
    """Where there is no room for each value, each curve still needs its name."""
    names = short_names([curve.series.name for curve in curves], 0)
    parts = ([(name, f"{c.colour} bold")] for name, c in zip(names, curves, strict=True))
    legend = [span for part in parts for span in ((" · ", "dim"), *part)][1:]
    return legend if width_of(legend) + 4 <= width else None
