"""Reads a list that is printed again each time that it grows.

    val_acc: [0.23, 0.36]
    val_acc: [0.23, 0.36, 0.41]

Only its last number is news. One line cannot tell such a history from a score for each class, so
that is decided for the whole console, once a list goes on from the one before it.
"""

from __future__ import annotations

import copy
import dataclasses

from trainwatch._formats.console.grammar.lists import items_of, named_lists
from trainwatch._formats.console.loop.counters import LoopHints
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import Log

_MOST_NAMES = 100
_WRAPPED = Inference(
    Topic.ROLE,
    "Its curves lack the newest values of a list that is printed again as it grows",
    "that list has come to take several lines",
    Certainty.GUESSED,
    hint="print only the newest value",
)


class Histories:
    """Keeps the latest list of each name, to see whether the next one goes on from it."""

    def __init__(self, hints: LoopHints) -> None:
        self._hints = hints
        self._latest: dict[str, list[str]] = {}
        self._has_wrapped = False

    def with_newest_alone(self, line: str) -> str:
        """Returns the line with each history cut down to its last number."""
        for name, found in reversed(list(named_lists(line))):
            if name not in self._hints.histories:
                self._compare(name, items_of(found))
            elif found["end"]:
                line = line[: found.start("items")] + line[found.start("last") :]
            else:  # Its last number is on a later line, and all of these are old.
                line = f"{line[: found.start()]}[]\n"
                self._has_wrapped = True
        return line

    def added_to(self, log: Log) -> Log:
        """Returns the log, with a guess if a history could not be followed to its end."""
        if not self._has_wrapped:
            return log
        return dataclasses.replace(log, inferences=(*log.inferences, _WRAPPED))

    def _compare(self, name: str, items: list[str]) -> None:
        earlier = self._latest.get(name)
        if earlier and len(items) > len(earlier) and items[: len(earlier)] == earlier:
            self._hints.learn(histories=self._hints.histories | {name})
        if earlier or len(self._latest) < _MOST_NAMES:
            self._latest[name] = items

    def fork(self, hints: LoopHints) -> Histories:
        twin = copy.copy(self)
        twin._hints, twin._latest = hints, dict(self._latest)
        return twin
