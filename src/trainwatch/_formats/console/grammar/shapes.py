"""Lines that differ only in their numbers are parsed once.

A line's shape is the line with each digit as 0, so its numbers stand where the line's do. The
grammar sees only shapes, with the digits of names such as `top5` put back.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, pairwise
from operator import itemgetter

from trainwatch._formats.console.grammar.bars import CURSOR_UP
from trainwatch._formats.console.grammar.layout import Layout
from trainwatch._formats.console.grammar.line import layout_of
from trainwatch._formats.dialects import LineDialect

AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_ESCAPES = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\(B)|[\0\b]+")
# Copied text often loses the escape character, and keeps the rest.
_WITHOUT_ESC = re.compile(rb"(?<![^\r\n])\[K(?= )|\[(?:1|[39]\d)m([^\[\r\n]{0,200})\[0m")
# A terminal echoes an arrow key that is pressed while a job runs.
_ECHOED_KEYS = re.compile(rb"\^\[(?:\[[\d;]{0,8}[A-Z~]|O[A-Z])")
_IN_NAME = re.compile(
    r"(?=[.:0])(?:(?<=@)[.:0]*0(?:(?<=\.0)-0+)?"
    # A number among the words of a row's name, as in `| mean 100 episode reward | 25.8 |`.
    r"|(?<=[A-Za-z] )0+(?=(?: [A-Za-z]\w{0,30}){1,5} *[|│] *\S{1,30} *[|│]\s*$)"
    # The 5 of `Top 5 accuracy`.
    r"|(?<=\b[Tt]op )0{1,2}(?= [Aa]cc| [Ee]rr)"
    # The 1 of `F-1 score`.
    r"|(?<=\bF-)0(?![0.])"
    # The digits of `rank3`, `epoch_12` and `loss0.53` are numbers.
    r"|(?i:(?<!rank)(?<!epoch)(?<!\bepoch[-_])(?<!\bstep)(?<!train_step)(?<!\bstep[-_])(?<!\biter)"
    r"(?:(?<!0e)|(?<=[A-Za-z]0e))"
    r"(?!(?:(?<=loss)|(?<=acc))0+\.00)"
    r"(?!(?:(?<=\bbatch)|(?<=\biteration)|(?<=\bepisode)|(?<=\bround)|(?<=\bitr)|(?<=\bep))0+\b))"
    r"(?:(?<=[A-Za-z@_])0+(?:[-.]0+)?|(?<=[A-Za-z]{2}-)0+))"
)
# Chinese Windows writes GBK, and says so nowhere. These words give it away.
_IN_GBK = tuple(word.encode("gbk") for word in ("损失", "准确", "训练", "验证", "测试"))
_SERIAL = "000"
_LONGEST_LINE = 1024 * 1024
_MOST_CHARACTERS_KEPT = 4_000_000
_DigitsOf = Callable[[str], object]


def without_escapes(data: bytes) -> bytes:
    """Removes terminal escapes, but keeps a mark where the cursor moved up.

    Lines of results in GBK are returned as UTF-8.
    """
    # One byte is far quicker to search for than a word, and a bar's blocks have none of these.
    if not data.isascii() and any(word[0] in data and word in data for word in _IN_GBK):
        data = b"".join(map(_as_utf8, data.splitlines(keepends=True)))
    if b"\x1b" in data or b"\0" in data or b"\b" in data:
        data = _ESCAPES.sub(b"", data.replace(b"\x1b[A", CURSOR_UP.encode()))
    if b"[K " in data or b"[0m" in data:
        data = _WITHOUT_ESC.sub(lambda found: found[1] or b"", data)
    return _ECHOED_KEYS.sub(b"", data) if b"^" in data else data


def _as_utf8(line: bytes) -> bytes:
    is_gbk = any(word in line for word in _IN_GBK) and "\ufffd" in line.decode(errors="replace")
    return line.decode("gbk", "replace").encode() if is_gbk else line


def digits_in_names(shape: bytes) -> list[slice]:
    """Returns where a shape has digits in names, by which its lines may still differ."""
    found = _IN_NAME.finditer(shape.decode(errors="replace"), 0, _LONGEST_LINE)
    return [slice(*digits.span()) for digits in found]


class Grammar:
    """Gives the layout of each line, from a bounded cache of shapes."""

    def __init__(self, dialects: tuple[LineDialect, ...], notice: re.Pattern[str]) -> None:
        self._dialects = dialects
        self._notice = notice
        self._by_shape: dict[bytes, Layout | tuple[_DigitsOf, dict[object, Layout]]] = {}
        self._kept = 0

    def lines(self, data: bytes) -> Iterator[tuple[str, Layout]]:
        """Yields each line, with its ending, and its layout."""
        for raw in without_escapes(data).splitlines(keepends=True):
            yield from self.parts(raw.decode(errors="replace"), raw.translate(AS_ZEROS))

    def parts(self, line: str, shape: bytes) -> list[tuple[str, Layout]]:
        """Returns a line with its layout. What is glued to a bar or a record comes by itself."""
        parts: list[tuple[str, Layout]] = []
        while True:
            if type(layout := self._by_shape.get(shape)) is not Layout:
                layout = self.layout(line, shape)
            if layout.records_at:
                return parts + self._records(line, layout)
            if not (cut := layout.glued_at):
                return [*parts, (line, layout)]
            parts.append((line[:cut], layout))
            line = line[cut:]
            shape = line.encode().translate(AS_ZEROS)

    def parse(self, line: str, shape: str) -> Layout:
        """Parses a line without the cache."""
        named = _IN_NAME.sub(lambda found: line[found.start() : found.end()], shape[:_LONGEST_LINE])
        layout = layout_of(named, self._dialects)
        return dataclasses.replace(layout, may_be_notice=self._notice.search(named) is not None)

    def layout(self, line: str, shape: bytes) -> Layout:
        """Returns the layout of a line, which is parsed only if its like has not been."""
        cached = self._by_shape.get(shape)
        if cached is None:
            text = shape.decode(errors="replace")
            spans = self._digits_that_matter(shape, text)
            cached = (itemgetter(*spans), {}) if spans else self.parse(line, text)
            self._make_room(shape)
            self._by_shape[shape] = cached
        if isinstance(cached, Layout):
            return cached
        digits_of, layouts = cached
        if (layout := layouts.get(digits := digits_of(line))) is None:
            self._make_room(shape)
            layout = layouts[digits] = self.parse(line, shape.decode(errors="replace"))
        return layout

    def _digits_that_matter(self, shape: bytes, text: str) -> list[slice]:
        """Leaves out serial numbers, as in `img_0042.jpg`, which would have each line parsed."""
        spans = digits_in_names(shape)
        short = [span for span in spans if _SERIAL not in text[span]]
        if len(short) == len(spans):
            return spans
        layout = self.parse(text, text)
        names = chain(layout.names, *layout.columns, layout.remark.names if layout.remark else ())
        return spans if any(_SERIAL in name for name in names) else short

    def _records(self, line: str, layout: Layout) -> list[tuple[str, Layout]]:
        """Parts records that have no newline between them, a parsed stretch at a time."""
        records: list[tuple[str, Layout]] = []
        while layout.records_at:
            *starts, last = layout.records_at
            texts = (line[start:end] for start, end in pairwise((*starts, last)))
            records += [(text, self._layout_alone(text)) for text in texts]
            line = line[last:]
            layout = self._layout_alone(line)
        return [*records, (line, layout)]

    def _layout_alone(self, line: str) -> Layout:
        return self.layout(line, line.encode().translate(AS_ZEROS))

    def _make_room(self, shape: bytes) -> None:
        self._kept += len(shape) + 200
        if self._kept > _MOST_CHARACTERS_KEPT:
            self._by_shape.clear()
            self._kept = 0


grammar_for = lru_cache(maxsize=4)(Grammar)
