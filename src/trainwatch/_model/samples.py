"""Samples are the images, texts and histograms that a run logs.

A run holds only a reference to each of them. The content is loaded when it is to be shown.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

from trainwatch._model.series import Floats

SampleKind = Literal["image", "text", "histogram"]
_KINDS: tuple[SampleKind, ...] = ("image", "text", "histogram")
_STEP = attrgetter("step")


class Picture(NamedTuple):
    """One image, which is not read until it is needed."""

    # Its file's name, or whatever else a refusal should call it.
    origin: str
    # Gives the encoded image. Of a step's many, only those on screen are read.
    read: Callable[[], bytes]
    caption: str = ""


class TextSample(NamedTuple):
    """One text, with what goes with it, such as its prompt and reward."""

    fields: tuple[tuple[str, str], ...]


class Histogram(NamedTuple):
    # One more than `counts`.
    edges: Floats
    counts: Floats


SampleItem = Picture | TextSample | Histogram


class SampleRef(NamedTuple):
    """Says where some samples of one step are, and how to load them."""

    step: int
    # Given `at` and `key`. It does I/O, and may raise. Many places share one.
    fetch: Callable[[int, str], Sequence[SampleItem]]
    at: int = 0
    key: str = ""

    def load(self) -> Sequence[SampleItem]:
        return self.fetch(self.at, self.key)


class SampleTrack(NamedTuple):
    """The samples under one name, in step order."""

    name: str
    kind: SampleKind
    # Later tracks of the same reading add to this list, so only `length` of them count.
    places: Sequence[SampleRef]
    length: int
    step_count: int

    @property
    def last_step(self) -> int:
        return self.places[self.length - 1].step

    def steps(self) -> list[int]:
        return list(dict.fromkeys(map(_STEP, self.places[: self.length])))

    def at(self, step: int) -> Sequence[SampleRef]:
        return self.places[self._count_before(step) : self._count_before(step + 1)]

    def before(self, step: int) -> Sequence[SampleRef]:
        return self.places[: self._count_before(step)]

    def _count_before(self, step: int) -> int:
        return bisect_left(self.places, step, hi=self.length, key=_STEP)


def track_of(name: str, kind: SampleKind, places: Iterable[SampleRef]) -> SampleTrack:
    ordered = sorted(places, key=_STEP)
    return SampleTrack(name, kind, ordered, len(ordered), len(set(map(_STEP, ordered))))


def in_order(tracks: Iterable[SampleTrack]) -> tuple[SampleTrack, ...]:
    """Sorts tracks for display: by kind, and then by name."""
    return tuple(sorted(tracks, key=lambda track: (_KINDS.index(track.kind), track.name)))


class SampleIndex:
    """Collects references as a reader finds them, and hands out tracks without copying."""

    def __init__(self) -> None:
        self._places: dict[tuple[str, SampleKind], list[SampleRef]] = {}
        self._step_counts: dict[tuple[str, SampleKind], int] = {}

    def add(self, name: str, kind: SampleKind, place: SampleRef) -> None:
        """Adds a reference. If its step goes back, it supersedes all from that step on."""
        key = name, kind
        places = self._places.setdefault(key, [])
        if places and places[-1].step > place.step:
            places = self._places[key] = places[: bisect_right(places, place.step - 1, key=_STEP)]
            self._step_counts[key] = len(set(map(_STEP, places)))
        if not places or places[-1].step < place.step:
            self._step_counts[key] = self._step_counts.get(key, 0) + 1
        places.append(place)

    def tracks(self) -> tuple[SampleTrack, ...]:
        return in_order(
            SampleTrack(*key, places, len(places), self._step_counts[key])
            for key, places in self._places.items()
        )
