"""Keeps the numbers with unknown names that stand on lines of their own, as `Hausdorff: 4.2` does.

One such line may be a setting. But a number that keeps changing as training goes on is measured.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from trainwatch._formats.console.grammar import words
from trainwatch._formats.console.grammar.layout import MetricConfidence
from trainwatch._formats.console.loop.points import Points

_LEAST_VALUES = 4
# A number that has hardly changed after this many steps is a setting.
_MOST_HELD = 200
_MOST_NAMES = 200


class SideValues:
    """Holds back the first few values of each name, until they show that it is a metric."""

    def __init__(self, points: Points) -> None:
        self._points = points
        # The values whose step is that of an entry which has not been recorded yet.
        self._waiting: dict[str, float] = {}
        self._held: dict[str, dict[int, float]] = {}
        self._metrics: set[str] = set()
        # How often each came twice at one step. If it mostly does, it is of one class or batch.
        self._repeats = Counter[str]()

    @property
    def are_waiting(self) -> bool:
        return bool(self._waiting)

    def see(self, values: Mapping[str, float]) -> None:
        """Takes the values of a line that has no known result. `place` gives them their step."""
        for name, value in values.items():
            if words.confidence_of(name) is not MetricConfidence.MAYBE:
                continue
            if self._waiting.get(name, value) != value:
                self._note_repeat(name)
            elif name in self._held or len(self._held) < _MOST_NAMES:
                self._held.setdefault(name, {})
                self._waiting[name] = value

    def place(self, step: int) -> None:
        """Puts the values that have waited at this step."""
        waiting, self._waiting = self._waiting, {}
        for name, value in waiting.items():
            held = self._held[name]
            if name in self._metrics:
                self._points.put_beside(step, {name: value})
            elif held.get(step, value) != value or self._points.last_value(name) is not None:
                self._note_repeat(name)
            else:
                self._hold(name, step, value)

    def forget_from(self, step: int) -> None:
        """Forgets the values that a new launch, which begins at this step, will replace."""
        for name, held in self._held.items():
            self._held[name] = {at: value for at, value in held.items() if at < step}

    def _hold(self, name: str, step: int, value: float) -> None:
        held = self._held[name]
        if len(held) < _MOST_HELD:
            held[step] = value
        is_single = 2 * self._repeats[name] < len(held) < _MOST_HELD
        if is_single and value % 1 and len(set(held.values())) >= _LEAST_VALUES:
            self._metrics.add(name)
            self._points.put_curve(name, held)
            held.clear()

    def _note_repeat(self, name: str) -> None:
        if name in self._metrics:
            self._points.ingest.points.count_replaced(name)
        else:
            self._repeats[name] += 1
