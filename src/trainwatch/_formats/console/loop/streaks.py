"""The fast way through a long streak of lines that each add one point.

The commonest hand-written log is `step 1 loss 2.30`, `step 2 loss 2.29`, and so on. While nothing
but the numbers changes, and the counter rises, the recorder would do the same for every line. So
the middle of such a streak is read a column at a time. Its first and last lines go the ordinary
way, and leave the recorder just as all of them would have.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np

from trainwatch._formats.console.grammar.layout import Layout, MetricConfidence
from trainwatch._formats.console.loop.entry import LARGEST_COUNT, PLACEHOLDER
from trainwatch._model.series import Floats

# A shorter stretch is read more quickly line by line.
SHORTEST = 16


class Streak:
    """Lines whose layouts have one `streak_key`, with their numbers in columns."""

    def __init__(self, lines: Sequence[str], layouts: Sequence[Layout]) -> None:
        self.lines, self.layouts = lines, layouts
        first = layouts[0]
        texts = (layout.number_texts(line) for line, layout in zip(lines, layouts, strict=True))
        numbers = " ".join(chain.from_iterable(texts)).replace(",", "").split()
        table = np.fromiter(map(float, numbers), np.float64, len(numbers)).reshape(len(lines), -1)
        columns = (table * [at.scale for at in first.numbers]).T
        count = len(first.values)
        self.values: dict[str, Floats] = dict(zip(first.names, columns[:count], strict=True))
        # The counter that gives the step comes first, and then the others and their totals.
        self.counts: Floats = columns[count]
        follows = np.diff(self.counts) > 0
        follows &= (columns[count + 1 :, 1:] == columns[count + 1 :, :-1]).all(axis=0)
        is_plain = (self.counts % 1 == 0) & (self.counts < LARGEST_COUNT)
        for value, column in zip(first.values, columns, strict=False):
            if value.confidence is MetricConfidence.LOSS:
                is_plain &= column != PLACEHOLDER
        # The lines that do not simply go on from the one before.
        self._breaks = np.flatnonzero(~(follows & is_plain[1:] & is_plain[:-1])) + 1

    def stretches(self) -> list[range]:
        """Parts the lines into ranges, within each of which only the values and the count move."""
        bounds = [0, *self._breaks.tolist(), len(self.lines)]
        return [range(start, end) for start, end in pairwise(bounds)]
