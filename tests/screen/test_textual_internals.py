"""The private members of Textual that we rely on still do what we need."""

import pytest

from trainwatch._tui.textual_internals import BaseApp


class Failing(BaseApp):
    def on_key(self):
        password = "hunter" + "2"
        raise ZeroDivisionError(len(password))


async def test_a_crash_ends_the_app_and_prints_no_local_variables(capfd):
    app = Failing()
    with pytest.raises(ZeroDivisionError):
        async with app.run_test() as pilot:
            await pilot.press("x")
    assert isinstance(app.failure, ZeroDivisionError)
    assert "hunter2" not in "".join(capfd.readouterr())


async def test_an_escape_sequence_goes_to_the_driver_unless_headless(monkeypatch):
    app, written = BaseApp(), []
    async with app.run_test():
        with monkeypatch.context() as patch:
            patch.setattr(app._driver, "write", written.append)
            app.write_to_terminal("dropped")
            patch.setattr(BaseApp, "is_headless", False)
            app.write_to_terminal("\a")
    assert written == ["\a"]
