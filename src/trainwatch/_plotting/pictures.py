"""This module draws an image as half blocks, or in the kitty or sixel graphics protocol.

It imports Pillow, so it is itself imported only when there is an image to show.
"""

from __future__ import annotations

import base64
import io
import re
import warnings
from itertools import groupby

import numpy as np
from PIL import Image

from trainwatch._model.curves import UnreadableError
from trainwatch._text.spans import Line

MAX_PIXELS = 4096 * 4096
# Pillow would hand some other formats to other programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")
_KITTY_CHUNK = 4096
_SIXEL_BAND, _SIXEL_BLANK = 6, 63
_REPEATS = re.compile(r"(.)\1{3,}")


def decoded(data: bytes) -> Image.Image:
    """Decodes an image to RGB. Raises UnreadableError if it is damaged or too large."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It warns only of what is refused below.
            image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.load()
    except Image.DecompressionBombError:
        raise UnreadableError(f"has over {MAX_PIXELS:,} pixels, the limit") from None
    except (OSError, SyntaxError, ValueError):
        raise UnreadableError("is not a whole PNG, JPEG, WebP, GIF or BMP image") from None
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGB")


def cells_for(image: Image.Image, width: int, height: int, cell_aspect: float) -> tuple[int, int]:
    """Returns the most columns and rows that an image can fill without being distorted."""
    scale = min(width / image.width, height * cell_aspect / image.height)
    return max(round(image.width * scale), 1), max(round(image.height * scale / cell_aspect), 1)


def resized(image: Image.Image, width: int, height: int) -> Image.Image:
    """Resizes an image. A small one is enlarged without blur, to show only what the model made."""
    is_enlarged = width >= 2 * image.width
    method = Image.Resampling.NEAREST if is_enlarged else Image.Resampling.LANCZOS
    return image.resize((width, height), method, reducing_gap=2)


def half_blocks(image: Image.Image, columns: int, rows: int) -> list[Line]:
    """Draws two pixels in each cell: the foreground colour above, and the background below."""
    pixels = np.asarray(resized(image, columns, 2 * rows), np.int64) @ (1 << 16, 1 << 8, 1)
    pairs = (zip(*pixels[row : row + 2].tolist(), strict=True) for row in range(0, 2 * rows, 2))
    return [
        [
            ("▀" * len(list(run)), f"#{top:06x} on#{bottom:06x}")
            for (top, bottom), run in groupby(row)
        ]
        for row in pairs
    ]


def kitty(image: Image.Image, columns: int, rows: int) -> str:
    """Returns the kitty escape sequences that show an image at the cursor."""
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=3)
    text = base64.b64encode(file.getvalue()).decode()
    *chunks, last = (text[at : at + _KITTY_CHUNK] for at in range(0, len(text), _KITTY_CHUNK))
    messages = [*(f"q=2,m=1;{chunk}" for chunk in chunks), f"q=2,m=0;{last}"]
    messages[0] = f"a=T,f=100,C=1,c={columns},r={rows},{messages[0]}"
    return "".join(f"\x1b_G{message}\x1b\\" for message in messages)


def sixel(image: Image.Image) -> str:
    """Returns the sixel escape sequence that shows an image at the cursor, in 256 colours.

    Sixel draws bands of six rows of pixels, with one run-length encoded pass for each colour.
    """
    indexed = image.quantize(256, Image.Quantize.FASTOCTREE)
    percent = (np.reshape(indexed.getpalette() or [], (-1, 3)) * 100 + 127) // 255
    parts = [f'\x1bP0;1q"1;1;{image.width};{image.height}']
    parts += [f"#{index};2;{r};{g};{b}" for index, (r, g, b) in enumerate(percent.tolist())]
    pixels, bands = np.asarray(indexed), []
    for top in range(0, image.height, _SIXEL_BAND):
        band, layers = pixels[top : top + _SIXEL_BAND], []
        for colour in np.unique(band).tolist():
            bits = np.packbits(band == colour, axis=0, bitorder="little")[0] + _SIXEL_BLANK
            text = bits.tobytes().decode().rstrip(chr(_SIXEL_BLANK))
            layers.append(f"#{colour}" + _REPEATS.sub(lambda run: f"!{len(run[0])}{run[1]}", text))
        bands.append("$".join(layers))
    return "".join([*parts, "-".join(bands), "\x1b\\"])
