"""What a metric's name says about it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sized
from enum import IntEnum
from functools import lru_cache
from typing import Literal, NamedTuple

Direction = Literal["min", "max"]


class Kind(IntEnum):
    """In the order that people want to see them."""

    TRAIN_LOSS = 0
    EVAL_LOSS = 1
    TASK = 2
    LEARNING_RATE = 3
    GRAD_NORM = 4
    OTHER = 5
    BOOKKEEPING = 6


def _set(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Wherever they stand: in a metric's name, a column of phases, a line or a folder's name.
EVALUATION_WORDS = _set("eval evaluation val valid validation dev test")
_EVAL_PREFIXES = ("metrics/", "coco/", "bbox/", "segm/", "accuracy/top")
SIDE_WORDS = EVALUATION_WORDS | _set("train training tr")
_BOOKKEEPING = _set(
    "runtime time second sec seconds eta flos flops tflops mfu memory mem vram throughput speed "
    "tokens parameters params percentage dur duration durations elapsed iterations size count hp"
)
_NOT_A_LOSS = _set("scale scaler weight weights coef lambda best")
_LOSS_WORDS = _set("loss losses xent logloss mlogloss")
_LOWER = re.compile(
    "|".join(_LOSS_WORDS)
    + r"|wer|cer|m?err(or)?|perplexity|ppl|bp[bc]|r?mse|mae|mape|nll|nme|fid|lpips"
)
_HIGHER = re.compile(
    r"(m|a|b)?acc(uracy|uracies)?\d*|f1|f1score|(sacre)?bleu\d*|rouge\w*|m?ap\d*|auc|auroc|m?iou"
    r"|precision|recall|reward|score|top\d|pearson|spearmanr?|matthews|mcc|match|em|dice|psnr"
    r"|ssim|meteor|chrf|ndcg|mrr|r2|pck"
)
# Words that leave a loss the whole loss, from the most to the least wanted.
_WHOLE_LOSS = ("total", "step", "current", "batch", "iter", "avg", "average", "mean", "epoch")
_FAR_DENSER = 2
_REINFORCEMENT = re.compile(
    r"(train/)?(reward_std|frac_reward_zero_std|completions?[/_].*length|objective/\w+|ppo/.*"
    r"|clip_ratio/.*|.*(policy|pg|actor)_(gradient_)?loss|loss/policy.*)"
)


@lru_cache(maxsize=16384)
def _words(name: str) -> tuple[str, ...]:
    spaced = re.sub(r"(?<=[a-z])(?=Loss|Acc[a-z])", " ", name)
    return tuple(re.findall(r"[a-z0-9]+", spaced.lower()))


@lru_cache(maxsize=16384)
def is_evaluation(name: str) -> bool:
    return not EVALUATION_WORDS.isdisjoint(_words(name)) or name.startswith(_EVAL_PREFIXES)


@lru_cache(maxsize=16384)
def direction(name: str) -> Direction | None:
    """Whether lower or higher is better, where the name tells."""
    words = _words(name)
    if any(_LOWER.fullmatch(word) for word in words):
        return "min"
    if "std" not in words and any(_HIGHER.fullmatch(word) for word in words):
        return "max"
    return None


@lru_cache(maxsize=16384)
def kind(name: str) -> Kind:
    words = _words(name)
    if not _LOSS_WORDS.isdisjoint(words) and _NOT_A_LOSS.isdisjoint(words):
        return Kind.EVAL_LOSS if is_evaluation(name) else Kind.TRAIN_LOSS
    if "lr" in words or "learningrate" in "".join(words):
        return Kind.LEARNING_RATE
    if re.search("grad(ient)?s?norm|^gnorm", "".join(words)):
        return Kind.GRAD_NORM
    if not _BOOKKEEPING.isdisjoint(words) or words[-1:] in (("epoch",), ("step",), ("iter",)):
        return Kind.TASK if direction(name) and "iterations" not in words else Kind.BOOKKEEPING
    scored = direction(name) and _NOT_A_LOSS.isdisjoint(words)
    return Kind.TASK if scored else Kind.OTHER


def is_loss(name: str) -> bool:
    return kind(name) <= Kind.EVAL_LOSS


def is_telling(name: str) -> bool:
    """Whether only a training log would be likely to have a column of this name."""
    return kind(name) <= Kind.GRAD_NORM and _words(name)[-1:] not in (("score",), ("match",))


def is_runtime(name: str) -> bool:
    """Whether it is the seconds that training, or an evaluation, took."""
    words = _words(name)
    return len(words) == 2 and words[0] in SIDE_WORDS and words[1] == "runtime"


def is_off_axis(name: str) -> bool:
    """Keras repeats its evaluations against iterations, beside curves that count epochs."""
    return name.endswith("_vs_iterations")


class Roles(NamedTuple):
    """The names under which one run logs the quantities that every run has."""

    loss: str | None = None
    eval_loss: str | None = None
    learning_rate: str | None = None
    grad_norm: str | None = None
    reinforcement: bool = False


def _plainness(name: str) -> tuple[int, bool, int, bool]:
    extra = [word for word in _words(name) if word not in SIDE_WORDS | {"loss"}]
    ranks = [_WHOLE_LOSS.index(word) + 1 for word in extra if word in _WHOLE_LOSS]
    return len(extra) - len(ranks), "test" in _words(name), sum(ranks), name.lower() != "loss"


@lru_cache(maxsize=256)
def roles(names: tuple[str, ...]) -> Roles:
    def plainest(wanted: Kind) -> str | None:
        return min((name for name in names if kind(name) == wanted), key=_plainness, default=None)

    return Roles(
        plainest(Kind.TRAIN_LOSS),
        plainest(Kind.EVAL_LOSS),
        plainest(Kind.LEARNING_RATE),
        plainest(Kind.GRAD_NORM),
        any(_REINFORCEMENT.fullmatch(name) for name in names) or {"reward", "kl"} <= set(names),
    )


def roles_of(series: Mapping[str, Sized]) -> Roles:
    """A whole loss that is logged far more often than the plainest one is the main curve."""
    known, lengths = roles(tuple(series)), {name: len(one) for name, one in series.items()}
    if known.loss is None:
        return known
    parts, enough = _plainness(known.loss)[0], _FAR_DENSER * lengths[known.loss]
    denser = (
        name
        for name, length in lengths.items()
        if length >= enough and kind(name) == Kind.TRAIN_LOSS and _plainness(name)[0] <= parts
    )
    return known._replace(loss=min(denser, key=_plainness, default=known.loss))


def quantity(name: str, known: Roles) -> str:
    """A name that the same quantity has whichever trainer logged it."""
    for role in ("loss", "eval_loss", "learning_rate", "grad_norm"):
        if getattr(known, role) == name:
            return role
    words = ["accuracy" if word == "acc" else word for word in _words(name)]
    side = ["test" if "test" in words else "eval"] if is_evaluation(name) else []
    return "_".join(side + [word for word in words if word not in SIDE_WORDS]) or name


def by_interest(names: Iterable[str], known: Roles) -> list[str]:
    """The main losses, task metrics, learning rate and norm; the rest grouped by prefix."""

    def rank(name: str) -> tuple[int, bool, str]:
        found = kind(name)
        if found != Kind.TASK and found < Kind.OTHER and name not in known:
            found = Kind.OTHER
        if found == Kind.TASK:
            return found, not is_evaluation(name), name.rpartition("/")[0]
        return found, False, name

    return sorted(names, key=rank)
