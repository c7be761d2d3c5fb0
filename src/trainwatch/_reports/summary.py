"""`--once`: one run in full, or the leaderboard of several."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trainwatch._analysis import advisor, compare
from trainwatch._analysis.verdict import verdict_of
from trainwatch._model.run import Run
from trainwatch._reports import leaderboard, phrases
from trainwatch._reports.timeline_table import has_history, timeline_lines
from trainwatch._text.formatting import number, plural
from trainwatch._text.spans import flow, plain, table, wrap

_CHART_HEIGHT = 14
_MOST_METRICS = 12
_MOST_ALERTS = 10
_MOST_MOMENTS = 20


def summary(runs: Sequence[Run], now: float, width: int) -> Iterator[str]:
    width = min(max(width, 40), 140)
    yield from _one(runs[0], now, width) if len(runs) == 1 else _several(runs, now, width)
    for run in runs:
        for problem in run.problems:
            yield f"problem: {problem}"


def _wrapped(text: str, width: int, lead: str = "") -> Iterator[str]:
    return map(plain, wrap(text, width, lead=(lead, "")))


def _one(run: Run, now: float, width: int) -> Iterator[str]:
    status = f"{phrases.STATUS_MARKS[run.status]} {run.status}"
    progress = (phrases.step_text(run), phrases.progress_text(run), phrases.epoch_text(run))
    yield "  ".join(filter(None, (run.name, status, *progress)))
    pace = (phrases.rate_text(run), phrases.eta_text(run, now), phrases.age_text(run, now))
    yield "  ".join(filter(None, pace))
    if run.series:
        yield from _chart(run, width)
        names = [name for name in run.by_prominence if name != "epoch"][:_MOST_METRICS]
        values = ([(f"{name} {number(run.series[name].last.value)}", "")] for name in names)
        yield from map(plain, flow(values, width, "   "))
    yield ""
    if not run.alarming:
        yield from _wrapped(verdict_of(run, with_note=False).text, width)
    alerts = sorted(run.alerts, key=lambda alert: (not alert.active, not alert.loud))
    for alert in alerts[:_MOST_ALERTS]:
        state = alert.severity + ("" if alert.active else ", resolved")
        yield from _wrapped(
            f"{alert.rule} ({state}): {alert.message}",
            width,
            phrases.SEVERITY_MARKS[alert.severity].ljust(3),
        )
        if alert.active:
            yield from _wrapped(alert.advice, width, "   ")
    if len(alerts) > _MOST_ALERTS:
        yield f"   and {plural(len(alerts) - _MOST_ALERTS, 'more alert')}; --json lists them"
    if run.best or run.checkpoints:
        for line in advisor.advise(run, run.best).lines:
            yield from _wrapped(line, width)
    if has_history(run):
        yield ""
        yield from (plain(line).rstrip() for line in timeline_lines(run, width, _MOST_MOMENTS))
    if run.timing.saves_only and not run.ended:
        yield "To see every log as it happens, start the job with trainwatch-run."


def _chart(run: Run, width: int) -> Iterator[str]:
    from trainwatch._plotting import chart, panels
    from trainwatch._plotting.xaxis import Mapping

    names = panels.main_names(run)
    curves = panels.own_curves(run, names, Mapping())
    title = panels.title_of(run, curves, None, width)
    drawn = chart.draw(
        curves, panels.marks_of(run, names), chart.Look(), (width, _CHART_HEIGHT), title
    )
    return map(plain, drawn.lines)


def _several(runs: Sequence[Run], now: float, width: int) -> Iterator[str]:
    chosen = {run.best.metric if run.best else None for run in runs}
    common = chosen.pop() if len(chosen) == 1 else None
    quantity = common or next(iter(compare.shared_quantities(runs)), "loss")
    direction = (
        runs[0].best.direction if common and runs[0].best else compare.direction_for(runs, quantity)
    )
    yield f"{len(runs):,} runs by {'lowest' if direction == 'min' else 'highest'} {quantity}"
    names = dict(
        zip((r.key for r in runs), compare.short_names([r.name for r in runs], 40), strict=True)
    )
    rows = [
        leaderboard.cells(s, names[s.run.key], now)
        for s in compare.standings(runs, quantity, direction)
    ]
    yield from (plain(line).rstrip() for line in table(leaderboard.HEADINGS, rows, width))
    loud = [(run, alert) for run in runs for alert in run.alerts if alert.active and alert.loud]
    if loud:
        yield ""
    for run, alert in loud:
        mark = phrases.SEVERITY_MARKS[alert.severity].ljust(3)
        yield from _wrapped(f"{names[run.key]}: {phrases.alert_text(alert)}", width, mark)
