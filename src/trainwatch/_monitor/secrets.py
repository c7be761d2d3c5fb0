"""The one place where secrets are masked. Every snapshot, and so every output, passes it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from trainwatch._hook.masking import mask, mask_text
from trainwatch._model.launch_span import LaunchSpan
from trainwatch._model.problem import Problem
from trainwatch._model.run import Run

# Text is cut only after it is masked, since half a secret may not look like one.
_TAIL_WIDTH, _CRASH_WIDTH = 400, 500


def masked_problems(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    return tuple(problem._replace(cause=mask_text(problem.cause)) for problem in problems)


def _masked_launch(launch: LaunchSpan) -> LaunchSpan:
    if cause := launch.ending.crash:
        return launch._replace(ending=launch.ending._replace(crash=mask_text(cause)[:_CRASH_WIDTH]))
    return launch


class RunMasker:
    """Of one run, before the rules quote it. It keeps what has not changed."""

    def __init__(self) -> None:
        self._config: tuple[Mapping[str, object], Mapping[str, object]] = {}, {}
        self._lines: dict[str, str] = {}

    def masked(self, run: Run) -> Run:
        if run.config != self._config[0]:
            self._config = run.config, {name: mask(name, v) for name, v in run.config.items()}
        held = self._lines
        self._lines = {line: held.get(line) or mask_text(line)[:_TAIL_WIDTH] for line in run.tail}
        return run.amended(
            config=self._config[1],
            tail=tuple(self._lines[line] for line in run.tail),
            crash=run.crash and mask_text(run.crash)[:_CRASH_WIDTH],
            launches=tuple(map(_masked_launch, run.launches)),
            problems=masked_problems(run.problems),
        )
