"""This module tells the checkpoints that only their names give away, such as `best_model/`.

Anything may be kept in a folder, a pickle or an archive. So these count only for a run that has no
checkpoints of a known form, and are never spare.
"""

from __future__ import annotations

import os
import re
from functools import lru_cache

from trainwatch._formats.checkpoints import contents, words
from trainwatch._formats.checkpoints.contents import Role
from trainwatch._formats.checkpoints.names import CONTAINER_SUFFIX, parse_name
from trainwatch._formats.io.folders import entries_of
from trainwatch._model.patterns import deferred

_CONTAINER = deferred(rf"(.+)(?<!\.pth)(?<!\.pt)(?<!\.ckpt)\.({CONTAINER_SUFFIX})")
_ANY_SUFFIX = re.compile(r"\.[A-Za-z]\w*$")
# A folder with one of these words holds many models, or none.
_OF_MANY = frozenset(("models", "checkpoints", "params"))
_OF_A_RUN = deferred(r"\.(log|csv|jsonl)$|tfevents")
_FEW_ENTRIES = 200


@lru_cache(maxsize=16384)
def is_container(name: str) -> bool:
    """Whether it is a pickle or an archive that is called like a saved model."""
    found = _CONTAINER.fullmatch(name)
    return found is not None and words.names_a_model(found[1]) and _tells_its_step(name)


@lru_cache(maxsize=16384)
def is_bare_name(name: str) -> bool:
    """Whether a name with no suffix is a saved model's, as `best` and `ckpt_epoch_3` are."""
    own = set(words.words_in(name))
    if not own or _ANY_SUFFIX.search(name) or not own.isdisjoint(_OF_MANY):
        return False
    is_named = words.names_a_model(name) or own <= words.COUNTER | words.LABEL
    return is_named and _tells_its_step(name)


def holds_one_model(folder: str) -> bool:
    """Whether a folder has weights directly in it, and is neither a run's nor a series's."""
    names = [entry.name for entry in entries_of(folder, _FEW_ENTRIES)]
    weights = [name for name in names if contents.role_of(name) is Role.WEIGHTS]
    is_of_a_run = any(map(_OF_A_RUN.search, names)) or any(map(_tells_its_step, weights))
    own = [os.path.basename(folder), *weights]
    says_model = any(not words.MODEL.isdisjoint(words.words_in(name)) for name in own)
    is_counted = any(map(str.isdigit, own[0]))
    return bool(weights) and (says_model or is_counted) and not is_of_a_run


def _tells_its_step(name: str) -> bool:
    parsed = parse_name(name)
    return parsed is not None and not (parsed.is_plain or parsed.is_vague)
