"""Does what the arguments ask. Each mode imports only what it uses."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from trainwatch._alerts.engine import RULE_NAMES
from trainwatch._alerts.rules.threshold import Threshold
from trainwatch._analysis.best import Criterion
from trainwatch._cli.output import Output, needs_ascii, replace_closed_streams
from trainwatch._model.problem import ProblemKind
from trainwatch._model.run import Snapshot
from trainwatch._monitor.options import Options
from trainwatch._monitor.pipeline import read_once

if TYPE_CHECKING:
    from trainwatch._reports.notify import Notifier

FINE, ALERT, USAGE = 0, 1, 2
_PARTING_SECONDS = 20.0
_T = TypeVar("_T")


class UsageError(Exception):
    pass


def run(arguments: Namespace) -> int:
    replace_closed_streams()
    output = Output(arguments.ascii or needs_ascii())
    try:
        options = _options(arguments)
        with contextlib.ExitStack() as cleanup:
            if arguments.demo:
                from trainwatch._demo.stage import running_demo

                signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
                options = options._replace(paths=(cleanup.enter_context(running_demo()),))
            code = _mode(arguments)(arguments, options, output)
        with contextlib.suppress(OSError):  # the terminal may be gone
            sys.stdout.flush()
        return USAGE if output.unwritable and code == FINE else code
    except UsageError as error:
        output.warn(str(error))
        return USAGE
    except BrokenPipeError:
        return FINE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _mode(arguments: Namespace) -> Callable[[Namespace, Options, Output], int]:
    if arguments.follow:
        return _follow
    asked = arguments.once or arguments.json or arguments.check or arguments.export
    on_terminal = sys.stdout.isatty() and sys.stdin is not None and sys.stdin.isatty()
    return _monitor if on_terminal and not asked and os.environ.get("TERM") != "dumb" else _report


def _parsed(flag: str, parse: Callable[[str], _T], text: str) -> _T:
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{flag} {error}") from None


def _options(arguments: Namespace) -> Options:
    muted = frozenset(name.strip() for names in arguments.mute for name in names.split(","))
    if unknown := sorted(muted.difference(RULE_NAMES)):
        raise UsageError(
            f"--mute: no rule is called {unknown[0]!r}; there are {', '.join(RULE_NAMES)}"
        )
    return Options(
        tuple(arguments.paths or ([] if arguments.jobs or arguments.pane else ["."])),
        tuple(arguments.log),
        None if arguments.best is None else _parsed("--best", Criterion.parse, arguments.best),
        tuple(_parsed("--alert", Threshold.parse, text) for text in arguments.alert),
        muted,
        arguments.stall_after,
        arguments.poll,
        tuple(arguments.pane),
        arguments.jobs,
    )


def _notifier(arguments: Namespace, output: Output) -> Notifier:
    from trainwatch._reports.notify import Notifier, apprise_sender

    senders = [_parsed("--notify", apprise_sender, url) for url in arguments.notify]
    notifier = Notifier(arguments.on_alert, senders)
    notifier.on_trouble = output.warn
    return notifier


def _collect_from_here_on() -> None:
    gc.freeze()
    # Parsed records are many and short-lived, and hold no cycles.
    gc.set_threshold(20_000)
    gc.enable()


def _verdict(snapshot: Snapshot) -> int:
    if any(problem.kind is ProblemKind.UNKNOWN_METRIC for problem in snapshot.problems):
        return USAGE
    return ALERT if any(run.alarming for run in snapshot.runs) else FINE


def _missing(options: Options, output: Output) -> list[str]:
    missing = [path for path in (*options.paths, *options.logs) if not os.path.exists(path)]
    for path in missing:
        output.warn(f"{path}: does not exist")
    return missing


def _report(arguments: Namespace, options: Options, output: Output) -> int:
    if arguments.on_alert or arguments.notify:
        raise UsageError("--on-alert and --notify need a terminal, or --follow")
    _collect_from_here_on()
    snapshot, missing = read_once(options), _missing(options, output)
    for problem in snapshot.problems:
        if problem.kind is not ProblemKind.MISSING:
            output.warn(str(problem))
    if not snapshot.runs and not snapshot.problems and not missing:
        from trainwatch._reports.phrases import LOOKED_FOR, NO_JOBS

        where = ", ".join(options.paths or options.panes)
        output.warn(NO_JOBS if options.jobs else f"{where}: no run found; looked for {LOOKED_FOR}")
    if not snapshot.runs:
        return USAGE
    if arguments.export:
        _export(snapshot, arguments.export, output)
    elif arguments.json:
        from trainwatch._reports import json_report

        with output.writing():
            print(json_report.dumps(json_report.report(snapshot, time.time()), indent=2))
    else:
        import shutil

        from trainwatch._reports.summary import summary

        for line in summary(
            snapshot.runs, time.time(), shutil.get_terminal_size((100, 24)).columns
        ):
            output.say(line)
    return USAGE if missing else _verdict(snapshot) if arguments.check else FINE


def _export(snapshot: Snapshot, target: str, output: Output) -> None:
    from trainwatch._reports import export

    if target == "-":
        with output.writing():
            export.write_csv(snapshot.runs, sys.stdout)
        return
    sources = {os.path.realpath(source.path) for run in snapshot.runs for source in run.sources}
    if os.path.realpath(target) in sources:
        raise UsageError(f"{target}: is a log being read, so it is not overwritten")
    write = export.write_csv if target.lower().endswith(".csv") else export.write_jsonl
    try:
        with open(target, "w", encoding="utf-8", newline="") as file:
            write(snapshot.runs, file)
    except OSError as error:
        raise UsageError(f"{target}: cannot be written: {error.strerror}") from None


def _follow(arguments: Namespace, options: Options, output: Output) -> int:
    from trainwatch._monitor.live import Monitor
    from trainwatch._reports.follow import follow
    from trainwatch._reports.notify import TIMEOUT_SECONDS

    notifier = _notifier(arguments, output)
    _collect_from_here_on()
    told = bool(arguments.on_alert or arguments.notify)

    def unheard() -> bool:
        return output.reader_left and not told

    def terminate(number: int, frame: object) -> None:
        # Slurm ends the follower together with the job whose crash it is sending.
        signal.signal(number, signal.SIG_DFL)
        notifier.close(_PARTING_SECONDS)
        signal.raise_signal(number)

    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminate)
    snapshot = follow(Monitor(options), notifier, output.say, output.warn, unheard)
    notifier.close(TIMEOUT_SECONDS + 5, patient=True)
    # Of a path that was never there it has said nothing yet, since it might have appeared.
    _missing(options, output)
    return _verdict(snapshot)


def _monitor(arguments: Namespace, options: Options, output: Output) -> int:
    from trainwatch._monitor.live import Monitor
    from trainwatch._tui.launch import show

    options = options._replace(jobs_if_no_run=options.paths == (".",) and not arguments.paths)
    notifier, monitor = _notifier(arguments, output), Monitor(options)
    _collect_from_here_on()
    code = show(monitor, notifier, options, ascii_only=output.ascii_only, simulated=arguments.demo)
    notifier.on_trouble = output.warn
    notifier.close(1.0)
    return code
