"""This module parses a checkpoint's name.

`encoder_lr1e-4_epoch3_val_loss=0.52.pt` has the epoch 3 and a score. Its *template* is the name
with `#` in place of those two numbers, so the encoders of all epochs share it. Its *series* also
drops the word `encoder`, so the decoders of the same job share that.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from trainwatch._formats.checkpoints import words
from trainwatch._formats.checkpoints.words import words_in
from trainwatch._model import metrics
from trainwatch._model.patterns import deferred

WEIGHTS_SUFFIX = (
    r"(?:pth|pt|ckpt)(?:\.tar)?|safetensors|h5|hdf5|keras|pdparams|pdopt|msgpack|bin"
    r"|th|t7|torch|chkpt|ckp|eqx|nemo|ubj|cbm|caffemodel|data-\d{5}-of-\d{5}"
)
# TensorFlow writes these beside the files of its weights.
INDEX_SUFFIX = "index|meta"
# Anything may be kept in these.
CONTAINER_SUFFIX = "pkl|pickle|joblib|npz|tar|zip"
_SUFFIX = deferred(
    rf"(\.weights|\.ckpt)?\.({WEIGHTS_SUFFIX}|{INDEX_SUFFIX}|{CONTAINER_SUFFIX}|model|json|txt)$"
)
# This matches a whole number that is neither part of a fraction nor a count such as `10k`.
_WHOLE = r"(\d{1,15})(?!\d|\.\d|[km](?![a-z]))"
_STEP = deferred(rf"(?i)(?:step|iter(?:ation)?|update)s?[-_=]?{_WHOLE}")
# A count in thousands, as in `step_35k` or `model_35k`. Others, as in `in21k`, name data.
_THOUSANDS = deferred(
    r"(?i)(?:(?:step|iter(?:ation)?|update)s?[-_=]?|(?:^|(?<![a-z])(?:model|ckpt|checkpoint))[-_]?)"
    r"(?P<count>\d{1,9}(?:\.\d)?k)$"
)
_STEP_FIRST = deferred(r"(?i)(?<![a-z\d.])(\d{1,15})[-_]?steps$")
# These are tried in order. A lone `e` is last, since it also occurs in `1e-4`, in hashes and in the
# names of models.
_EPOCHS = (
    deferred(rf"(?i)epochs?[-_=]?{_WHOLE}"),
    deferred(rf"(?i)(?<![a-z])ep[-_=]?{_WHOLE}"),
    deferred(rf"(?i)(?<![a-z\d])e[_=]?{_WHOLE}(?![a-z])"),
)
_AFTER_AN_EPOCH = deferred(r"(?<=#[-_])(\d{1,9})$")
# kohya pads its epochs to six digits.
_PADDED_EPOCH = deferred(r"-(\d{6})(?:\.safetensors|-state)$")
_NUMBER = deferred(r"(?:^|([A-Za-z]+)[-_.=]?)(\d{1,15})(?=[-_]|\.\D|$)")
_BEFORE_A_SCORE = deferred(r"([A-Za-z]+)\d*[-_](\d{1,7})[-_]#")
_LAST_NUMBER = deferred(r"(?<=[A-Za-z\d][-_])\d{1,9}$")
# PyTorch's tutorial saves `model_20261231_020000_3`.
DATE = deferred(r"20[12]\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])")
_AFTER_A_DATE = deferred(rf"(?<!\d){DATE.pattern}(?:[-_T]?\d{{6}})?[-_](\d{{1,5}})$")
_SCORE = deferred(r"(?i)((?:[a-z][a-z\d]*_)?[a-z]+\d?[-_=]|[a-z]+|[-_])(-?\d+\.\d+)(?![\d.]|e-?\d)")
# A word with a number of its own before the count, as in `batch32_epoch3`, is a setting.
_SETTING = deferred(r"(?i)[a-z]+(?:[-_]?(?:size|dim)[-_]?|=)?\d+(?=\D+\d)")
_LABEL = deferred(r"(?i)(?<![a-z])(best|last|latest|final)(?![a-z])")
_WORD_AND_NUMBER = deferred(r"([A-Z]+(?![a-z])|[A-Z]?[a-z]+)([-_.]?\d+)?|\d+")
_PART_WORDS = words.MODEL | {*words.NETWORKS} | words.OPTIMIZER | words.TRAINER_STATE
# `model.safetensors` is one file of a model's folder, while `model.pt` is all that a job saved.
_OF_A_WHOLE_MODEL = deferred(
    r"\.((pth|pt|ckpt)(\.tar)?|keras|(weights\.)?h5|hdf5|th|t7|torch|chkpt|ckp|eqx|nemo|ubj|cbm"
    r"|zip|json|txt)"  # These come only from a framework's layout.
)
_PICKLES = (".pkl", ".joblib", ".npz")
# pix2pix's relatives number their networks, as in `200_net_G2`, `latest_net_G2` or `best_net_G2`.
_OF_A_NETWORK = deferred(r"(?:(?<=\d_net_[GD])|(?<=st_net_[GD]))\d$")
_SHARD_COUNT = deferred(r"\d+-of-\d+")


class CheckpointName(NamedTuple):
    """The parts of a name. The module's docstring explains `template` and `series`."""

    template: str
    series: str
    step: int | None = None
    epoch: int | None = None
    # A number that does not say what it counts.
    number: int | None = None
    # This is "best", "last", "final" or empty.
    label: str = ""
    scores: tuple[tuple[str, float], ...] = ()
    # It counts in thousands, so the true count may be somewhat higher.
    is_rounded: bool = False
    # Only its suffix suggests a checkpoint, as in `mnist_cnn.pt` or `cnn_5.pt`.
    is_vague: bool = False

    @property
    def numbers(self) -> tuple[int, ...]:
        """Its numbers, in a form that sorts a series. The parts of one checkpoint share it."""
        return tuple(n for n in (self.epoch, self.step, self.number) if n is not None)

    @property
    def is_plain(self) -> bool:
        """Whether it says nothing of when it was saved, as `model.pt` does."""
        return not (self.numbers or self.label)

    @property
    def counts_epochs(self) -> bool:
        return self.epoch is not None


