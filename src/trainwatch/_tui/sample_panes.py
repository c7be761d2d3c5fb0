"""One step of a sample as lines of text. All of it reads files, so it runs in the background."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainwatch._model.samples import (
    Histogram,
    Picture,
    SampleItem,
    SampleRef,
    SampleTrack,
    TextSample,
)
from trainwatch._model.series import Floats, Series
from trainwatch._monitor.background import cause_of
from trainwatch._plotting import histograms
from trainwatch._text.formatting import number
from trainwatch._text.spans import Line, fit, shorten, side_by_side, wrap
from trainwatch._tui.graphics import Graphics, Overlay

# In cells. More pictures than fit at this size go on further pages.
_SMALLEST_TILE = (18, 8)
_CELL_ASPECT = 2.0
_SHORT_VALUE = 24
_MOST_LINES = 20_000
MOST_HISTOGRAMS = 2000


class PaneSize(NamedTuple):
    width: int
    height: int
    page: int = 0
    graphics: Graphics | None = None


class Pane(NamedTuple):
    lines: Sequence[Line]
    pages: int = 1
    overlays: Sequence[Overlay] = ()
    is_whole: bool = True
    text: str = ""


def pane_of(name: str, places: Sequence[SampleRef], size: PaneSize) -> Pane:
    try:
        items = [item for place in places for item in place.load()]
        return _drawn(items, size)
    except Exception as error:  # A sample holds whatever the job put there.
        return _refusal(places[0].key or name, error, size.width)


def _drawn(items: Sequence[SampleItem], size: PaneSize) -> Pane:
    if pictures := [item for item in items if isinstance(item, Picture)]:
        return _gallery(pictures, size)
    if shapes := [item for item in items if isinstance(item, Histogram)]:
        values = zip(histograms.PERCENTILES, histograms.percentiles(shapes[-1]), strict=True)
        text = "  ".join(f"{name} {number(float(value), 3)}" for name, value in [*values][::-1])
        return Pane(
            [*histograms.shape(shapes[-1], size.width, size.height - 1), [(text, "")]], text=text
        )
    passages = [item for item in items if isinstance(item, TextSample)]
    lines: list[Line] = []
    for index, passage in enumerate(passages, 1):
        if len(lines) < _MOST_LINES:
            lines += [
                *_passage(passage, f"{index}/{len(passages)}" * (len(passages) > 1), size.width),
                [],
            ]
    text = "\n\n".join("\n".join(value for _, value in passage.fields) for passage in passages)
    return Pane(lines[:-1] or [[("It is empty.", "dim")]], text=text)


def _refusal(name: str, error: Exception, width: int) -> Pane:
    lines = wrap(f"{name} {cause_of(error)}", width, "", ("! ", "warning bold"))
    return Pane(lines, is_whole=False)


def _passage(passage: TextSample, place: str, width: int) -> list[Line]:
    """Numbers, such as rewards, go on its first line."""
    figures = {n: v for n, v in passage.fields if n and len(v) < _SHORT_VALUE and _is_number(v)}
    figures = figures if len(figures) < len(passage.fields) else {}
    heading = "  ".join([place, *(f"{name} {value}" for name, value in figures.items())]).strip()
    lines = wrap(heading, width, "accent bold") if heading else []
    texts = [(name, text) for name, text in passage.fields if name not in figures]
    indent = min(max((len(name) for name, _ in texts), default=0), width // 4)
    for name, text in texts:
        label = shorten(name, indent).ljust(indent) + "  " * bool(indent)
        for index, row in enumerate(text.expandtabs(4).splitlines() or [""]):
            body = row.lstrip(" ")
            lead = (" " * len(label) if index else label) + " " * min(
                len(row) - len(body), width // 3
            )
            lines += wrap(body, width, "", (lead, "dim"))
    return lines


def _is_number(text: str) -> bool:
    return text.lstrip("-").replace(".", "", 1).replace("e-", "").isdigit() or text in (
        "nan",
        "inf",
    )


def _gallery(pictures: Sequence[Picture], size: PaneSize) -> Pane:
    width, height = size.width, size.height
    most = max(width // _SMALLEST_TILE[0], 1) * max(height // _SMALLEST_TILE[1], 1)
    count, pages = min(len(pictures), most), math.ceil(len(pictures) / most)
    shown = pictures[min(size.page, pages - 1) * count :][:count]

    def side(across: int) -> float:
        return min(width / across, _CELL_ASPECT * (height / math.ceil(count / across) - 1))

    across = max(range(1, count + 1), key=side)
    room = (width // across, height // math.ceil(count / across))
    tiles = [_tile(picture, room[0] - (across > 1), room[1], size.graphics) for picture in shown]
    lines, overlays = list[Line](), list[Overlay]()
    for start in range(0, len(tiles), across):
        row = tiles[start : start + across]
        for at, tile in enumerate(row):
            overlays += [Overlay(at * room[0] + o.x, len(lines), o.sequence) for o in tile.overlays]
        tall = max(len(tile.lines) for tile in row)
        padded = ([*tile.lines, *[[]] * (tall - len(tile.lines))] for tile in row)
        lines += side_by_side([[fit(line, room[0]) for line in block] for block in padded])
    text = "\n".join(picture.origin for picture in shown)
    return Pane(lines, pages, overlays, all(tile.is_whole for tile in tiles), text)


def _tile(picture: Picture, width: int, height: int, graphics: Graphics | None) -> Pane:
    from trainwatch._plotting import pictures

    try:
        image = pictures.decoded(picture.read())
    except Exception as error:
        refusal = _refusal(picture.origin, error, width)
        return refusal._replace(lines=refusal.lines[:height])
    aspect = graphics.cell_height / graphics.cell_width if graphics else _CELL_ASPECT
    columns, rows = pictures.cells_for(image, width, max(height - 1, 1), aspect)
    left, overlays = (width - columns) // 2, []
    if graphics:
        sharp = pictures.resized(image, columns * graphics.cell_width, rows * graphics.cell_height)
        is_kitty = graphics.protocol == "kitty"
        sequence = pictures.kitty(sharp, columns, rows) if is_kitty else pictures.sixel(sharp)
        overlays.append(Overlay(left, 0, sequence))
    lines = [[(" " * left, ""), *line] for line in pictures.half_blocks(image, columns, rows)]
    caption = shorten(picture.caption or f"{image.width} × {image.height}", width).center(width)
    return Pane([*lines, [(caption, "dim")]], overlays=overlays)


class Percentiles:
    """Of one track at a time, so that a new step costs only itself."""

    def __init__(self) -> None:
        self._known: dict[SampleRef, Floats | None] = {}

    def of(self, track: SampleTrack) -> list[Series]:
        places = list({place.step: place for place in track.places[: track.length]}.values())
        # A stride that doubles keeps most of what is known.
        stride = 1 << ((len(places) - 1) // MOST_HISTOGRAMS).bit_length()
        known = self._known
        self._known = {
            p: known[p] if p in known else _percentiles(p) for p in (*places[::stride], places[-1])
        }
        found = {place.step: values for place, values in self._known.items() if values is not None}
        steps, columns = np.array(list(found), np.int64), np.array(list(found.values())).T
        return [Series(n, steps, v) for n, v in zip(histograms.PERCENTILES, columns, strict=False)]


def _percentiles(place: SampleRef) -> Floats | None:
    try:
        return next(histograms.percentiles(i) for i in place.load() if isinstance(i, Histogram))
    except Exception:  # Its own step names the cause.
        return None
