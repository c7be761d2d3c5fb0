"""`--once`: one run in full, or the leaderboard of several."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trainwatch._alerts.rules.sweep import BEHIND
from trainwatch._analysis import advisor, compare, retention
from trainwatch._analysis.axes import axis_for
from trainwatch._analysis.branches import Branches
from trainwatch._analysis.contenders import Contender
from trainwatch._analysis.effects import study_of
from trainwatch._analysis.groups import groups_of
from trainwatch._analysis.ranking import ranked, ranking_metric_for
from trainwatch._analysis.verdict import verdict_of
from trainwatch._model.axis import BY_STEP, mapping_for
from trainwatch._model.metrics import SYSTEM
from trainwatch._model.run import Run
from trainwatch._model.snapshot import Snapshot
from trainwatch._reports import phrases
from trainwatch._reports.baseline_text import changes_text, parent_text
from trainwatch._reports.effects_text import sentences
from trainwatch._reports.hiding import hidden_text, without_hidden
from trainwatch._reports.lead import lead_text
from trainwatch._reports.leaderboard import Board
from trainwatch._reports.retention_text import disk_text
from trainwatch._reports.timeline_table import has_history, timeline_lines
from trainwatch._text.formatting import number, plural
from trainwatch._text.spans import flow, plain, table, wrap

_CHART_HEIGHT = 14
_MOST_METRICS = 12
_MOST_ALERTS = 10
_MOST_MOMENTS = 20


def summary(
    snapshot: Snapshot, now: float, width: int, group_by: str | None = None
) -> Iterator[str]:
    (runs, hidden), width = (
        without_hidden(snapshot.runs, snapshot.baseline),
        min(max(width, 40), 140),
    )
    yield from (
        _one(runs[0], now, width)
        if len(runs) == 1
        else _several(runs, now, width, group_by, snapshot.baseline)
    )
    for run in runs:
        if text := phrases.notes_text(run):
            yield from _wrapped(f"{run.name}: {text}", width)
    if hidden:
        yield from _wrapped(hidden_text(hidden), width)
    decisions = retention.decide(snapshot)
    if any(decision.is_spare for decision in decisions):
        text = disk_text(decisions, snapshot.free_bytes.values())
        yield from _wrapped(f"{text} --print spare lists them.", width)
    for run in snapshot.runs:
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
    yield from filter(None, [phrases.job_text(run, now)])
    if run.series:
        yield from _chart(run, width)
        names = [n for n in run.by_prominence if n != "epoch" and not n.startswith(SYSTEM)]
        names = names[:_MOST_METRICS]
        values = ([(f"{name} {number(run.series[name].last.value)}", "")] for name in names)
        yield from map(plain, flow(values, width, "   "))
    yield ""
    if not run.alarming:
        yield from _wrapped(verdict_of(run, with_note=False).text, width)
    alerts = sorted(run.alerts, key=lambda alert: (not alert.active, not alert.is_warning_or_worse))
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
    if advisor.has_advice(run, run.best):
        for line in advisor.in_words(run, run.best)[0]:
            yield from _wrapped(line, width)
    if has_history(run):
        yield ""
        yield from (plain(line).rstrip() for line in timeline_lines(run, width, _MOST_MOMENTS))
    if run.timing.checkpoints_only and not run.ended:
        yield "To see every log as it happens, start the job with trainwatch-run."


def _chart(run: Run, width: int) -> Iterator[str]:
    from trainwatch._plotting import chart, panels

    names = panels.main_names(run)
    axis = axis_for([run]).name
    curves = panels.own_curves(run, names, mapping_for(run, axis) or BY_STEP)
    title = panels.title_of(run, curves, None, width)
    drawn = chart.draw(
        curves, panels.marks_of(run, names), chart.Look(axis), (width, _CHART_HEIGHT), title
    )
    return map(plain, drawn.lines)


def _several(
    runs: Sequence[Run], now: float, width: int, group_by: str | None, baseline: Run | None
) -> Iterator[str]:
    by, groups = ranking_metric_for(runs), groups_of(runs, group_by)
    yield f"{len(runs):,} runs by {'lowest' if by.direction == 'min' else 'highest'} {by.quantity}"
    names = dict(
        zip((r.key for r in runs), compare.short_names([r.name for r in runs], 40), strict=True)
    )

    def name_of(row: Contender) -> str:
        return row.name if row.is_group else names[row.runs[0].key]

    for index, order in enumerate([ranked(runs, by, groups)] * bool(groups) + [ranked(runs, by)]):
        board = Board(order, by, now, baseline=baseline)
        board.choose_settings(order)
        rows = [board.cells(row, name_of(row)) for row in order]
        yield from [""] * index
        yield from (plain(line).rstrip() for line in table(board.headings, rows, width))
        if lead := lead_text(order, by, name_of):
            yield from _wrapped(lead, width)
    if effects := " ".join(sentences(study_of(runs, by))):
        yield from _wrapped(effects, width)
    yield from _relations(runs, baseline, names, width)
    is_warning_or_worse = [
        (run, alert)
        for run in runs
        for alert in run.alerts
        if alert.active and (alert.is_warning_or_worse or alert.rule == BEHIND.name)
    ]
    if is_warning_or_worse:
        yield ""
    for run, alert in is_warning_or_worse:
        mark = phrases.SEVERITY_MARKS[alert.severity].ljust(3)
        yield from _wrapped(f"{names[run.key]}: {phrases.alert_text(alert)}", width, mark)


def _relations(
    runs: Sequence[Run], baseline: Run | None, names: dict[str, str], width: int
) -> Iterator[str]:
    """Says which runs are branches, and what each has changed from the baseline."""
    branches = Branches(runs)
    for run in runs:
        if parent := branches.parent_of(run):
            origin = parent_text(names[parent.run.key], parent.step)
            yield from _wrapped(f"{names[run.key]} {origin}.", width)
    if baseline:
        yield ""
        yield from _wrapped(f"Changes from the baseline, {baseline.name}:", width)
        for run in runs:
            if run.key != baseline.key:
                yield from _wrapped(f"{names[run.key]}: {changes_text(run, baseline)}", width, "  ")
