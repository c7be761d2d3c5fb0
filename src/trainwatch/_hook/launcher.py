"""This module implements `trainwatch-run CMD...`, which becomes CMD with the callback attached."""

from __future__ import annotations

import os
import re
import signal
import sys

USAGE = """usage: trainwatch-run CMD...

Runs CMD with trainwatch's callback attached to every Hugging Face Trainer in it:

  trainwatch-run python train.py --output_dir out
  trainwatch-run torchrun --nproc_per_node 8 train.py
  trainwatch-run accelerate launch train.py"""


def _isolating_flag(command: list[str]) -> str | None:
    """Returns the interpreter option, if any, that makes Python ignore our `sitecustomize`."""
    if os.path.basename(command[0]).startswith("python"):
        for argument in command[1:]:
            if re.match(r"-[bBdiOqsuvx]*[IES]", argument):
                return argument
            if argument in ("-c", "-m") or not argument.startswith("-"):
                break
    return None


def main() -> None:
    command = sys.argv[2:] if sys.argv[1:2] == ["--"] else sys.argv[1:]
    if command[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return
    if not command:
        print(USAGE, file=sys.stderr)
        sys.exit(2)
    flag = _isolating_flag(command)
    if flag:
        print(f"trainwatch-run: cannot attach to python {flag}; running it as is", file=sys.stderr)
    startup = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
    path = os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")]))
    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        environment = dict(os.environ, PYTHONPATH=path, TRAINWATCH_RUN_PID=str(os.getpid()))
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(f"trainwatch-run: {command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
