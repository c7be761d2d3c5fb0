"""Works out from a metric's name what it measures, on which split, and which way is better."""

from __future__ import annotations

import re
from enum import IntEnum
from functools import lru_cache
from typing import Literal

Direction = Literal["min", "max"]


class Kind(IntEnum):
    """What a metric measures. The members are in the order that people want to see them."""

    TRAIN_LOSS = 0
    EVAL_LOSS = 1
    TASK = 2
    LEARNING_RATE = 3
    GRAD_NORM = 4
    OTHER = 5
    BOOKKEEPING = 6


def word_set(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Wherever they stand: in a metric's name, a column of phases, a line or a folder's name.
EVALUATION_WORDS = word_set("eval evaluation val valid validation dev test")
_EVAL_PREFIXES = ("metrics/", "coco/", "bbox/", "segm/", "accuracy/top")
# What a column, or a setting, calls the length of a run.
TOTAL_STEP_NAMES = ("total_steps", "max_steps", "max_iters", "max_train_steps")
TOTAL_EPOCH_NAMES = (
    *("max_epochs", "epochs", "num_epochs", "n_epochs", "max_train_epochs"),
    *("train_epochs", "total_epochs", "max_epoch", "num_epoch", "n_epoch"),
)
# The letters that may follow a number, as in `2.5k`.
MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "B": 1e9, "T": 1e12}
# The prefix of the metrics that a tracker measures of the machine.
SYSTEM = "system/"
_TRAINING_WORDS = word_set("train training tr")
SPLIT_WORDS = EVALUATION_WORDS | _TRAINING_WORDS
_BOOKKEEPING = word_set(
    "runtime time second sec seconds eta flos flops tflops mfu memory mem vram throughput speed "
    "tokens parameters params percentage dur duration durations elapsed iterations size count hp"
)
_NOT_A_LOSS = word_set("scale scaler weight weights coef lambda best prev previous")
_LOSS_WORDS = word_set("loss losses xent logloss mlogloss bce crossentropy smoothl1")
# BasicSR and its relatives write `l` for a loss, and CatBoost calls one after its task.
_LOSS_BY_ANOTHER_NAME = re.compile(
    r"l_(?:[gd]_)?(?:pix|total|percep)|[a-z]+_MultiClass(?:OneVsAll)?"
)
_LOWER = re.compile(
    "|".join(_LOSS_WORDS)
    + r"|wer|cer|m?err(or)?\d?|perplexity|ppl|bp[bc]|r?mse|mae|s?mape|nll|nme|fid(\d+k?)?"
    + r"|lpips|brier|nloglik|deviance|mphe|rmsle|kldiv|xentropy|xentlambda"
)
_HIGHER = re.compile(
    r"(m|a|b)?acc(uracy|uracies)?\d*|f1|f1?score|(sacre)?bleu\d*|rouge\w*|m?ap\d*|(roc|pr)?auc|aucpr|auroc|m?iou"
    r"|precision|recall|reward|score|top\d|prec\d+|pearson|spearmanr?|matthews|mcc|match|em|m?dice|psnr"
    r"|ssim|meteor|chrf|n?dcg|mrr|r2|pck|kappa|bertscore|auprc|jaccard|fitness|hmean|sro?cc|plcc|kro?cc"
)
# Any table may have these words. They tell a direction, and make no metric of a stray column.
_PERHAPS_LOWER = word_set(
    "ece calibration distance hausdorff hd95 ter der eer wil fvd kid mcd epe regret msle "
    "mase crps l1 l2 huber fair quantile poisson tweedie recon reconstruction"
)
_PERHAPS_HIGHER = word_set(
    "exact margin margins rewards scores return rew specificity sensitivity fbeta f2 hit hits "
    "cider spice comet bleurt corr correlation pass pass1 win success dsc qwk pq ar recalls "
    "precisions pesq stoi sdr sisdr snr"
)
_OF_A_PASS = word_set("dice mdice iou miou psnr ssim bleu map wer cer auc auroc ndcg mrr fid")
_BENCHMARKS = word_set(
    "mmlu gsm8k hellaswag winogrande humaneval mbpp piqa truthfulqa ifeval gpqa bbh boolq"
)
# With one of these, a name is no longer the quantity's own.
_ABOUT_A_METRIC = word_set("std var variance threshold thresh")
_ADVERSARIAL = re.compile(r"(?i)(^|[_/])(g|d|gen|generator|disc|discriminator|critic|adv)([_/]|$)")
_RUNNING = word_set("avr ema smoothed smooth moving")
_ONE_SIDE = word_set("min max chosen rejected")
_RESULT = re.compile("loss|acc|accuracy|err|error|auc|f1|ppl|r?mse|mae")
_GLUED = re.compile(
    rf"(?<![a-z])(train|trn|tr|valid|val|test|eval|dev)(?=({_RESULT.pattern})(?![a-z]))"
)
_OTHER_SPELLINGS = {
    **dict.fromkeys(("vali", "vld", "validate", "validating", "holdout", "heldout", "oof"), "val"),
    **dict.fromkeys(("vaild", "vaildation"), "val"),
    **dict.fromkeys(("trn", "trian"), "train"),
    "testing": "test",
    **dict.fromkeys(("accurancy", "accuarcy", "acurracy", "accy"), "accuracy"),
    # A script calls the list of a metric's values by its plural.
    **{f"{name}s": name for name in word_set("acc f1 auc auroc iou dice mae mse rmse ppl psnr lr")},
    "perplexities": "perplexity",
}
# These are a split only at either end of a result's name. `v_loss` is the loss of a value function.
_SHORT_SPLITS = {"va": "val", "vl": "val", "cv": "val", "te": "test", "tst": "test"}


