"""The stand-ins that shorten plotext's import. Each test needs a fresh interpreter."""

import subprocess
import sys


def printed_by(*lines):
    script = "\n".join(["import sys", *lines])
    return subprocess.check_output([sys.executable, "-c", script], text=True).strip()


LOADED = "print(sorted({'PIL', 'plotext._doc.doc'} & set(sys.modules)))"


def test_plotext_by_itself_loads_what_the_stand_ins_hide():
    assert printed_by("import plotext", LOADED) == "['PIL', 'plotext._doc.doc']"


def test_a_line_is_drawn_without_pillow_or_the_manual():
    drawing = (
        "import numpy as np",
        "from trainwatch._plotting import raster",
        "assert raster.line(np.array([0, 7]), np.array([0, 7]), np.zeros(2, bool), 4, 2).any()",
    )
    assert printed_by(*drawing, LOADED) == "[]"


def test_pillow_can_be_imported_afterwards():
    lines = "import trainwatch._plotting.library", "from PIL import Image"
    assert printed_by(*lines, "print(Image.new('RGB', (2, 3)).size)") == "(2, 3)"


def test_pillow_stays_if_it_was_imported_first():
    lines = "import PIL", "import trainwatch._plotting.library"
    assert printed_by(*lines, "print(sys.modules['PIL'] is PIL)") == "True"
