"""Lays out the page: the leaderboard, the charts, the verdicts and notes, and the settings."""

from __future__ import annotations

import base64
import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from importlib import resources

from trainwatch._analysis import advisor
from trainwatch._analysis.compare import labels_of
from trainwatch._analysis.contenders import Contender
from trainwatch._analysis.effects import study_of
from trainwatch._analysis.groups import groups_of
from trainwatch._analysis.ranking import RankingMetric, ranked, ranking_metric_for
from trainwatch._analysis.settings import differing_settings, setting_text, telling_settings
from trainwatch._analysis.verdict import verdict_of
from trainwatch._hook.masking import mask_text
from trainwatch._model.axis import mapping_for
from trainwatch._model.run import Run
from trainwatch._reports import phrases
from trainwatch._reports.baseline_text import changes_text
from trainwatch._reports.effects_text import sentences
from trainwatch._reports.lead import lead_text
from trainwatch._reports.leaderboard import Board
from trainwatch._reports.page.curves import Charts, charts_of, metric_title
from trainwatch._reports.page.markup import Child, Markup, tag
from trainwatch._text.formatting import listing, plural
from trainwatch._text.spans import shorten

# The charts get what the text leaves of this, and never less than the least.
_MOST_BYTES, _LEAST_FOR_CHARTS = 4_600_000, 1_000_000
# A setting's value is cut to this, or to its share of the room for all of them.
_WIDEST_VALUE, _NARROWEST_VALUE, _ROOM_FOR_VALUES = 300, 24, 300_000
_MOST_SETTINGS, _MOST_SHARED, _MOST_ON_THE_BOARD = 200, 1000, 5
_MOST_ALERTS, _MOST_NAMES = 5, 12
_LONG_NAME = 28
# page.css has this many colours. Runs further down the ranking are grey.
_COLOURS = 10
_MOST_COLOURED = 2 * _COLOURS


def page(
    runs: Sequence[Run],
    now: float,
    group_by: str | None,
    baseline: Run | None = None,
    hidden: int = 0,
) -> str:
    """Returns the whole page. `hidden` is the number of runs that the user has left out."""
    return _Page(runs, now, group_by, baseline).html(hidden)


