"""Reads the line with which Optuna closes each trial of a search."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainwatch._formats.fields import number
from trainwatch._model.curves import Curves
from trainwatch._model.launch_span import Cause, Crash, Ending
from trainwatch._model.log import Log
from trainwatch._model.metrics import Direction
from trainwatch._model.series import Series
from trainwatch._model.trial import Objective, Trial, TrialState

# A failure takes two lines, with the traceback between them. The second closes the trial.
CLOSING_LINE = re.compile(
    rb"rial[ #](\d{1,9}) (finished with values?|pruned|failed with value|with value|resulted in)"
    rb"([^\r\n]{0,20000})[\r\n]*"
)
_VALUES = re.compile(r":? (?:value: )?\[?([^\]]*?)\]?(?: and | with |\. |\.?$)")
_PARAMETERS = re.compile(r"(?:and|with) parameters: \{(.*?)\}(?:\.| because)")
_PARAMETERS_OF_A_RESULT = re.compile(rb"(?<=[\d\]]) and parameters: \{[^\r\n]*")
_ITEM = re.compile(r"'([^']+)': ('[^']*'|\([^()]*\)|\[[^\[\]]*\]|[^,]+)")
_BEST = re.compile(r"Best is trial[ #]\d+ with value: (\S+?)\.?\s*$")
_STUDY = re.compile(r"study created in \w+ with name: (\S+)|existing study with name '(.*?)'")
_WORDS = {"True": True, "False": False, "None": None}


class PrintedTrial(NamedTuple):
    """What a search says of a trial that is over."""

    # Only the first trial's text has the name of the study.
    study: str | None
    number: int
    parameters: Mapping[str, object]
    # It has one for each objective, and none if it was pruned or has failed.
    values: tuple[float, ...]
    state: TrialState
    # The best value of the search so far.
    best: float | None


def without_parameters(data: bytes) -> bytes:
    """Leaves the parameters out of closing lines. They are no metrics, and are slow to parse."""
    return _PARAMETERS_OF_A_RESULT.sub(b"", data) if b" and parameters: {" in data else data


def trial_of(closing: re.Match[bytes], before: bytes) -> PrintedTrial:
    """Reads a match of `CLOSING_LINE`. `before` is the text that led up to it."""
    verb, rest = closing[2].decode(), closing[3].decode(errors="replace")
    is_pruned, has_failed = verb == "pruned", verb.startswith("failed")
    found = None if is_pruned or has_failed else _VALUES.match(rest)
    values = [number(text.strip()) for text in found[1].split(",")] if found else []
    text = before.decode(errors="replace")
    listed = _PARAMETERS.findall(text if has_failed else rest)
    items = _ITEM.findall(listed[-1]) if listed else ()
    best = _BEST.search(rest)
    study = _STUDY.search(text)
    state = TrialState.PRUNED if is_pruned else TrialState.COMPLETE
    return PrintedTrial(
        study and (study[1] or study[2]),
        int(closing[1]),
        {name: setting_of(value) for name, value in items},
        tuple(value for value in values if value is not None),
        TrialState.FAILED if has_failed else state,
        number(best[1]) if best else None,
    )


def with_outcome(log: Log, trial: PrintedTrial) -> Log:
    """Adds a trial's parameters and ending. What it returned is a point at its last step."""
    step = log.step or 0
    returned = {
        name: Series(name, np.array([step]), np.array([value]))
        for name, value in zip(_names_of(trial.values), trial.values, strict=True)
    }
    curves = log.curves if log.series else Curves(last_step=step, launch_step=step)
    ending = Ending(finished=True)
    if trial.state is TrialState.FAILED:
        ending = Ending(crash=log.ending.crash or Crash(Cause.ERROR, "the trial has failed"))
    return dataclasses.replace(
        log,
        curves=curves._replace(series={**log.series, **returned}),
        config={**log.config, **trial.parameters},
        launch=log.launch._replace(has_trained=True),
        ending=ending,
    )


def places_in_study(printed: Sequence[PrintedTrial]) -> list[Trial]:
    """Returns the place of each trial in its study, and then that of the one still running."""
    scored = [(t.values[0], t.best) for t in printed if t.values and t.best is not None]
    # A value that is not the best shows which way is better.
    ways: list[Direction] = [
        "min" if v > best else "max" for v, best in scored if v < best or v > best
    ]
    direction = ways[0] if len(set(ways)) == 1 else None
    names = _names_of(max((trial.values for trial in printed), key=len) or (0.0,))
    study, places = "", []
    for trial in printed:
        study = trial.study or study
        values = dict(zip(names, trial.values, strict=False))
        objectives = tuple(Objective(name, direction, values.get(name)) for name in names)
        places.append(Trial(study, trial.number, trial.state, objectives))
    objectives = tuple(Objective(name, direction) for name in names)
    return [*places, Trial(study, printed[-1].number + 1, TrialState.RUNNING, objectives)]


def _names_of(values: Sequence[float]) -> list[str]:
    return ["value"] if len(values) == 1 else [f"values_{index}" for index in range(len(values))]


def setting_of(text: str) -> object:
    """Converts a value as Python prints it. It is matched, and never evaluated."""
    if text in _WORDS:
        return _WORDS[text]
    if re.fullmatch(r"-?\d{1,18}", text):
        return int(text)
    is_number = re.fullmatch(r"-?\d*\.?\d+(e[-+]?\d{1,2})?", text)
    return float(text) if is_number else text.strip("'\"")
