"""Runs the app in a real terminal, and leaves that terminal as it was found."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import sys
import threading
import time
import traceback

from trainwatch._monitor.live import Monitor
from trainwatch._monitor.options import Options
from trainwatch._monitor.visit_file import VisitFile
from trainwatch._reports.notify import Notifier
from trainwatch._tui import terminal
from trainwatch._tui.app import TrainwatchApp
from trainwatch._tui.session import Session
from trainwatch._tui.visit import SavedSession

INTERNAL_ERROR = 70
_GRACE_SECONDS = 2.0


def show(
    monitor: Monitor, notifier: Notifier, options: Options, *, ascii_only: bool, simulated: bool
) -> int:
    sys.setswitchinterval(0.001)  # or a long read would hold up the screen at each turn
    # A short read is done before the first frame. A long one waits for it.
    monitor.may_read.clear()
    monitor.start()
    # Textual draws on stderr, which may have been redirected while stdout was not.
    stderr = os.dup(2)
    os.dup2(1, 2)
    far = tuple(f"{host}:{path}" for host, path in options.remote_paths)
    session = Session(options.paths + far, time.time, simulated, options.group_by)
    visit = None if simulated else SavedSession(VisitFile(options.paths, far), session)
    app = TrainwatchApp(monitor, notifier, session, ascii_only, visit)
    _write(terminal.SAVE_TITLE)
    try:
        asyncio.run(_run(app))
    finally:
        monitor.stop()
        _write(terminal.title("") + terminal.RESTORE_TITLE)
        os.dup2(stderr, 2)
        if visit and not app.failure:
            visit.save(is_last=True)
    if app.failure:
        with contextlib.suppress(OSError):
            print("trainwatch: internal error; your runs are untouched", file=sys.stderr)
            traceback.print_exception(app.failure)
        return INTERNAL_ERROR
    return app.return_code or 0


async def _run(app: TrainwatchApp) -> None:
    loop = asyncio.get_running_loop()

    def leave(number: int) -> None:
        loop.call_soon_threadsafe(lambda: app.exit(return_code=128 + number))
        # Writing to a terminal that is gone can block, so leaving does not wait for long.
        timer = threading.Timer(_GRACE_SECONDS, os._exit, [128 + number])
        timer.daemon = True
        timer.start()

    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) != signal.SIG_IGN:
            loop.add_signal_handler(number, leave, number)
    terminal.when_gone(sys.stdin.fileno(), lambda: leave(signal.SIGHUP))
    with contextlib.suppress(OSError):
        await app.run_async()


def _write(sequence: str) -> None:
    with contextlib.suppress(OSError):
        os.write(1, sequence.encode())
