"""Notices that the leading lines come from several loops at once, and follows the foremost."""

from __future__ import annotations

from trainwatch._formats.console.loop.counters import LoopHints
from trainwatch._formats.console.loop.entries import Place
from trainwatch._formats.console.runs.starts import PATIENCE

_RETURNS_TO_BE_SURE = 2
_A_JUMP = 1.5


class Workers:
    """Tells a count that goes back for good from one that goes back and forth.

    Two workers or two jobs may print to one file, with no rank on their lines:

        step 50     This is the front.
        step 20     This may be a resume.
        step 60     The count returns to the front at a jump, so it was another loop's line.

    After two such returns the text is read again, and the lines from behind are set apart.
    """

    def __init__(self, hints: LoopHints) -> None:
        self._hints = hints
        self._front: Place | None = None
        self._last: Place | None = None
        self._stride = 0.0
        self._returns = self._lines_behind = 0
        self._patience = PATIENCE

    @property
    def is_in_doubt(self) -> bool:
        """Whether the last line was behind the front."""
        return self._lines_behind > 0

    @property
    def has_returned(self) -> bool:
        """Whether the count has ever jumped back to the front."""
        return self._returns > 0

    def is_behind(self, place: Place, has_crashed: bool, has_reopened: bool) -> bool:
        """Takes a leading entry's counters. Returns whether it is another loop's."""
        front, last, stride = self._front, self._last, self._stride
        self._last = place
        self._stride = place.step - last.step if last else 0.0
        # A second job prints the opening line too, but then the first goes on.
        is_relaunch = has_crashed or (
            has_reopened and (self._returns > 0 or not self._hints.has_several_loops)
        )
        if front and place < front and not is_relaunch and self._lines_behind < self._patience:
            self._lines_behind += 1
            return self._hints.has_several_loops
        if front and last and last < front < place and not is_relaunch:
            is_jump = place.epoch > last.epoch or self._stride > _A_JUMP * stride
            self._returns += is_jump
            self._patience = max(self._patience, 2 * self._lines_behind)
            if self._returns >= _RETURNS_TO_BE_SURE and not self._hints.has_several_loops:
                # What was found out from the mixed lines does not hold.
                self._hints.learn(
                    has_several_loops=True, steps_restart=None, several_each_epoch=False
                )
        self._front = place
        self._lines_behind = 0
        return False
