"""plotext, without the parts that take most of its import's time and are of no use here."""

import sys
from types import SimpleNamespace
from typing import Any

# Pillow, and the building of its interactive manual.
_LEFT_OUT: dict[str, Any] = {"PIL": None, "plotext._doc.doc": SimpleNamespace(docs=None)}
_hidden = {name: stand_in for name, stand_in in _LEFT_OUT.items() if name not in sys.modules}
sys.modules.update(_hidden)
try:
    import plotext
finally:
    for _name in _hidden:
        del sys.modules[_name]

__all__ = ["plotext"]
