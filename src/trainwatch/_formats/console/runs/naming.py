"""Gives each run of a console its name, the settings that tell it apart, and its ending."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from trainwatch._formats.console.grammar.words import names_a_setting
from trainwatch._formats.console.runs import trials
from trainwatch._formats.console.runs.interlude import LOOP_WORDS, text_of
from trainwatch._formats.console.runs.judge import Boundary
from trainwatch._formats.console.runs.starts import has_learned
from trainwatch._hook.masking import mask
from trainwatch._model import metrics
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import LastWord, Log
from trainwatch._model.series import Series
from trainwatch._model.trial import Trial

_SETTING = re.compile(
    r"(?:(?<!\S)--([A-Za-z][\w-]{0,40})[ =]|(?<![\w/.-])([A-Za-z][\w.]{0,40})['\"]?(?: ?= ?|: ))"
    r"['\"]?(-?\w[\w.+-]{0,30})(?![\w/:.+-])"
)
# These differ from job to job, and tell nothing about any.
_INCIDENTAL = metrics.word_set(
    "pid port date id job host hostname node dir path file name timestamp info warning rank "
    "epoch step iter iteration started start"
)
# What follows one of these is said of the run before, as in `Results saved: LSTM`.
_OF_THE_PAST = metrics.word_set("saved finished completed done trained best")
_UNROUNDED = re.compile(r"-?(?:0\.0*[1-9]\d\d|[1-9]\d*\.\d\d)")
_MOST_SETTINGS_IN_NAME = 2
_LONGEST_VALUE = 30
# A loss that has fallen by less than this share is still where any fresh start would be.
_LEARNED = 0.15
_MAY_CARRY_ON = Inference(
    Topic.LAUNCH,
    "It is taken for a run of its own, though it may be a further round of the one before",
    "its count starts again; but its loss goes on from about where that one's ended",
    Certainty.GUESSED,
    hint="if it is one training, print a count that goes on, and give that as --role step=METRIC",
)
_ROUND_EPOCHS = 10
_FEDERATED = re.compile(r"(?i)\bfederat|\bfed_?(?:avg|prox|server)|\bclient[ _#]*\d|联邦|客户端")
_MAY_BE_A_CLIENT = Inference(
    Topic.LAUNCH,
    "It is taken for a run of its own, though it may be one client's turn in a federated job",
    "its count starts again; but the text around the runs speaks of clients or federation",
    Certainty.GUESSED,
    hint="to follow the shared model, give the line of each round's result as --pattern",
)


class Part(NamedTuple):
    """One run of a console, as it was read by itself."""

    log: Log
    # What it printed before it trained: the numbers of words such as `fold`, and other settings.
    labels: Mapping[str, int]
    settings: Mapping[str, object]
    # It has none while it is the last.
    boundary: Boundary | None = None
    trial: trials.PrintedTrial | None = None
    is_federated: bool = False
    # Its text records no ending, and nothing at its boundary shows that it was complete.
    is_presumed_stopped: bool = False


def speaks_of_federation(lines: Sequence[bytes]) -> bool:
    return _FEDERATED.search(text_of(lines)) is not None


def settings_in(lines: Sequence[bytes]) -> dict[str, object]:
    """Finds what may be settings, as a shell loop echoes them. Only those that vary are used."""
    found = _SETTING.findall(text_of(lines))
    return {flag or name: trials.setting_of(value.rstrip(".-")) for flag, name, value in found}


def ended(part: Part) -> Part:
    """Returns a part that is over, with the ending and the results that only its end tells."""
    log, boundary = part.log, part.boundary
    assert boundary is not None
    if part.trial:
        log = trials.with_outcome(log, part.trial)
    elif log.ending == Ending():
        ending = Ending(boundary.is_complete, interrupted=not boundary.is_complete)
        # Other lines may be those of a new job, so a phase's own total may show it cut off.
        traits = log.traits._replace(calls_any_exit_finished=boundary.is_phase)
        log = dataclasses.replace(log, ending=ending, traits=traits)
        part = part._replace(is_presumed_stopped=ending.interrupted)
    reason = Inference(Topic.LAUNCH, "It is a run of its own", boundary.evidence)
    progress = log.progress._replace(remaining_seconds=None)
    inferences = (*log.inferences, reason)
    return part._replace(log=dataclasses.replace(log, progress=progress, inferences=inferences))


def named(parts: Sequence[Part]) -> list[Log]:
    """Returns the log of each part, with a `run_id` that no other has, such as `fold=2`."""
    places, labels = _places_in_study(parts), _labels_of(parts)
    words = [w for w in LOOP_WORDS if _varies(w, labels) and not (w == "trial" and places[0])]
    numbers = [{word: own[word] for word in words if word in own} for own in labels]
    names = [_said(own, place) for own, place in zip(numbers, places, strict=True)]
    settings = [{**part.settings, **_as_chosen(part.log.config, part)} for part in parts]
    keys = _telling_settings(names, settings)
    has_phases = any(part.boundary and part.boundary.is_phase for part in parts)
    is_federated = any(part.is_federated for part in parts)
    shared, usual_end = _shared_settings(parts[0]), _usual_end(parts)
    logs, taken = list[Log](), Counter[str]()
    for index, (part, place) in enumerate(zip(parts, places, strict=True)):
        log = part.log
        is_last = index == len(parts) - 1
        is_as_long = log.step == usual_end or (
            not is_last and log.step == parts[index + 1].log.step
        )
        is_a_try = part.boundary and part.boundary.is_within_first_epoch
        if part.is_presumed_stopped and is_as_long and not (log.progress.max_steps or is_a_try):
            log = dataclasses.replace(log, ending=Ending(finished=True))
        elif is_last and is_as_long and _is_as_long_as_finished_runs(log, logs):
            # It may yet go further than the others, so this counts only once it has gone quiet.
            log = dataclasses.replace(log, printout=log.printout._replace(last_word=LastWord.DONE))
        telling = numbers[index] | {k: settings[index][k] for k in keys if k in settings[index]}
        name = _said(telling, place) or f"{'phase' if has_phases else 'run'}={index + 1}"
        taken[name] += 1
        # Settings that are printed once, above the loop, hold for every round of it.
        inherited = shared if shared.keys().isdisjoint(log.config) or part.trial else {}
        is_unlabelled = index > 0 and not (telling or place or has_phases)
        doubts = [_MAY_CARRY_ON] if is_unlabelled and _carries_on(log, parts[index - 1].log) else []
        is_planned = numbers[index] or place or has_phases or parts[index - 1].log.ending.finished
        may_be_a_relaunch = is_last and index > 0 and not is_planned
        if is_federated and not (numbers[index] or place):
            doubts = [_MAY_BE_A_CLIENT]
        logs.append(
            dataclasses.replace(
                log,
                run_id=name if taken[name] == 1 else f"{name} ({taken[name]})",
                config={**_as_chosen({**inherited, **log.config}, part), **telling},
                traits=log.traits._replace(
                    is_past=not is_last, may_be_a_relaunch=may_be_a_relaunch
                ),
                inferences=(*log.inferences, *doubts),
                trial=place if part.trial or is_last else None,
            )
        )
    return logs


def _labels_of(parts: Sequence[Part]) -> list[Mapping[str, int]]:
    """A fold's label is printed once, and holds for its later phases too.

    If the first fold has none, a phase after the last is a final training on all the data.
    """
    labels = [parts[0].labels]
    have_phases = parts[0].boundary and parts[0].boundary.is_phase
    for before, part in pairwise(parts):
        is_phase = have_phases and before.boundary and before.boundary.is_phase
        fold = {"fold": labels[-1]["fold"]} if is_phase and "fold" in labels[-1] else {}
        labels.append({**fold, **part.labels})
    return labels


def _is_as_long_as_finished_runs(last: Log, earlier: Sequence[Log]) -> bool:
    """Whether a run with no total and no closing line ends where two that finished did.

    One is enough at a round number of epochs, where a fault that recurs seldom comes.
    """
    alike = [log for log in earlier if log.step == last.step and log.ending.finished]
    epochs = last.series["epoch"] if last.counts_epochs else None
    is_round = epochs and (epochs.last.step + (epochs.first.step == 0)) % _ROUND_EPOCHS == 0
    least = 1 if is_round else 2
    return len(alike) >= least and not (last.progress.max_steps or last.printout.last_word)


def _as_chosen(config: Mapping[str, object], part: Part) -> dict[str, object]:
    """Replaces each list of a grid by the one of its values that a run printed as its own."""
    return {
        key: part.settings[key] if _is_among(part.settings.get(key), value) else value
        for key, value in config.items()
    }


def _is_among(own: object, listed: object) -> bool:
    return own is not None and isinstance(listed, list | tuple) and own in listed


def _usual_end(parts: Sequence[Part]) -> int | None:
    """Returns the furthest step, if several runs end there and so were probably planned to."""
    ends = [part.log.step for part in parts if part.log.step]
    return max(ends) if ends and ends.count(max(ends)) > 1 else None


def _carries_on(log: Log, before: Log) -> bool:
    """Whether a loss begins about where the one before it ended, and far from where that began."""
    new, old = _loss_or_error(log), _loss_or_error(before)
    if not (new and old) or new.name != old.name:
        return False
    first, last, next_first = old.first.value, old.last.value, new.first.value
    # A loss may fall a hundredfold, so the middle is also judged on a logarithmic scale.
    is_set_back = last > 0 and next_first * next_first > first * last
    is_near = abs(next_first - last) < (first - last) / 2
    return has_learned(first, last, _LEARNED) and is_near and not is_set_back


def _loss_or_error(log: Log) -> Series | None:
    """A booster prints only its metric, such as `train-rmse`."""
    errors = (
        one
        for name, one in log.series.items()
        if metrics.kind(name) is metrics.Kind.TASK and metrics.direction(name) == "min"
        if name.startswith("train")
    )
    return log.loss or next(errors, None)


def _places_in_study(parts: Sequence[Part]) -> list[Trial | None]:
    """Returns the trial that each part belongs to. One trial may have several, as folds."""
    printed = [part.trial for part in parts if part.trial]
    if not printed:
        return [None] * len(parts)
    places = trials.places_in_study(printed)
    closed = accumulate((part.trial is not None for part in parts[:-1]), initial=0)
    return [places[count] for count in closed]


def _shared_settings(first: Part) -> Mapping[str, object]:
    own = first.trial.parameters if first.trial else {}
    return {key: value for key, value in first.log.config.items() if key not in own}


def _said(settings: Mapping[str, object], place: Trial | None) -> str:
    said = [f"{key}={mask(key, value)}" for key, value in settings.items()]
    return ",".join([f"trial_{place.number}", *said] if place else said)


def _varies(key: str, among: Sequence[Mapping[str, object]]) -> bool:
    return len({repr(one[key]) for one in among if key in one}) > 1


def _telling_settings(names: list[str], settings: Sequence[Mapping[str, object]]) -> list[str]:
    """Returns the first few settings that tell apart runs whose names so far are alike."""
    keys: list[str] = []
    marks = names
    for key in settings[-1]:
        if len(set(marks)) == len(marks) or len(keys) == _MOST_SETTINGS_IN_NAME:
            break
        if _may_name(key) and _varies(key, settings):
            values = [str(own.get(key)) for own in settings]
            finer = [f"{mark} {value}" for mark, value in zip(marks, values, strict=True)]
            is_fit = all(map(_is_short, values)) and not _looks_measured(key, values)
            is_fit &= not _are_only_partly_flags([own[key] for own in settings if key in own])
            if len(set(finer)) > len(set(marks)) and is_fit:
                keys.append(key)
                marks = finer
    # A value that merely happens to vary, such as a measured threshold, is alike in some.
    return keys if len(set(marks)) == len(marks) else []


def _may_name(key: str) -> bool:
    words = metrics.words_of(key)
    is_measured = metrics.kind(key) <= metrics.Kind.TASK or "time" in words
    if is_measured or not _OF_THE_PAST.isdisjoint(words):
        return False
    return "model" in words or _INCIDENTAL.isdisjoint(words)


def _looks_measured(key: str, values: Sequence[str]) -> bool:
    """Whether values have more digits than people choose. A search draws such settings, though."""
    is_drawn = metrics.kind(key) is metrics.Kind.LEARNING_RATE or names_a_setting(key)
    return not is_drawn and all(_UNROUNDED.match(value) for value in values if value != "None")


def _are_only_partly_flags(values: Sequence[object]) -> bool:
    """Whether flags are mixed with other values, as words that merely follow a colon may be."""
    return len({isinstance(value, bool) for value in values}) > 1


def _is_short(value: str) -> bool:
    return len(value) <= _LONGEST_VALUE and "/" not in value
