"""This module turns records and files into samples, within limits and with secrets masked."""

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

# This is the error when a sample is loaded after its file has been rewritten.
CHANGED = "is no longer in its file"
MAX_FILE = 32 * 1024 * 1024
MAX_ROWS = 1000
_LONGEST_TEXT = 50_000
_LEAST_PROSE = 12


def read_within(folder: str, name: str) -> bytes:
    """Reads a file that a log names, unless it is outside the run's folder, even by a link."""
    path = os.path.realpath(os.path.join(folder, name))
    if not is_within(path, os.path.realpath(folder)):
        raise UnreadableError("leads out of the run's folder, and is not opened")
    with open_content(path) as content:
        if content.size > MAX_FILE:
            raise UnreadableError(f"is over {MAX_FILE >> 20} MiB, the limit for a sample")
        return content.whole()


def picture_in(folder: str, name: object, caption: object = None) -> Picture:
    """Returns a picture whose file is read only when it is shown."""
    return Picture(str(name), partial(read_within, folder, str(name)), _display_text(caption or ""))


def _record_sample(record: Mapping[str, object]) -> TextSample:
    known = ((str(name), value) for name, value in record.items() if value is not None)
    return TextSample(tuple((name, _display_text(value, name)) for name, value in known))


def text_of(tag: str, text: str) -> TextSample:
    """Makes a sample of a text that was logged by itself."""
    return TextSample((("", _display_text(text, tag)),))


def table_samples(rows: Sequence[Mapping[str, object]]) -> list[TextSample]:
    """Makes a sample of each row of a table. The step is left out, since the view shows it."""
    return [
        _record_sample({n: v for n, v in row.items() if n != "step"}) for row in rows[:MAX_ROWS]
    ]


def is_prose(value: object) -> bool:
    """Whether a value is a sentence, and not a label such as `train` or a path."""
    return isinstance(value, str) and len(value) >= _LEAST_PROSE and " " in value


def _display_text(value: object, name: str = "") -> str:
    """Formats and masks a field's value. The field's `name` may show that it is a secret."""
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, dict) or (isinstance(value, str) and is_secret_field(name, value)):
        value = mask(name, value)
    if isinstance(value, list) and value and all(map(_is_message, value)):
        turns = [(m["role"], _display_text(m["content"])) for m in value]
        return turns[0][1] if len(turns) == 1 else "\n".join(f"{r}: {text}" for r, text in turns)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    # Cut only after it is masked, since half a secret may not look like one.
    shown = mask_text(text[: 2 * _LONGEST_TEXT], is_prose=True)
    return shown if len(shown) <= _LONGEST_TEXT else f"{shown[:_LONGEST_TEXT]}…"


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "role" in value and "content" in value
