"""The leaderboard as a Markdown table."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from trainwatch._analysis.groups import groups_of
from trainwatch._analysis.ranking import ranked, ranking_metric_for
from trainwatch._model.run import Run
from trainwatch._reports.leaderboard import Board, lead_text
from trainwatch._reports.phrases import ranking_text
from trainwatch._text.formatting import plural, printable

_WIDEST_SETTING = 200
# An underscore inside a word starts no emphasis.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$!#]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=/)|(?<=www)\.")


def markdown(runs: Sequence[Run], now: float, group_by: str | None) -> str:
    by, groups = ranking_metric_for(runs), groups_of(runs, group_by)
    lines = [_inert(plural(len(runs), "run") + ranking_text(by.quantity, by.direction)) + "."]
    for order in [ranked(runs, by, groups)] * bool(groups) + [ranked(runs, by)]:
        board = Board(order, by, now, _WIDEST_SETTING)
        board.choose_settings(order)
        rows = [[text for text, _ in board.cells(row, row.name)] for row in order]
        lines += ["", *_table(board, rows)]
        if lead := lead_text(order, by, lambda row: row.name):
            lines += ["", _inert(lead)]
    return "\n".join([*lines, ""])


def _table(board: Board, rows: list[list[str]]) -> Iterator[str]:
    used = [(at, heading) for at, heading in enumerate(board.headings) if any(r[at] for r in rows)]
    yield _row([heading.title for _, heading in used])
    yield "|" + "".join("---:|" if heading.right else "---|" for _, heading in used)
    yield from (_row([row[at] for at, _ in used]) for row in rows)


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_inert, cells))} |"


def _inert(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
