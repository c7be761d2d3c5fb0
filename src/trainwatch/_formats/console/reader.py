"""Recognises and follows a file of console output. `Transcript` interprets its lines."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from trainwatch._discovery.path_rules import OUTPUT_NAME
from trainwatch._formats.console.loop.counters import LoopHints
from trainwatch._formats.console.runs.text import end_of_lines
from trainwatch._formats.console.runs.trials import CLOSING_LINE
from trainwatch._formats.console.sifting import has_telltale, pieces_of, worth_parsing
from trainwatch._formats.dialects import Dialects
from trainwatch._formats.io.appending import AppendReader
from trainwatch._formats.io.content import Content
from trainwatch._formats.io.reader import Sample
from trainwatch._formats.rereading import read_until_settled
from trainwatch._model.curves import Numbering
from trainwatch._model.log import Log
from trainwatch._model.output import Page, PageRequest

if TYPE_CHECKING:
    from trainwatch._formats.console.transcript import Transcript

# A job may print its environment and model at length before it trains.
_DEEP_SAMPLE = 1024 * 1024
_ENDING, _PROBE, _PROBES = 64 * 1024, 16 * 1024, 16
# Enough for the head of a table, or the start of a block.
_CONTEXT_OF_NEWS = 4096
_CRASH_WORDS = re.compile(rb"Traceback \(most|slurmstepd|oom.kill")
_NOT_TEXT_LOGS = (b'{"', b"{\n", b"[\n", b"[{", b"<", b"#!")
# Indented JSON has a name and a value on each line, as printed results do.
_JSON_DOCUMENT = re.compile(rb'(\s*[\[{]){1,3}\s*\n\s*"')
_LONGEST_BAR = 1000
_GLIMPSED, _WORTH_A_GLIMPSE = 128 * 1024, 2 * 1024 * 1024


def _transcript(hints: LoopHints, dialects: Dialects, is_scrollback: bool = False) -> Transcript:
    # Compiling the grammar is a sixth of a report's time, and many runs have no console.
    from trainwatch._formats.console.transcript import Transcript

    return Transcript(hints, dialects, is_scrollback)


def _page_of(opened: Callable[[], AbstractContextManager[Content]], request: PageRequest) -> Page:
    from trainwatch._formats.console.paging import page_of

    return page_of(opened, request)


def _deep_sample(content: Content) -> bytes:
    """Returns as much of a file's text as is searched for signs of training."""
    text = content.text
    beyond = max(text.size - _DEEP_SAMPLE, 0)
    # Training may lie between megabytes of warnings and a long evaluation.
    starts = range(_DEEP_SAMPLE, text.size - 2 * _ENDING, max(beyond // _PROBES, _ENDING))
    probes = (text.read(start, _PROBE).partition(b"\n")[2] for start in starts)
    whole = (probe[: end_of_lines(probe)] for probe in probes)
    return b"\n".join((text.read(0, _DEEP_SAMPLE), *whole, text.ending(min(_ENDING, beyond))))


def shows_training(
    data: bytes, dialects: Dialects, least_entries: int = 2, bar_is_enough: bool = False
) -> bool:
    """Whether some text is the output of a training job."""
    if CLOSING_LINE.search(data):
        return True
    hints = LoopHints()
    is_described = dialects.corrections.patterns or dialects.corrections.results
    pieces = pieces_of(data) if is_described else list(filter(has_telltale, pieces_of(data)))

    def read() -> bool:
        transcript = _transcript(hints, dialects)
        for piece in pieces if is_described else worth_parsing(pieces):
            transcript.feed(piece)
            if transcript.shows_training(least_entries, bar_is_enough):
                return True
        transcript.close()
        return transcript.shows_training(least_entries, bar_is_enough)

    return bool(pieces) and read_until_settled(read)


def _may_be_news(content: Content, grown_by: int, dialects: Dialects) -> bool:
    """Whether a refused file's new text has an entry or a crash, and so deserves a retry."""
    data = content.text.ending(min(grown_by + _CONTEXT_OF_NEWS, _DEEP_SAMPLE))
    return bool(_CRASH_WORDS.search(data)) or shows_training(
        data, dialects, least_entries=1, bar_is_enough=True
    )


def prints_metrics(content: Content, dialects: Dialects) -> bool:
    """Whether a file of output has training metrics. A progress bar alone is not enough."""
    return shows_training(_deep_sample(content), dialects)


class ConsoleReader(AppendReader):
    """Reads a job's output: its counters and values, its progress bars and its crashes."""

    format = "console"
    label = "console log"
    # The text is what a terminal shows, so a bar's earlier frames are gone.
    is_scrollback = False
    # Each fold, trial or job in the text is a log of its own.
    splits = True
    # The end of the text is known to be the output of one process, which has not crashed before.
    is_one_process = False

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        named_like_one = OUTPUT_NAME.search(sample.path.name)
        if sample.grown_by and not _may_be_news(sample.content, sample.grown_by, sample.dialects):
            return False
        if sample.path.suffix == ".json" and _JSON_DOCUMENT.match(sample.head):
            return False
        if not (sample.named or named_like_one):
            is_other = sample.head.lstrip().startswith(_NOT_TEXT_LOGS)
            return not is_other and shows_training(
                sample.head, sample.dialects, least_entries=2, bar_is_enough=True
            )
        data = _deep_sample(sample.content)
        if named_like_one and _CRASH_WORDS.search(data):
            return True
        least_entries = 1 if sample.named or len(data) < 2048 else 2
        return shows_training(data, sample.dialects, least_entries, bar_is_enough=True)

    def read(self, content: Content) -> Sequence[Log]:
        self._text = content.text
        try:
            logs = super().read(content)
        finally:
            del self._text
        pages = partial(_page_of, content.reopen or (lambda: nullcontext(content)))
        return [dataclasses.replace(n, printout=n.printout._replace(pages=pages)) for n in logs]

    def glimpse(self, content: Content) -> Sequence[Log]:
        """Reads the end of a large file, after its start, which shows how it counts."""
        text = content.text
        hints = LoopHints()
        if text.size < _WORTH_A_GLIMPSE:
            return ()
        head, tail = text.read(0, _GLIMPSED), text.ending(_GLIMPSED)
        head = head[: end_of_lines(head)]
        tail = re.sub(rb"\A[^\r\n]*", b"", tail)

        def read() -> tuple[int | None, Log]:
            transcript = _transcript(hints, self.dialects)
            transcript.feed(head)
            step = transcript.log(b"", hints).step
            transcript.feed(tail[: (end := end_of_lines(tail))])
            return step, transcript.log(tail[end:], hints)

        before, log = read_until_settled(read)
        if log.curves.numbering is not Numbering.EXACT or log.step in (None, before):
            return ()
        # No line may be drawn across what lies between.
        kept = (one.after(before or 0) for one in log.series.values())
        clock = log.curves.clock and log.curves.clock.after(before or 0)
        curves = log.curves._replace(series={one.name: one for one in kept if one}, clock=clock)
        pages = partial(_page_of, content.reopen) if content.reopen else None
        return [
            dataclasses.replace(log, curves=curves, printout=log.printout._replace(pages=pages))
        ]

    def begin(self, again: bool) -> None:
        from trainwatch._formats.console.runs.splitter import ConsoleSplitter

        self._splitter = ConsoleSplitter(
            self._text, self.dialects, self.is_scrollback, self.splits, self.is_one_process
        )

    def consume(self, data: bytes) -> int:
        end = end_of_lines(data)
        # The latest bar is never ended, and trying it out on a copy each time would be slow.
        if len(data) - end < _LONGEST_BAR and self._splitter.ends_in_bar(data[end:]):
            end = len(data)
        self._splitter.read_to(self._text, self.offset + end)
        return end

    def result(self, rest: bytes) -> Sequence[Log]:
        return self._splitter.logs(self._text, rest)


class OneRunReader(ConsoleReader):
    """Reads output that is known to be one run's, whatever starts again in it."""

    splits = False
