"""Notices that another library's model has taken over, as in a script that blends several boosters.

[500]   valid_0's rmse: 0.52
[600]   valid_0's rmse: 0.51
0:      learn: 0.82  test: 0.83     The count begins again, with none of the same results.
"""

from __future__ import annotations

from trainwatch._formats.console.grammar.layout import MetricConfidence
from trainwatch._formats.console.loop.entries import Count, Entry
from trainwatch._formats.console.runs.starts import Restart, Sign, Start, StartWatch
from trainwatch._model import metrics


class OtherModels:
    """Follows the lines that count rounds, and have an evaluation beside each count."""

    def __init__(self, starts: StartWatch) -> None:
        self._starts = starts
        self._start = Start(0, 0, 0, 0)
        self._names: frozenset[str] = frozenset()
        self._word = ""
        self._only_rounds = True

    def see(self, entry: Entry, line: int) -> None:
        """Takes any entry. It raises if the entry begins another run."""
        count = entry.step
        has_result = max(entry.confidence, entry.evaluated_confidence) >= MetricConfidence.SCORE
        if not (self._only_rounds and count and has_result):
            return
        if entry.epoch or count.total or count.is_bar or not entry.evaluated:
            self._only_rounds = False
            return
        names = frozenset((*entry.trained, *entry.evaluated))
        if self._is_another(entry, count, names):
            self._starts.offer(Restart(Sign.PHASE, self._start, line))
        first_line, _, entries, _ = self._start
        self._start = Start(first_line if entries else line, line, entries + 1, count.value)
        self._names, self._word = self._names | names, count.word

    def _is_another(self, entry: Entry, count: Count, names: frozenset[str]) -> bool:
        """A script that scores its saved steps goes back too, but it names its counter."""
        is_back = 2 * count.value <= self._start.reach and names.isdisjoint(self._names)
        only_tests = not entry.trained and all(map(metrics.is_test, names))
        return is_back and "" in (count.word, self._word) and not only_tests
