"""This module holds every use of Textual's private members.

They are `App._fatal_error`, `_exception`, `_close_messages_no_wait` and `_driver`. Any release may
change them, so pyproject.toml allows only the minor version that is tested. Run
tests/screen/test_textual_internals.py before allowing another.
"""

from __future__ import annotations

from textual.app import App


class BaseApp(App[None]):
    """A Textual app that prints no crash report, and that can send raw escape sequences."""

    # The first exception that ended the app. The caller prints it once the terminal is restored.
    failure: Exception | None = None

    def write_to_terminal(self, sequence: str) -> None:
        """Sends an escape sequence through Textual's writer, so that it cannot split a frame."""
        if self._driver and not self.is_headless:
            self._driver.write(sequence)

    def _fatal_error(self) -> None:
        """Replaces Textual's crash report, which prints local variables that may hold secrets."""
        self.failure = self.failure or self._exception
        self._close_messages_no_wait()
