"""Joins the folders of one run's launches, where a framework makes a new one for each.

Lightning's `version_1` is a resume of `version_0` if it was written later, and its loss goes on
from about the step and the level at which that one stopped. The run is then shown in the latest
folder, since that is where its job writes. A job that goes back far, that ran at the same time, or
that has other settings is a run of its own.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainwatch._discovery.stamps import SAME_MOMENT_SECONDS
from trainwatch._formats.frameworks import is_launch_folder
from trainwatch._model.log import Log
from trainwatch._model.series import Series, goes_on_at_its_level
from trainwatch._runs.matching.facts import Move

# A resume does again at most one epoch, or this share of the steps so far.
_MOST_REPEATED = 1 / 3
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_TO_RESUME = re.compile(r"(?i)resume|ckpt_path$")
# People change these settings in order to resume.
_OF_A_RESUME = re.compile(
    r"(?i)resume|ckpt|checkpoint|(path|dir|epochs|max_steps|workers|devices)$"
)
# The settings in each launch's folder, by its path.
LaunchSettings = Mapping[str, Mapping[str, object]]


class _Launch(NamedTuple):
    folder: str
    log: Log
    loss: Series
    settings: Mapping[str, object]


def folders_to_compare(logs: Sequence[Log]) -> set[str]:
    """Returns the launches' folders whose settings matter, since one beside them is a resume."""
    launches = [log for log in logs if log.loss and is_launch_folder(log.provenance.folder)]
    resumes = (log for log in launches if log.loss and not _is_from_scratch(log.loss))
    above = {_home_of(log.provenance.folder) for log in resumes}
    return {f for log in launches if _home_of(f := log.provenance.folder) in above}


def resumed_folders(
    logs_by_folder: Mapping[str, Sequence[Log]], settings: LaunchSettings
) -> dict[str, Move]:
    """Returns, for each folder of a launch that was resumed, the move to the latest launch's."""
    siblings = defaultdict[str, list[_Launch]](list)
    for folder in filter(is_launch_folder, logs_by_folder):
        log = max((log for log in logs_by_folder[folder] if log.loss), key=_exactness, default=None)
        if log and log.loss and not (log.positional or log.tracking or log.run_id):
            launch = _Launch(folder, log, log.loss, settings.get(folder, {}))
            siblings[_home_of(folder)].append(launch)
    moves: dict[str, Move] = {}
    for launches in siblings.values():
        # The launches that none has resumed, and those that one is only guessed to have resumed.
        open_ends, guessed = list[_Launch](), list[_Launch]()
        for new in sorted(launches, key=lambda launch: (launch.log.written, launch.folder)):
            if fitting := [] if _is_from_scratch(new.loss) else _resumed_by(new, open_ends):
                open_ends.remove(old := fitting[0])
                fitting += _resumed_by(new, guessed)
                guessed += [old] if len(fitting) > 1 else []
                moves = {
                    folder: move._replace(folder=new.folder) if move.folder == old.folder else move
                    for folder, move in moves.items()
                }
                moves[old.folder] = _move_to(new, fitting)
            open_ends.append(new)
    return moves


def _home_of(launch: str) -> str:
    """Returns the folder that holds a launch and its siblings. Hydra sorts them into days."""
    above = os.path.dirname(launch)
    return os.path.dirname(above) if _DAY.fullmatch(os.path.basename(above)) else above


def _exactness(log: Log) -> tuple[bool, int, float]:
    """Ranks a launch's logs by how well each tells its steps."""
    return not log.traits.is_console, log.traits.precedence, log.written


def _is_from_scratch(loss: Series) -> bool:
    """One point has no interval to go by, so it is taken for a start until the second comes."""
    return len(loss) < 2 or loss.is_from_scratch


def _resumed_by(new: _Launch, earlier: Sequence[_Launch]) -> list[_Launch]:
    """Returns the launches that a later one may have resumed, the likeliest first."""
    fitting = [old for old in reversed(earlier) if _may_resume(new, old) and _are_alike(new, old)]
    if not fitting and new.settings.get("resume") is True:
        # This setting takes up the latest checkpoint, whatever else has been changed.
        return [old for old in earlier[-1:] if _may_resume(new, old)]
    # One that stopped just where the new one begins is likelier than one that went on.
    return sorted(fitting, key=lambda old: old.loss.last.step >= new.loss.first.step)


def _names_a_start(settings: Mapping[str, object]) -> bool:
    return any(value and _TO_RESUME.search(name) for name, value in settings.items())


def _are_alike(new: _Launch, old: _Launch) -> bool:
    shared = (name for name in new.settings.keys() & old.settings if not _OF_A_RESUME.search(name))
    return all(new.settings[name] == old.settings[name] for name in shared)


def _may_resume(new: _Launch, old: _Launch) -> bool:
    first, last = new.loss.first.step, old.log.step or 0
    stride = new.loss.point(1).step - first
    if new.loss.name != old.loss.name or not old.loss.first.step < first <= last + 2 * stride:
        return False
    # Hydra keeps the jobs of all scripts together, and a console tells little else of its job.
    is_mixed = new.log.traits.is_console or _home_of(new.folder) != os.path.dirname(new.folder)
    if is_mixed and not (new.log.file_name == old.log.file_name and _names_a_start(new.settings)):
        return False
    clock = new.log.curves.clock if new.log.launch.last_wall_time else None
    if clock and clock.first.value < old.log.written - SAME_MOMENT_SECONDS:
        return False
    epochs = old.log.series.get("epoch")
    per_epoch = last / max(epochs.last.value, 1) if epochs else 0
    is_near_its_end = last - first <= max(_MOST_REPEATED * last, per_epoch)
    # One batch's loss is noisy, so any level from the earlier launch's second half will do too.
    lately = old.loss.values[len(old.loss) // 2 :]
    is_in_range = bool(lately.min() <= np.median(new.loss.values[:3]) <= lately.max())
    return is_near_its_end and (is_in_range or goes_on_at_its_level(new.loss, old.loss))


def _move_to(new: _Launch, fitting: Sequence[_Launch]) -> Move:
    name = os.path.basename(new.folder)
    evidence = f"{name} goes on from its step {new.loss.first.step:,}, at the same level"
    if len(fitting) == 1:
        return Move(new.folder, evidence, is_resume=True)
    evidence += f"; but it may as well have resumed {os.path.basename(fitting[1].folder)}"
    return Move(new.folder, evidence, True, hint=f"give {name} as PATH to see it alone")
