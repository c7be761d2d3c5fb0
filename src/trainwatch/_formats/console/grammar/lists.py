"""Finds a named list of numbers, such as `val_acc: [0.23, 0.36]`."""

from __future__ import annotations

import re
from collections.abc import Iterator

# Within a list, a comma never groups digits.
_NUMBER = r"-?(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?|nan|inf)"
_OPENING, _CLOSING = r"(?:(?:tensor|np\.\w+)\(|')", r"(?:(?:, [^()]{1,80})?\)|')"
_ITEM = rf"{_OPENING}{_NUMBER}{_CLOSING}|{_NUMBER}"
_ITEMS = re.compile(_ITEM)
_WRAPPED = re.compile(rf"({_OPENING})({_NUMBER})({_CLOSING})")
_OF_WRAPPED_ITEMS = re.compile(rf"\[{_OPENING}[^\[\]]*\]")
_LIST = re.compile(rf"\[ *(?P<items>(?:{_ITEM})(?:[, ]+(?P<last>{_ITEM}))+)\s*(?:(?P<end>\])|$)")
_NAME = re.compile(r"[^\W\d][\w/@ -]*?(?=[\s'\":=]*$)")
_LONGEST_NAME = 40


def named_lists(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Yields each list of two or more numbers, with the last words before it.

    A match has the groups `items` and `last`, and `end` unless the list goes on in the next line.
    Lists of whole numbers are left out, since they are mostly shapes or settings.
    """
    for found in _LIST.finditer(text):
        before = text[max(found.start() - _LONGEST_NAME, 0) : found.start()]
        name = _NAME.search(re.split(r"(?<![\w@])[\d.]+", before)[-1])
        if name and "." in found["items"]:
            yield name[0], found


def items_of(found: re.Match[str]) -> list[str]:
    return _ITEMS.findall(found["items"])


def with_bare_items(text: str) -> str:
    """Blanks out the quotes and types in a list, such as `np.float64(`, and moves no number."""
    return _OF_WRAPPED_ITEMS.sub(lambda found: _WRAPPED.sub(_bare, found[0]), text)


def _bare(item: re.Match[str]) -> str:
    opening, number, closing = item.groups()
    return " " * len(opening) + number + " " * len(closing)