class _Page:
    """The runs in the order of their ranking, each with the colour and name that it goes by."""

    def __init__(
        self, runs: Sequence[Run], now: float, group_by: str | None, baseline: Run | None
    ) -> None:
        self._baseline = baseline
        self._now, self._by = now, ranking_metric_for(runs)
        self._order = ranked(runs, self._by)
        groups = groups_of(runs, group_by)
        self._grouped = ranked(runs, self._by, groups) if groups else []
        self._runs = [row.runs[0] for row in self._order]
        self._places = {run: place for place, run in enumerate(self._runs)}
        self._names = dict(zip(self._runs, labels_of(self._runs, _LONG_NAME), strict=True))
        # The seeds of a group share a colour, unless there is nothing else to tell them from.
        rows = self._grouped if len(self._grouped) > 1 else self._order
        self._colours = {run: _colour(rank) for rank, row in enumerate(rows) for run in row.runs}
        if baseline:
            self._colours[baseline] = "ink dashed"

    def html(self, hidden: int) -> str:
        style, script = _asset("page.css"), _asset("page.js")
        title = _title(self._runs)
        before = [self._header(title, hidden), self._leaderboard()]
        after = [self._verdicts(), self._settings()]
        legend = self._legend()
        used = sum(len(part.encode()) for part in (style, script, legend, *before, *after))
        charts = charts_of(self._runs, self._by, max(_MOST_BYTES - used, _LEAST_FOR_CHARTS))
        policy = (
            f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
            "img-src data:; base-uri 'none'; form-action 'none'"
        )
        head = Markup(
            '<meta charset="utf-8">'
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            '<link rel="icon" href="data:,">'
        )
        body = tag(
            "body",
            tag("main", before, self._charts(legend, charts), after),
            tag("script", Markup(charts.json), type="application/json", id="data"),
            tag("script", script),
        )
        whole = tag(
            "html", tag("head", head, tag("title", title), tag("style", style)), body, lang="en"
        )
        return f"<!doctype html>\n{whole}\n"

    def _header(self, title: str, hidden: int) -> Markup:
        count = plural(len(self._runs), "run")
        if any(row.members for row in self._order):
            count += phrases.ranking_text(metric_title(self._by.quantity), self._by.direction)
        left_out = f" · {plural(hidden, 'hidden run')} left out" if hidden else ""
        when = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(self._now))
        return tag(
            "header",
            tag("h1", title),
            tag("p", f"{count}{left_out} · as of {when} · made by trainwatch", class_="dim"),
        )

    def _leaderboard(self) -> Markup:
        parts: list[Child] = []
        for order in filter(None, (self._grouped, self._order)):
            if lead := lead_text(order, self._by, self._name_of):
                parts.append(tag("p", lead, class_="lead"))
            parts.append(self._board(order, self._by))
        if effects := " ".join(sentences(study_of(self._runs, self._by))):
            parts.append(tag("p", effects))
        return tag("section", tag("h2", "Leaderboard"), parts, id="leaderboard")

    def _name_of(self, row: Contender) -> str:
        return row.name if row.is_group else self._names[row.runs[0]]

    def _board(self, order: Sequence[Contender], by: RankingMetric) -> Markup:
        board = Board(order, by, self._now, _LONG_NAME, self._baseline)
        board.choose_settings(order)
        del board.settings[_MOST_ON_THE_BOARD:]
        cells = [board.cells(row, self._name_of(row)) for row in order]
        used = [(at, one) for at, one in enumerate(board.headings) if any(c[at][0] for c in cells)]
        headings = [tag("th", one.title, class_="right" * one.right) for _, one in used]
        rows = []
        for row, own in zip(order, cells, strict=True):
            rest = (
                tag("td", own[at][0], class_=f"{own[at][1]}{' right' * one.right}".strip())
                for at, one in used[1:]
            )
            first = self._swatch(row.runs[0])
            if row.is_group:
                name = tag("td", first, own[0][0])
            else:
                link = tag("a", own[0][0], href=f"#run-{self._places[row.runs[0]]}")
                name = tag("td", first, link, _labels(row.runs[0].notes.labels))
            rows.append(tag("tr", name, rest))
        return _table(headings, rows)

    def _swatch(self, run: Run) -> Markup:
        return tag("span", class_=f"swatch {self._colours[run]}")

    def _legend(self) -> Markup:
        settings = telling_settings([[run] for run in self._runs], 3)
        buttons = (
            tag(
                "button",
                self._swatch(run),
                self._names[run],
                title=", ".join(shorten(pair, 2 * _LONG_NAME) for pair in told),
                data_colour=self._colours[run],
                aria_pressed="true",
            )
            for run, told in zip(self._runs, settings, strict=True)
        )
        return tag("div", buttons, id="legend")

    def _charts(self, legend: Markup, charts: Charts) -> Markup:
        axis = self._by.axis
        remarks = [
            "Point at a chart for its values, and drag to zoom. Click a name to hide its run."
        ]
        if charts.is_reduced:
            remarks.append(
                "Long curves are averaged over short stretches, and the shading spans the lowest "
                "and the highest value of each, so every spike shows."
            )
        if lacking := [self._names[run] for run in self._runs if not mapping_for(run, axis)]:
            remarks.append(f"Not drawn, for lack of {metric_title(axis)}: {_some(lacking)}.")
        if charts.unshown:
            remarks.append(f"There was no room for {_some(charts.unshown)}.")
        return tag(
            "section",
            tag("h2", "Curves"),
            tag("noscript", tag("p", "The charts need JavaScript. Open this file in a browser.")),
            legend,
            tag("div", id="charts", data_axis=metric_title(axis)),
            tag("p", " ".join(remarks), class_="dim"),
        )

    def _verdicts(self) -> Markup:
        cards = tag("div", map(self._card, self._runs), class_="cards")
        return tag("section", tag("h2", "Verdicts and notes"), cards)

    def _card(self, run: Run) -> Markup:
        verdict = verdict_of(run)
        status = f"{phrases.STATUS_MARKS[run.status]} {run.status}"
        facts = filter(None, (phrases.step_text(run), phrases.eta_text(run, self._now)))
        mark = "✓ " if verdict.is_well else ""
        notes = dict.fromkeys([run.notes.note, run.tracking.note if run.tracking else ""])
        baseline = self._baseline
        changes = changes_text(run, baseline) if baseline and run is not baseline else ""
        advice = advisor.in_words(run, run.best)[0] if advisor.has_advice(run, run.best) else []
        return tag(
            "article",
            tag("h3", self._swatch(run), run.name, _labels(run.labels)),
            tag(
                "p", tag("span", status, class_=run.status), " · ", " · ".join(facts), class_="dim"
            ),
            (tag("blockquote", note) for note in notes if note),
            tag("p", tag("b", mark, class_="good"), verdict.text, class_=verdict.severity or ""),
            tag("p", " ".join(advice), class_="dim") if advice else "",
            tag("p", f"Against the baseline: {changes}", class_="dim") if changes else "",
            tag("ul", _troubles(run)),
            id=f"run-{self._places[run]}",
        )

    def _settings(self) -> Markup:
        """Tabulates the settings that differ, and folds away those that all the runs share."""
        runs = self._runs
        differing = differing_settings(runs)
        values = {name: value for run in runs for name, value in run.config.items()}
        alike = [n for n, v in values.items() if all(run.config.get(n, v) == v for run in runs)]
        shared = sorted(name for name in alike if all(name in run.config for run in runs))
        # A setting that only some runs record may be just what sets those apart.
        differing += sorted(set(alike).difference(shared))
        parts: list[Child] = []
        if names := differing[:_MOST_SETTINGS]:
            share = _ROOM_FOR_VALUES // (len(names) * len(runs))
            width = min(max(share, _NARROWEST_VALUE), _WIDEST_VALUE)
            headings = [tag("th", "run"), *(tag("th", shorten(n, _WIDEST_VALUE)) for n in names)]
            rows = (
                tag(
                    "tr",
                    tag("td", self._swatch(run), self._names[run]),
                    (tag("td", _value(run, name, width)) for name in names),
                )
                for run in runs
            )
            parts += [_table(headings, list(rows)), _more(differing, _MOST_SETTINGS)]
        if shared:
            pairs = (
                [tag("dt", shorten(n, _WIDEST_VALUE)), tag("dd", _value(runs[0], n, _WIDEST_VALUE))]
                for n in shared[:_MOST_SHARED]
            )
            what = plural(len(shared), "setting") + (" that all share" if len(runs) > 1 else "")
            more = _more(shared, _MOST_SHARED)
            parts.append(tag("details", tag("summary", what), tag("dl", pairs), more))
        return tag("section", tag("h2", "Settings"), parts, id="settings") if parts else Markup()