@lru_cache(maxsize=16384)
def parse_name(name: str) -> CheckpointName | None:
    """Parses a name, or returns None if it names data, or nothing in it suggests a checkpoint."""
    stem = _SUFFIX.sub("", name)
    suffix, own_words = name[len(stem) :], words_in(stem)
    if _is_data(stem, suffix):
        return None
    if network := _OF_A_NETWORK.search(stem):
        stem, suffix = stem[: network.start()], network[0] + suffix
    stem, scores = _without_scores(stem)
    if thousands := _THOUSANDS.search(stem):
        count = round(1000 * float(thousands["count"][:-1]))
        stem = f"{stem[: thousands.start('count')]}{count}"
    stem, step = _take(_STEP_FIRST if _STEP_FIRST.search(stem) else _STEP, stem)
    epoch = number = None
    for pattern in _EPOCHS if step is None else _EPOCHS[:2]:
        if epoch is None:
            stem, epoch = _take(pattern, stem)
    if step is None and epoch is not None:
        stem, step = _take(_AFTER_AN_EPOCH, stem)
    if step is None and epoch is None:
        if padded := _PADDED_EPOCH.search(name):
            stem, epoch = stem.replace(padded[1], "#"), int(padded[1])
        elif {"rng", "random"}.isdisjoint(own_words):  # Their numbers count ranks.
            stem, number = _take_bare_number(stem)
    label = found[1].lower().replace("latest", "last") if (found := _LABEL.search(stem)) else ""
    if step is None and epoch is None and number is None and not label:
        # With nothing else to go by, `class_weights.pkl` is data.
        is_pickled = suffix in _PICKLES and "model" in own_words
        is_model = is_pickled or _OF_A_WHOLE_MODEL.fullmatch(suffix)
        return _of_any_model(stem, suffix) if is_model else None
    series = _without_part_words(stem, own_words)
    return CheckpointName(
        stem + suffix, series, step, epoch, number, label, scores, bool(thousands)
    )


