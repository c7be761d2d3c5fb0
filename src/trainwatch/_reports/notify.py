"""Tells the user of an event through a command or through Apprise, without waiting for either."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import os
import queue
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from trainwatch._model.text import printable
from trainwatch._monitor.events import Event
from trainwatch._reports import json_report
from trainwatch._reports.phrases import event_text

TIMEOUT_SECONDS = 30.0
_SLOW_SECONDS = 5.0
_NO_ALERT = dict.fromkeys(("rule", "severity", "active", "raised_step", "advice", "metric"))


class DeliveryError(Exception):
    pass


def payload(event: Event) -> dict[str, Any]:
    run = event.run
    if event.alert:
        fields = json_report.alert_fields(event.alert)
    else:
        fields = {**_NO_ALERT, "step": run.step, "message": event_text(event)}
    return {
        "event": event.kind,
        "run": run.name,
        "path": str(run.path),
        "status": run.status,
        **fields,
    }


def run_command(command: str, event: Event, timeout: float = TIMEOUT_SECONDS) -> None:
    # Its output would spoil the screen, and a pipe would wait for whatever it leaves running.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            shell=True,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            process.communicate(json_report.dumps(payload(event)).encode() + b"\n", timeout)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise DeliveryError(f"took over {timeout:g} s, and was stopped") from None
        if process.returncode:
            output.seek(max(output.tell() - 200, 0))
            said = output.read().decode(errors="replace").strip()
            raise DeliveryError(f"exited with {process.returncode}" + (f": {said}" if said else ""))


def apprise_sender(url: str) -> Callable[[Event], None]:
    """Raises ValueError if it cannot work. The URL holds secrets, so no message repeats it."""
    if importlib.util.find_spec("apprise") is None:
        raise ValueError(
            "needs Apprise: install trainwatch with its notify extra, or run "
            "`pip install apprise` in its environment"
        )
    import apprise

    logging.getLogger("apprise").disabled = True
    service = apprise.Apprise()
    if not service.add(url):
        raise ValueError("is not a URL that Apprise knows")

    def send(event: Event) -> None:
        advice = f"\n{event.alert.advice}" if event.alert else ""
        title = printable(f"trainwatch: {event.run.name} is {event.run.status}")
        body = printable(event_text(event)) + advice
        if not service.notify(title=title, body=body, body_format=apprise.NotifyFormat.TEXT):
            raise DeliveryError("was not delivered: the receiver failed or did not answer")

    return send


class Notifier:
    """Each receiver has a thread, so that a slow one holds up no other."""

    def __init__(self, commands: Sequence[str], senders: Sequence[Callable[[Event], None]]) -> None:
        self.on_trouble: Callable[[str], None] = lambda message: None
        receivers = [("--on-alert", partial(run_command, command)) for command in commands]
        self._queues: list[queue.Queue[Event | None]] = []
        self._threads = []
        for flag, send in [*receivers, *(("--notify", sender) for sender in senders)]:
            self._queues.append(queue.Queue())
            arguments = (flag, send, self._queues[-1])
            self._threads.append(
                threading.Thread(target=self._deliver, args=arguments, daemon=True)
            )
            self._threads[-1].start()

    def send(self, event: Event) -> None:
        if event.urgent:
            for waiting in self._queues:
                waiting.put(event)

    def close(self, seconds: float) -> None:
        """Waits that long for what has not been sent yet."""
        deadline = time.monotonic() + seconds
        for waiting in self._queues:
            waiting.put(None)
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        if any(thread.is_alive() for thread in self._threads):
            self.on_trouble("a receiver is too slow: some notifications may not have been sent")

    def _deliver(
        self, flag: str, send: Callable[[Event], None], waiting: queue.Queue[Event | None]
    ) -> None:
        for event in iter(waiting.get, None):
            began = time.monotonic()
            try:
                send(event)
            except Exception as error:  # Apprise's plugins may raise anything
                self.on_trouble(printable(f"{flag} {error}"))
            else:
                if (took := time.monotonic() - began) > _SLOW_SECONDS:
                    self.on_trouble(f"{flag} is slow: it took {took:.0f} s")
