"""Picks out the parts of an unknown text that may show training, without parsing it.

A project's folder also holds word lists and corpora. Each of their lines is new to the grammar, so
parsing them takes seconds, and `epoch 14` in a list of word counts looks like a heading. Records
differ from these in that they repeat one wording with other numbers.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from trainwatch._formats.io.reader import SAMPLE

_OPENING = 96
# A piece of a list has this many lines at the least, and this share of them is worded anew.
_LINES_OF_A_LIST, _NEW_IN_A_LIST = 500, 0.8
_NUMBERS = re.compile(rb"\d[\d.,\s]*")
_FRACTION = re.compile(rb"\d[.,]\d")
_TELLTALES = (
    *(b"%|", b"loss", b"acc", b"rew", b"runtime'", b"train", b"epoch", b"episode", b"valid"),
    *(b"trl:", b"learn", b" avg", b"ppl", b"err", b"mse", b"cost", b"return"),
    *(
        b"test",
        b"best",
        b"auc",
        b"score",
        b"eval",
        b"dice",
        b"iou",
        b"step",
        b"iter",
        b"poca",
        b"g  ",
    ),
    *("损失".encode(), "損失".encode(), b"compens", "损失".encode("gbk"), "轮".encode()),
)


def has_telltale(text: bytes) -> bool:
    return any(map(text.lower().__contains__, _TELLTALES))


def pieces_of(data: bytes, length: int = SAMPLE) -> list[bytes]:
    """Cuts a text into pieces of about this length, at the ends of lines."""
    pieces, start = [], 0
    while start < len(data):
        end = data.find(b"\n", start + length) + 1 or len(data)
        pieces.append(data[start:end])
        start = end
    return pieces


def worth_parsing(pieces: list[bytes]) -> Iterator[bytes]:
    """Yields the pieces that may have records. Training may begin in the first or the last."""
    first, *others = pieces
    if not _is_a_list(first):
        opening = pieces_of(first, _OPENING)[0]  # The first few lines often settle it.
        yield from filter(None, (opening, first[len(opening) :]))
    wordings = _wordings(b"".join(pieces)) if others[:-1] else {}
    counts = Counter(wordings.values())
    for piece in others[:-1]:
        lines = piece.splitlines(keepends=True)
        repeats = (line for line in lines if counts[wordings.get(line, b"")] > 1)
        if any(map(_may_be_a_record, repeats)) and not _is_a_list(piece):
            yield b"".join(line for line in lines if _NUMBERS.search(line) or has_telltale(line))
    yield from (piece for piece in others[-1:] if not _is_a_list(piece))


def _wordings(text: bytes) -> dict[bytes, bytes]:
    return {line: _NUMBERS.sub(b"0", line) for line in text.splitlines(keepends=True)}


def _may_be_a_record(line: bytes) -> bool:
    return bool(_FRACTION.search(line)) or has_telltale(line)


def _is_a_list(piece: bytes) -> bool:
    """Whether it has many short lines that all differ, and no result that is printed twice."""
    if piece.count(b"\n") < _LINES_OF_A_LIST:
        return False
    wordings = _wordings(piece)
    counts = Counter(wordings.values())
    repeats = (line for line, wording in wordings.items() if counts[wording] > 1)
    has_results = any(_FRACTION.search(line) and has_telltale(line) for line in repeats)
    return len(counts) >= _NEW_IN_A_LIST * piece.count(b"\n") and not has_results
