"""Tells whether two runs work on different tasks, so that their numbers cannot be compared.

Most runs record too little to prove that they share a task, so they are compared unless something
shows that they do not.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from trainwatch._analysis.settings import setting_text
from trainwatch._model import roles
from trainwatch._model.patterns import deferred
from trainwatch._model.run import Run

_DATA = "(data|dataset)s?(_(name|id|path|dir|root|config|config_name))?"
_NAMES_THE_TASK = deferred(
    rf"(.*\.)?({_DATA}|(task|env|game)([_.](name|id))?|(data|dataset)\.(name|path))"
)
_NAMES_THE_TEST = deferred(rf"(.*\.)?(eval|val|valid|validation)_({_DATA}|files?)")
# With other tokens, or by another function, a loss is in another unit.
_NAMES_THE_UNIT = deferred(
    r"(.*\.)?(vocab_size|tokenizer(_name|_path|_name_or_path)?"
    r"|loss([_.](fn|func|function|type|name))?|criterion)"
)
# Padding a vocabulary to a round size changes no token.
_PADDED_VOCABULARY = 1.05
# Losses that start this many times apart do not measure the same thing.
_FAR_APART = 3.0
_ADDRESS = deferred(r" at 0x[\da-fA-F]+")
_NUMBER = deferred(r"\d[\d.]*(e[-+]?\d+)?")


class Family(NamedTuple):
    """What the runs of one sweep have in common."""

    place: str
    group: str = ""


def family_of(run: Run) -> Family:
    """Returns the run's tracker project and group, or else its path without the swept values.

    Those are any numbers, and the names of the scheduler, the optimizer and the activation.
    """
    if run.title and run.tracking:
        return Family(run.tracking.project, run.tracking.group)
    name = run.path.name
    for setting, value in run.config.items():
        is_in_name = isinstance(value, str) and len(value) > 2 and value in name
        if is_in_name and re.search("sched|optim|activ", setting):
            name = name.replace(str(value), "")
    return Family(_NUMBER.sub("", f"{run.path.parent}/{name}"))


def difference_in_task(first: Run, second: Run, metric: str) -> str | None:
    """Returns a clause that says why the first run's `metric` means something else in the other."""
    if first.trial and second.trial and family_of(first) == family_of(second):
        return None
    is_loss = first.is_loss(metric)
    if is_loss and (name := _differing(first, second, _NAMES_THE_UNIT)):
        return f"their {name} differs"
    # Runs that train on different data, and are tested on the same, are a fair experiment.
    is_tested_alike = first.is_evaluation(metric) and _shared(first, second, _NAMES_THE_TEST)
    names = _NAMES_THE_TEST if is_tested_alike else _NAMES_THE_TASK
    if name := _differing(first, second, names):
        return f"their {name} differs"
    if not is_loss or family_of(first) == family_of(second):
        return None
    if first.training is not second.training:
        return "they are different kinds of training"
    if _shared(first, second, names):
        return None
    ours, theirs = _scores(first), _scores(second)
    if ours and theirs and ours.isdisjoint(theirs):
        return "they have no score in common"
    return "their losses start far apart" if _start_far_apart(first, second) else None


@lru_cache(maxsize=256)
def _fitting(names: tuple[str, ...], pattern: re.Pattern[str]) -> list[str]:
    return [name for name in names if pattern.fullmatch(name.lower())]


def _shared(first: Run, second: Run, pattern: re.Pattern[str]) -> list[str]:
    """Returns the settings of one kind that both runs have a value for."""
    names = _fitting(tuple(first.config), pattern)
    return [name for name in names if first.config[name] and second.config.get(name)]


def _differing(first: Run, second: Run, pattern: re.Pattern[str]) -> str | None:
    names = _shared(first, second, pattern)
    return next((n for n in names if not _are_alike(first.config[n], second.config[n])), None)


def _are_alike(first: object, second: object) -> bool:
    if isinstance(first, int) and isinstance(second, int) and min(first, second) > 1000:
        return max(first, second) <= _PADDED_VOCABULARY * min(first, second)
    # Each job may copy the same data to a scratch folder of its own.
    texts = (_ADDRESS.sub("", setting_text(value)) for value in (first, second))
    names = {text.rstrip("/").rpartition("/")[2] for text in texts}
    return len(names) == 1


def _scores(run: Run) -> set[str]:
    names = (name for name in run.series if run.is_score(name) and not run.is_loss(name))
    return {roles.quantity(name, run.roles) for name in names}


def _start_far_apart(first: Run, second: Run) -> bool:
    """One script's runs may part within a few steps, so for those only the very first counts."""
    curves = [run.get(run.roles.loss) for run in (first, second)]
    starts = [curve.first for curve in curves if curve and curve.is_from_scratch]
    are_one_script = first.quantities.keys() == second.quantities.keys()
    if len(starts) < 2 or (are_one_script and any(point.step > 1 for point in starts)):
        return False
    low, high = sorted(abs(point.value) for point in starts)
    return high > _FAR_APART * low
