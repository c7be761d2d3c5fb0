"""This module imports plotext without the parts that we do not use, which saves about 130 ms.

plotext imports Pillow and builds an interactive manual as it loads. Stand-ins in `sys.modules` hide
both for the length of the import. That relies on plotext's private layout, so pyproject.toml allows
only the minor version that is tested. Run tests/plotting/test_library.py before allowing another.
"""

import sys
from types import SimpleNamespace
from typing import Any

# None makes `import PIL` raise ImportError, which plotext catches.
_STAND_INS: dict[str, Any] = {"PIL": None, "plotext._doc.doc": SimpleNamespace(docs=None)}

_hidden = {name: stand_in for name, stand_in in _STAND_INS.items() if name not in sys.modules}
sys.modules.update(_hidden)
try:
    import plotext
finally:
    for _name in _hidden:
        del sys.modules[_name]

__all__ = ["plotext"]
