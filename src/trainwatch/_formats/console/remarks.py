"""Keeps a console's remarks, and makes a log of them if it prints its results nowhere else.

`Saved model at epoch 3 with loss: 0.5` usually repeats a result that has its own line. But some
scripts print nothing more, and neither does Lightning without its bar.
"""

from __future__ import annotations

import copy
import dataclasses
import re
from collections import Counter

from trainwatch._formats.console.grammar.layout import Field, Layout
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.fields import tabulate
from trainwatch._formats.ingest import Ingest, IngestHints
from trainwatch._formats.rereading import read_until_settled
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import Log
from trainwatch._model.traits import Traits

_LEAST_REMARKS = 3
_WORD = re.compile(r"[A-Za-z]{3,}")
_WORDS_OF_A_KIND, _MOST_KINDS = 3, 8
_GUESS = Inference(
    Topic.STEP,
    "Its curve is made of remarks on saving or improving, and may lack the worse results",
    "no other line gives a result",
    Certainty.GUESSED,
    hint="print the result of every epoch, or describe the lines with --pattern",
)


class Remarks:
    """Keeps the numbers in a console's remarks, in case they are all that it has."""

    def __init__(self, dialects: Dialects) -> None:
        self._dialects = dialects
        self._records: list[dict[str, float]] = []
        # A line has closed training since the last remark.
        self.has_ended = False
        self.bests_announced = 0
        self._kinds: Counter[tuple[str, ...]] = Counter()
        # The last few best values, by the words that come before them.
        self._bests: dict[str, tuple[float, ...]] = {}

    @property
    def show_training(self) -> bool:
        return max(self._kinds.values(), default=0) >= _LEAST_REMARKS

    def see(self, line: str, remark: Layout) -> None:
        counters = {"epoch": remark.epoch, "step": remark.step}
        record = {name: counter.at.read(line) for name, counter in counters.items() if counter}
        record |= {value.name: value.at.read(line) for value in remark.values}
        self._records.append(record)
        self.has_ended = False
        self._kinds[tuple(record)] += 1

    def see_best(self, line: str, at: Field) -> None:
        words = " ".join(_WORD.findall(line, 0, at.start)[-_WORDS_OF_A_KIND:])
        if words in self._bests or len(self._bests) < _MOST_KINDS:
            earlier = self._bests.get(words, ())
            self._bests[words] = (*earlier, at.read(line))[-_LEAST_REMARKS:]

    def fork(self) -> Remarks:
        twin = copy.copy(self)
        twin._records, twin._kinds = list(self._records), self._kinds.copy()
        twin._bests = self._bests.copy()
        return twin

    def added_to(self, log: Log) -> Log:
        """Returns the console's log, or one of the commonest remarks if that has no curve."""
        if log.series.keys() - {"epoch"} or not self.show_training:
            printout = log.printout._replace(
                bests=tuple(self._bests.values()), announces_bests=self.bests_announced > 1
            )
            return dataclasses.replace(log, printout=printout)
        [(kind, _)] = self._kinds.most_common(1)
        records = [record for record in self._records if tuple(record) == kind]
        hints = IngestHints()

        def read() -> Log:
            ingest = Ingest(self._dialects._replace(tables=()), hints)
            ingest.add(tabulate(records))
            return ingest.log(Traits())

        found = read_until_settled(read)
        ending = log.ending._replace(finished=log.ending.finished or self.has_ended)
        return dataclasses.replace(found, ending=ending, inferences=(*found.inferences, _GUESS))
