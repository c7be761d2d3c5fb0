"""Textual's command palette, made safe against keys that arrive together."""

from __future__ import annotations

from textual.await_complete import AwaitComplete
from textual.command import CommandPalette


class OneShotPalette(CommandPalette):
    """Keys that were already on their way would close it again, and the screen beneath with it."""

    def __init__(self) -> None:
        super().__init__()  # with no id, since the last one may not have been removed yet
        self._dismissed = self._chosen = False

    def dismiss(self, result: None = None) -> AwaitComplete:
        was_dismissed, self._dismissed = self._dismissed, True
        return AwaitComplete() if was_dismissed else super().dismiss(result)

    def claim_choice(self) -> bool:
        """True once, since each of those keys runs the chosen command again too."""
        was_chosen, self._chosen = self._chosen, True
        return not was_chosen