@lru_cache(maxsize=16384)
def words_of(name: str) -> tuple[str, ...]:
    """Splits a name into lower-case words: `val/boxLoss` gives `val`, `box` and `loss`.

    The words for a split are put in their usual spelling, so `te_acc` gives `test` and `acc`.
    """
    spaced = re.sub(r"(?<=[a-z])(?=Loss|Acc[a-z])|(?<=[Ll]oss)(?=[A-Z\d])", " ", name)
    spaced = spaced.replace("batchloss", "batch loss")  # Ignite's examples log it so.
    spaced = re.sub(
        r"(?i)(?<=cross)[ _-](?=entropy)|(?<=top)-(?=\d\b)|(?<=prec)@(?=\d)", "", spaced
    )
    words = re.findall(r"[a-z0-9]+", _GLUED.sub(r"\1 ", spaced.lower()))
    is_result = len(words) > 1 and any(map(_RESULT.fullmatch, words))
    for end in (0, -1) if is_result else ():
        words[end] = _SHORT_SPLITS.get(words[end], words[end])
    return tuple(_OTHER_SPELLINGS.get(word, word) for word in words)


@lru_cache(maxsize=16384)
def is_evaluation(name: str) -> bool:
    """Whether it was measured on held-out data.

    A name may have words for both splits. `eval/train_loss` and `train/loss_eval` are of the
    training data, while `train/val_loss` is only filed under training.
    """
    words = words_of(name)
    splits = [word for word in words if word in SPLIT_WORDS]
    if not splits:
        return name.startswith(_EVAL_PREFIXES)
    if _TRAINING_WORDS.isdisjoint(splits) or splits[-1] in _TRAINING_WORDS:
        return splits[-1] not in _TRAINING_WORDS
    # `eval` may name what was done rather than the data, unless it opens the name in its section.
    is_filed = re.match(r"(?i)train(ing)?/eval(uation)?_", name) is not None
    return is_filed or not splits[-1].startswith("eval")


def names_a_split(name: str) -> bool:
    return not SPLIT_WORDS.isdisjoint(words_of(name))


def is_test(name: str) -> bool:
    return "test" in words_of(name) and is_evaluation(name)