def _troubles(run: Run) -> Iterator[Markup]:
    """Yields the warnings that the verdict does not quote, and the problems with its files."""
    others = (a for a in run.alerts if a.is_warning_or_worse and a is not run.worst_alert)
    texts = [
        phrases.alert_text(alert) + ("" if alert.active else " (resolved)")
        for alert in sorted(others, key=lambda alert: not alert.active)
    ]
    problems = [f"{mask_text(os.path.basename(p.path))}: {p.message}" for p in run.problems]
    for found, what in ((texts, "more warning"), (problems, "more problem")):
        yield from (tag("li", text) for text in found[:_MOST_ALERTS])
        if len(found) > _MOST_ALERTS:
            yield tag("li", plural(len(found) - _MOST_ALERTS, what))


def _table(headings: Sequence[Markup], rows: Sequence[Markup]) -> Markup:
    table = tag("table", tag("thead", tag("tr", headings)), tag("tbody", rows))
    return tag("div", table, class_="scrolls")


def _labels(labels: Sequence[str]) -> list[Markup]:
    return [tag("span", shorten(label, 3 * _LONG_NAME), class_="label") for label in labels]


def _value(run: Run, name: str, width: int) -> str:
    return shorten(setting_text(run.config[name]), width) if name in run.config else "-"


def _more(names: Sequence[str], most: int) -> str:
    return tag("p", f"Not listed: {_some(names[most:])}.", class_="dim") if names[most:] else ""


def _some(names: Sequence[str]) -> str:
    rest = [f"{len(names) - _MOST_NAMES:,} more"] if len(names) > _MOST_NAMES else []
    return listing([*names[:_MOST_NAMES], *rest])


def _colour(rank: int) -> str:
    if rank >= _MOST_COLOURED:
        return "grey"
    return f"c{rank % _COLOURS}" + (" dashed" if rank >= _COLOURS else "")


def _title(runs: Sequence[Run]) -> str:
    """Returns the run's name, or else that of the folder that holds them all."""
    if len(runs) == 1:
        return runs[0].name
    folder = os.path.commonpath([os.path.join(os.sep, run.path) for run in runs])
    return mask_text(os.path.basename(folder)) or "Training runs"


def _asset(name: str) -> Markup:
    return Markup(resources.files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _digest(text: str) -> str:
    """Returns the source expression by which the page's policy allows this one script or style."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
