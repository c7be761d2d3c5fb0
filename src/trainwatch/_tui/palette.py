"""The colours of both themes, by what they mean."""

from __future__ import annotations

from functools import lru_cache

from rich.style import Style
from textual.color import Color
from textual.theme import Theme

DARK, LIGHT = "trainwatch-dark", "trainwatch-light"
# Okabe and Ito's colour-blind-safe eight, adjusted to read on each background, and four more.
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
_MEANS = {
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
    colours = _COLOURS[theme]
    front, back, bold = colours["text"], colours["background"], False
    for name in names.split():
        if name == "bold":
            bold = True
        elif name in ("bar", "selected"):
            back = colours[name]
        elif name.startswith("#"):
            front = name
        elif name.startswith("on#"):
            back = name[2:]
        elif name[1].isdigit():
            front = _CURVES[theme][int(name[1:].removesuffix("-band"))]
            if name.endswith("-band"):
                front = Color.parse(front).blend(Color.parse(colours["background"]), 0.55).hex
        else:
            front = colours[_MEANS.get(name, name)]
    return Style(color=front, bgcolor=back, bold=bold)
