"""The cursor, zoom and scales, which all charts and the step table share."""

from __future__ import annotations

from dataclasses import dataclass, field

from trainwatch._plotting.xaxis import Unit

Range = tuple[int, int]
_NARROWEST = 4


@dataclass
class Viewport:
    """Ranges are in steps. `whole` is the range of all the data, which grows."""

    cursor: int | None = None
    unit: Unit = "step"
    smoothing: str = "auto"
    clip: bool = False
    # By metric, where the user has overruled the automatic choice.
    log: dict[str, bool] = field(default_factory=dict)
    _zoom: Range | None = None
    _follows: bool = False

    def shown(self, whole: Range) -> Range | None:
        """None if everything is."""
        if self._zoom is None or (width := self._zoom[1] - self._zoom[0]) >= whole[1] - whole[0]:
            return None
        end = whole[1] if self._follows else min(max(self._zoom[1], whole[0] + width), whole[1])
        return end - width, end

    def zoom(self, whole: Range, factor: float) -> None:
        """About the cursor; without one, about the live edge or the middle."""
        low, high = self.shown(whole) or whole
        width = max(round((high - low) * factor), _NARROWEST)
        if self.cursor is not None:
            self._place(whole, self.cursor - width // 2, width)
        else:
            self._place(
                whole, high - width if high == whole[1] else (low + high - width) // 2, width
            )

    def pan(self, whole: Range, share: float) -> None:
        if shown := self.shown(whole):
            width = shown[1] - shown[0]
            self._place(whole, shown[0] + round(width * share), width)

    def reset(self) -> None:
        self._zoom = None

    def follow(self) -> None:
        self.cursor, self._follows = None, True

    def go_to(self, whole: Range, step: int) -> None:
        self.cursor = step
        if shown := self.shown(whole):
            width = shown[1] - shown[0]
            self._place(
                whole, shown[0] if shown[0] <= step <= shown[1] else step - width // 2, width
            )

    def _place(self, whole: Range, start: int, width: int) -> None:
        start = max(min(start, whole[1] - width), whole[0])
        self._zoom = (start, start + width) if width < whole[1] - whole[0] else None
        self._follows = start + width >= whole[1]