def _spellings(name: str) -> set[str]:
    """Returns a name's words, also split as in `BinaryAUROC`, and with `io_u` joined to `iou`."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z])", " ", name)
    return {*words_of(name), *words_of(re.sub(r"(?i)io[_ ]u", "iou", spaced))}


@lru_cache(maxsize=16384)
def _sure_direction(name: str) -> Direction | None:
    """Returns the direction by only those words that no other table is likely to have."""
    words = _spellings(name)
    if not _ABOUT_A_METRIC.isdisjoint(words):
        return None
    if any(map(_LOWER.fullmatch, words)):
        return "min"
    return "max" if any(map(_HIGHER.fullmatch, words)) else None


@lru_cache(maxsize=16384)
def direction(name: str) -> Direction | None:
    """Returns whether lower or higher is better, if the name shows that."""
    words = _spellings(name)
    if not _ABOUT_A_METRIC.isdisjoint(words):
        return None
    if not _PERHAPS_LOWER.isdisjoint(words):
        return "min"
    is_higher = not _PERHAPS_HIGHER.isdisjoint(words) or is_benchmark(name)
    return _sure_direction(name) or ("max" if is_higher else None)


@lru_cache(maxsize=16384)
def certain_direction(name: str) -> Direction | None:
    """Returns the direction, unless the words disagree, only say "score", or are negated."""
    words = _spellings(name) - {"score", "scores"}
    is_lower = any(map(_LOWER.fullmatch, words)) or not _PERHAPS_LOWER.isdisjoint(words)
    is_higher = any(map(_HIGHER.fullmatch, words)) or not _PERHAPS_HIGHER.isdisjoint(words)
    if is_lower == is_higher or not words.isdisjoint(("neg", "negative", "inv", "inverse")):
        return None
    return direction(name)


@lru_cache(maxsize=16384)
def kind(name: str) -> Kind:
    words = words_of(name)
    if name.startswith(SYSTEM):
        return Kind.BOOKKEEPING
    is_called_loss = not _LOSS_WORDS.isdisjoint(words) or _LOSS_BY_ANOTHER_NAME.fullmatch(name)
    if set(words) - SPLIT_WORDS in ({"min", "loss"}, {"lowest", "loss"}):
        return Kind.OTHER  # It is the best so far, as `best_loss` is.
    if is_called_loss and _NOT_A_LOSS.isdisjoint(words):
        return Kind.EVAL_LOSS if is_evaluation(name) else Kind.TRAIN_LOSS
    if "lr" in words or "learningrate" in "".join(words):
        return Kind.LEARNING_RATE
    if re.search("grad(ient)?s?norm|^gnorm", "".join(words)):
        return Kind.GRAD_NORM
    if not _BOOKKEEPING.isdisjoint(words) or words[-1:] in (("epoch",), ("step",), ("iter",)):
        return (
            Kind.TASK if _sure_direction(name) and "iterations" not in words else Kind.BOOKKEEPING
        )
    scored = _sure_direction(name) or (is_evaluation(name) and direction(name))
    is_overlap = not {"dice", "jaccard", "iou"}.isdisjoint(words) and words[-1] == "coef"
    return Kind.TASK if scored and (is_overlap or _NOT_A_LOSS.isdisjoint(words)) else Kind.OTHER


def is_score(name: str) -> bool:
    """Whether it is an evaluation that a model could be chosen by."""
    is_result = kind(name) in (Kind.EVAL_LOSS, Kind.TASK) and is_evaluation(name)
    return is_result and _ONE_SIDE.isdisjoint(words_of(name)) and not is_off_axis(name)


def needs_a_pass(name: str) -> bool:
    """Whether it is a score that is costly, or means little on one batch, unlike an accuracy."""
    return not _OF_A_PASS.isdisjoint(words_of(name))


def is_benchmark(name: str) -> bool:
    """Whether it is called after a well-known benchmark, on which a higher score is better."""
    return not _BENCHMARKS.isdisjoint(words_of(name))


def is_loss(name: str) -> bool:
    return kind(name) <= Kind.EVAL_LOSS


def is_adversarial(name: str) -> bool:
    """Whether it is a loss of a GAN or a critic, which rises and falls in a healthy run."""
    return is_loss(name) and _ADVERSARIAL.search(name) is not None


def is_precision_or_recall(name: str) -> bool:
    """Whether it is one of these two, which trade against each other and say little alone."""
    return not {"precision", "recall"}.isdisjoint(words_of(name))


def is_loss_of_a_set(name: str) -> bool:
    """Whether it is the loss on one of several evaluation sets, in Trainer or Lightning."""
    return re.fullmatch(r"eval_.+_loss|val_loss/dataloader_idx_\d+", name) is not None


def is_running_mean(name: str) -> bool:
    """Whether it is a moving average, as kohya's loss and Stable-Baselines3's rate are.

    Most averages do not overlap.
    """
    return name in ("loss/average", "time/fps") or not _RUNNING.isdisjoint(words_of(name))


def is_training_metric(name: str) -> bool:
    """Whether only a training log would be likely to have a column of this name."""
    return kind(name) <= Kind.GRAD_NORM and words_of(name)[-1:] not in (("score",), ("match",))


def is_runtime(name: str) -> bool:
    """Whether it is the seconds that training, or an evaluation, took."""
    words = words_of(name)
    return len(words) == 2 and words[0] in SPLIT_WORDS and words[1] == "runtime"


def is_off_axis(name: str) -> bool:
    """Whether it is Keras's copy of an evaluation against iterations, where curves count epochs."""
    return name.endswith("_vs_iterations")
