"""Reading a file again, when a late record changes how its start must be read.

Readers work in one pass, and decide early. A table whose first rows have only `epoch` is counted
in epochs. If row 500 brings a `step` column, that decision was wrong. The reader writes what it
has found into its `Hints`, which outlive the reading, and asks to start over. The second reading
counts in steps from the first row.

`Hints.read_again` is the only way to ask, and `read_until_settled` is the only loop that obeys.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn, TypeVar

_T = TypeVar("_T")


class _RereadError(Exception):
    """Unwinds a reading. Its argument is all that the hints knew at that moment."""


class NothingLearntError(Exception):
    """A reader asked to start over with hints that it has already tried, which is our fault."""


@dataclass
class Hints:
    """What one reading found out, for the next to start with. Subclasses add the fields.

    Each field holds an immutable value, so that a shallow copy is independent of the original.
    """

    # Tells apart the hints of several runs that are read from one file.
    subject: object = None

    def learn(self, *, is_late: bool = True, **found: object) -> None:
        """Stores what was found. If that is news, and came late, the reading starts over."""
        if any(getattr(self, name) != value for name, value in found.items()):
            vars(self).update(found)
            if is_late:
                self.read_again()

    def read_again(self) -> NoReturn:
        raise _RereadError(repr(self))


def read_until_settled(read: Callable[[], _T], start_over: Callable[[], None] = lambda: None) -> _T:
    """Calls `read` until it comes to its end, with a call of `start_over` between two tries.

    Readings are deterministic, so hints that come up twice would come up for ever. That raises
    NothingLearntError, which becomes a problem of the one file.
    """
    tried: set[str] = set()
    while True:
        try:
            return read()
        except _RereadError as request:
            if str(request) in tried:
                raise NothingLearntError("a reading started over, and learnt nothing") from None
            tried.add(str(request))
        start_over()


def fits_the_reading(add: Callable[[], object]) -> bool:
    """Calls `add` once. Returns False if it asked to start over, and so was left half done."""
    try:
        add()
    except _RereadError:
        return False
    return True
