"""This module gives each style name its colour, in the dark theme and in the light one."""

from __future__ import annotations

from functools import lru_cache

from rich.style import Style
from textual.color import Color
from textual.theme import Theme

DARK, LIGHT = "trainwatch-dark", "trainwatch-light"
# The colours of curves. The first eight are Okabe and Ito's colour-blind-safe set, adjusted to be
# legible on each background.
_CURVES = {
    DARK: (
        *("#56b4e9", "#e69f00", "#1fbf92", "#cc79a7", "#f0e442", "#7f8cff", "#f0702a", "#d0d0d0"),
        *("#9be564", "#ff5fa2", "#5ff2e6", "#b48a60"),
    ),
    LIGHT: (
        *("#0072b2", "#c27c00", "#008060", "#b04f8a", "#7d7500", "#5246d6", "#d04a00", "#404040"),
        *("#3f9b00", "#e0187a", "#0099a8", "#7a4a21"),
    ),
}
CURVE_COLOURS = len(_CURVES[DARK])
_COLOURS = {
    DARK: {
        "background": "#11151c",
        "bar": "#1c2330",
        "selected": "#2b3850",
        "text": "#d8dee9",
        "dim": "#8b96a8",
        "faint": "#3d485c",
        "accent": "#6cb6ff",
        "good": "#5fd38d",
        "warning": "#f2b84b",
        "critical": "#ff6b6b",
    },
    LIGHT: {
        "background": "#fbfbf9",
        "bar": "#e8ebf0",
        "selected": "#d2e1f7",
        "text": "#1f2630",
        "dim": "#5c6676",
        "faint": "#b4bcc9",
        "accent": "#0b62c4",
        "good": "#147a41",
        "warning": "#9a6200",
        "critical": "#c62828",
    },
}
# Severities and statuses are style names too, and borrow these colours.
_ALIASES = {
    "info": "accent",
    "running": "good",
    "stalled": "warning",
    "queued": "dim",
    "silent": "dim",
    "stopped": "dim",
    "failed": "critical",
    "finished": "accent",
}


def themes() -> list[Theme]:
    """Returns both themes for Textual, which uses them for toasts and backgrounds."""
    return [
        Theme(
            name,
            primary=colours["accent"],
            success=colours["accent"],
            warning=colours["warning"],
            error=colours["critical"],
            foreground=colours["text"],
            background=colours["background"],
            surface=colours["bar"],
            panel=colours["bar"],
            dark=name == DARK,
        )
        for name, colours in _COLOURS.items()
    ]


@lru_cache(maxsize=1024)
def style_of(names: str, theme: str) -> Style:
    """Turns a span's style names into a Rich style. Of two colours, the later one wins.

    A name is `bold`, a key of `_COLOURS` or `_ALIASES`, a curve's colour such as `c3`, its faded
    form `c3-band`, or a literal foreground `#rrggbb` or background `on#rrggbb`.
    """
    colours = _COLOURS[theme]
    foreground, background, bold = colours["text"], colours["background"], False
    for name in names.split():
        if name == "bold":
            bold = True
        elif name in ("bar", "selected"):
            background = colours[name]
        elif name.startswith("#"):
            foreground = name
        elif name.startswith("on#"):
            background = name[2:]
        elif name[1].isdigit():
            foreground = _CURVES[theme][int(name[1:].removesuffix("-band"))]
            if name.endswith("-band"):
                foreground = (
                    Color.parse(foreground).blend(Color.parse(colours["background"]), 0.55).hex
                )
        else:
            foreground = colours[_ALIASES.get(name, name)]
    return Style(color=foreground, bgcolor=background, bold=bold)
