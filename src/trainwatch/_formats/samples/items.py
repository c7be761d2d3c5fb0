"""Records and files to samples."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from functools import partial

from trainwatch._discovery.path_rules import is_within
from trainwatch._formats.io.content import open_content
from trainwatch._hook.masking import is_secret_field, mask, mask_text
from trainwatch._model.curves import UnreadableError
from trainwatch._model.samples import Picture, TextSample

CHANGED = "is no longer in its file"
MAX_FILE = 32 * 1024 * 1024
MAX_ROWS = 1000
_LONGEST_TEXT = 50_000
_LEAST_PROSE = 12


def read_within(folder: str, name: str) -> bytes:
    """A file that a log names. It may not lead out of the run's folder, even by a link."""
    path = os.path.realpath(os.path.join(folder, name))
    if not is_within(path, os.path.realpath(folder)):
        raise UnreadableError("leads out of the run's folder, and is not opened")
    with open_content(path) as content:
        if content.size > MAX_FILE:
            raise UnreadableError(f"is over {MAX_FILE >> 20} MiB, the limit for a sample")
        return content.whole()


def picture_in(folder: str, name: object, caption: object = None) -> Picture:
    return Picture(str(name), partial(read_within, folder, str(name)), _text_of(caption or ""))


def passage_of(record: Mapping[str, object]) -> TextSample:
    known = ((str(name), value) for name, value in record.items() if value is not None)
    return TextSample(tuple((name, _text_of(value, name)) for name, value in known))


def text_of(tag: str, text: str) -> TextSample:
    """A text that was logged by itself."""
    return TextSample((("", _text_of(text, tag)),))


def passages_of(rows: Sequence[Mapping[str, object]]) -> list[TextSample]:
    """A table's. The step is shown anyway."""
    return [passage_of({n: v for n, v in row.items() if n != "step"}) for row in rows[:MAX_ROWS]]


def is_prose(value: object) -> bool:
    """As against a label, such as `train` or a path."""
    return isinstance(value, str) and len(value) >= _LEAST_PROSE and " " in value


def _text_of(value: object, name: str = "") -> str:
    """`name` is its field's, which may say that it is a secret."""
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, dict) or (isinstance(value, str) and is_secret_field(name, value)):
        value = mask(name, value)
    if isinstance(value, list) and value and all(map(_is_message, value)):
        turns = [(m["role"], _text_of(m["content"])) for m in value]
        return turns[0][1] if len(turns) == 1 else "\n".join(f"{r}: {text}" for r, text in turns)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    # Cut only after it is masked, since half a secret may not look like one.
    shown = mask_text(text[: 2 * _LONGEST_TEXT], is_prose=True)
    return shown if len(shown) <= _LONGEST_TEXT else f"{shown[:_LONGEST_TEXT]}…"


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "role" in value and "content" in value
