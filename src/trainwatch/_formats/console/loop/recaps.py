"""Notices a line that only repeats an earlier one, as a closing report of the best epoch does."""

from __future__ import annotations

from collections.abc import Collection

from trainwatch._formats.console.loop.counters import LoopHints
from trainwatch._formats.console.loop.entries import Entry, result_names
from trainwatch._formats.console.loop.points import Points


class Recaps:
    """Tells a repeated line from a new launch of a job whose results are repeatable.

    Both go back to an earlier step, with the values that it had. Only a launch goes on from there:

        Epoch 5 loss 0.52
        Epoch 6 loss 0.55
        Epoch 2 loss 0.71       This is just what epoch 2 printed, so it is passed over.
        Epoch 3 loss 0.63       That was a launch after all, and the text is read again.
    """

    def __init__(self, hints: LoopHints, points: Points) -> None:
        self._hints = hints
        self._points = points
        # The step of the last leading entry, if that was passed over.
        self._repeated: int | None = None

    def is_one(self, entry: Entry, step: int, reached: int, known: Collection[str]) -> bool:
        """Takes a leading entry with its step, and the step that training has reached.

        A closing report may call a result by another name than the `known` ones.
        """
        repeated, self._repeated = self._repeated, None
        if step >= reached or self._hints.launches_repeat_values:
            return False
        if repeated is not None and repeated < step:
            self._hints.learn(launches_repeat_values=True)
        values = entry.trained | entry.evaluated
        names = result_names(values)
        if names and all(self._had(step, name, values[name], known) for name in names):
            self._repeated = step
        elif repeated == step:  # A second line of that step is new, so both are a launch's.
            self._hints.learn(launches_repeat_values=True)
        return self._repeated is not None

    def _had(self, step: int, name: str, value: float, known: Collection[str]) -> bool:
        names = [name] if name in known else [name, *result_names(known)]
        return any(self._points.value_at(step, one) == value for one in names)
