"""plotext without Pillow, which it would import at each start for a use that is not ours."""

import sys

_is_hidden = sys.modules.setdefault("PIL", None) is None  # type: ignore[arg-type]
try:
    import plotext
finally:
    if _is_hidden:
        del sys.modules["PIL"]

__all__ = ["plotext"]