def _of_any_model(stem: str, suffix: str) -> CheckpointName:
    """Parses a name that has neither a label nor a word to say that its number counts."""
    own_words = words_in(stem)
    if words.MODEL.issuperset(own_words) and stem.replace("_", "").isalpha():
        return CheckpointName(stem + suffix, "")
    last = _LAST_NUMBER.search(stem)
    if last is None or (own_words and own_words[-1] in words.VARIANT | words.SHARD):
        return CheckpointName(stem + suffix, _without_part_words(stem, own_words), is_vague=True)
    stem = f"{stem[: last.start()]}#"
    series = _without_part_words(stem, own_words)
    return CheckpointName(stem + suffix, series, number=int(last[0]), is_vague=True)


def _is_data(stem: str, suffix: str) -> bool:
    if suffix in (".joblib", ".npz"):
        return not words.names_a_model(stem)
    if suffix == ".pkl" and not words.names_a_model(stem):  # Anything may be pickled.
        return (words.OPTIMIZER | words.TRAINER_STATE).isdisjoint(words_in(stem))
    return words.names_data(_SETTING.sub("", stem))


def _without_scores(stem: str) -> tuple[str, tuple[tuple[str, float], ...]]:
    """Replaces the values of metrics by `#`, and returns them. A setting, as in `lr0.01`, stays."""
    scores = []

    def take(found: re.Match[str]) -> str:
        metric = re.sub(r"^[a-z]*\d+_", "", found[1]).strip("-_=")
        is_unnamed = not metric and stem[: found.start()][-1:].isdigit()
        if not (is_unnamed or metrics.direction(metric) or metrics.is_evaluation(metric)):
            return found[0]
        scores.append((metric, float(found[2])))
        return f"{found[1]}#"

    return _SCORE.sub(take, stem), tuple(scores)


def _take(pattern: re.Pattern[str], stem: str) -> tuple[str, int | None]:
    """Replaces the last match's number by `#`, and returns it. Earlier ones are likely settings."""
    matches = list(pattern.finditer(stem))
    if not matches:
        return stem, None
    start, end = matches[-1].span(1)
    return f"{stem[:start]}#{stem[end:]}", int(stem[start:end])


def _take_bare_number(stem: str) -> tuple[str, int | None]:
    """Takes a number that begins the name or follows a word such as `model`.

    So `model_3` has one, and `resnet50` has none. Failing that, `cnn_3_0.84` has one by its score.
    """
    if dated := _AFTER_A_DATE.search(stem):
        return f"{stem[: dated.start(1)]}#", int(dated[1])
    for found in reversed(list(_NUMBER.finditer(stem))):
        before = words_in(found[1] or "")
        is_shard = _SHARD_COUNT.match(stem, found.start(2))
        is_count = not before or before[-1] in _PART_WORDS
        if is_count and not (is_shard or DATE.fullmatch(found[2])):
            return f"{stem[: found.start(2)]}#{stem[found.end(2) :]}", int(found[2])
    scored = _BEFORE_A_SCORE.search(stem)
    if scored and words_in(scored[1])[-1] not in words.VARIANT and not _LABEL.search(stem):
        return f"{stem[: scored.start(2)]}#{stem[scored.end(2) :]}", int(scored[2])
    return stem, None


def _without_part_words(stem: str, own_words: tuple[str, ...]) -> str:
    """Returns the series: the name without the words that tell a checkpoint's parts apart."""
    kept = []
    # CycleGAN has the networks G_A, G_B, D_A and D_B.
    of_a_pair = {"a", "b"} if {"g", "d"}.intersection(own_words) else set()
    for found in _WORD_AND_NUMBER.finditer(_SHARD_COUNT.sub("", stem)):
        word, digits = (found[1] or "").lower(), (found[2] or "").lstrip("-_.")
        if not found[1]:
            kept.append(found[0])
        elif word in _PART_WORDS or word in words.COUNTER or word in of_a_pair:
            kept.append(digits)
        elif word not in words.SHARD:
            kept.append(word + digits)
    return "_".join(filter(None, kept))
