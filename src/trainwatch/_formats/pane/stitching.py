"""This module joins successive captures of a pane into the text that a log file would hold."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher

_LINES_KEPT = 400
_MOST_LIVE_BARS = 4
# An overlap of this many distinct lines is surely, or probably, no coincidence.
_SURE_OVERLAP, _LIKELY_OVERLAP = 5, 3
_BAR = re.compile(r"(?<!\d)(?: {0,2}\d{1,2}|(100))%\|")
_PROMPT = r"(?:^\+|[$#%>❯➜»λ] )"
_STARTS_PROGRAM = r"(?:python|torchrun|accelerate|deepspeed|\b(?:ba|z)?sh |\./|\bmake |\brun )"


def command_line_in(lines: Sequence[str], names: Sequence[str]) -> int | None:
    """Returns the index of the last line on which one of these scripts or tools was started."""
    named = "|".join(map(re.escape, names))
    typed = re.compile(rf"{_PROMPT}(?:.*{_STARTS_PROGRAM}.*(?<![\w-]))?(?:{named})(?![\w:\"])")
    found = (i for i in reversed(range(len(lines))) if any(map(lines[i].__contains__, names)))
    return next((index for index in found if typed.search(lines[index][:2000])), None)


class Stitcher:
    """Appends to `text` whatever is new in each capture.

    A capture's last line, and any progress bars just above it, are *live*: they may still be drawn
    over. The other lines are *settled*. Each capture is aligned with the settled lines seen before,
    and only what follows the overlap is new. For example:

        capture                       appended to the text
        ["a", "10%|"]                 "a", newline, "10%|"
        ["a", "20%|"]                 carriage return, "20%|"
        ["a", "b", "30%|"]            carriage return, "b", newline, "30%|"

    `text` is never trimmed. Like a log file, it must stay readable from its start, since the reader
    starts over when a late line changes the meaning of earlier ones.
    """

    def __init__(self) -> None:
        self.text = bytearray()
        self._settled: list[str] = []
        self._live: list[str] = []
        # This is the last line of the text, if no newline has ended it yet.
        self._open_line: str | None = None

    def pass_over(self, lines: Sequence[str]) -> None:
        """Skips lines from before the job. They serve only to align the next capture."""
        self._settled = _cleaned(lines)[-_LINES_KEPT:]

    def overlaps(self, lines: Sequence[str]) -> bool:
        """Whether the last rows of a pane surely reach back to what has been taken."""
        settled = _settled_and_live(_cleaned(lines))[0]
        _, end, size = self._overlap(settled)
        return len(set(settled[end - size : end])) >= _SURE_OVERLAP

    def take(self, lines: Sequence[str]) -> bool:
        """Appends what is new in a capture. Returns whether it continues the previous one."""
        settled, live = _settled_and_live(_cleaned(lines))
        old_end, end, size = self._overlap(settled)
        # These followed the overlap last time too, beyond a line that has changed.
        known = Counter(self._settled[old_end:] if size else ())
        if live and size and end == len(settled) and known[live[-1]]:
            live = []  # What stood beneath it has been erased.
        for line in settled[end:]:
            if known[line] > 0:
                known[line] -= 1
            else:
                self._settle(line)
        for line in live:
            if line not in self._live:
                self._draw(line)
        carries_on = size > 0 or not self._settled
        kept = self._settled[:old_end] if size else self._settled
        self._settled, self._live = (kept + settled[end:])[-_LINES_KEPT:], live
        return carries_on

    def _overlap(self, settled: Sequence[str]) -> tuple[int, int, int]:
        """Returns where the overlap ends in the old lines and in the new, and its length."""
        old = self._settled
        start, at, size = SequenceMatcher(None, old, settled, autojunk=False).find_longest_match()
        # A capture's first line may be the end of a wrapped one.
        is_anchored = at == 0 or (at == 1 and start and old[start - 1].endswith(settled[0]))
        if not (size and is_anchored) and len(set(old[start : start + size])) < _LIKELY_OVERLAP:
            return 0, 0, 0
        return start + size, at + size, size

    def _settle(self, line: str) -> None:
        """Appends a line that will not change any more, unless it was already drawn over."""
        if line in self._live:
            self._live.remove(line)
            if line != self._open_line:
                return
        self._draw(line)
        self.text += b"\n"
        self._open_line = None

    def _draw(self, line: str) -> None:
        """Appends a line with no newline. It extends the open line, or else overwrites it."""
        open_line, self._open_line = self._open_line, line
        if open_line is not None and line.startswith(open_line):
            self.text += line[len(open_line) :].encode()
        else:
            self.text += (line if open_line is None else f"\r{line}").encode()


def _cleaned(lines: Sequence[str]) -> list[str]:
    return [_last_frame(text) for line in lines if (text := line.rstrip())]


def _last_frame(line: str) -> str:
    """Keeps a bar's last frame. One wider than its pane leaves the start of each frame behind."""
    if line.count("%|") < 2:
        return line
    starts = [found.start() for found in _BAR.finditer(line)] or [0]
    return line[: starts[0]] + line[starts[-1] :]


def _settled_and_live(lines: list[str]) -> tuple[list[str], list[str]]:
    start = max(len(lines) - 1, 0)
    while start and len(lines) - start < _MOST_LIVE_BARS and _is_unfinished_bar(lines[start - 1]):
        start -= 1
    # Text beneath a bar means that the bar was left there.
    start = start if lines and _BAR.search(lines[-1]) else max(len(lines) - 1, 0)
    return lines[:start], lines[start:]


def _is_unfinished_bar(line: str) -> bool:
    return bool((found := _BAR.search(line)) and not found[1] and line.endswith("]"))
