"""Works out which of a run's metrics has which role, whatever its trainer calls them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from functools import lru_cache
from typing import NamedTuple

from trainwatch._model.metrics import (
    SPLIT_WORDS,
    SYSTEM,
    Direction,
    Kind,
    is_evaluation,
    kind,
    word_set,
    words_of,
)


class Roles(NamedTuple):
    """The name under which one run logs the metric of each role, or None if it has none."""

    loss: str | None = None
    eval_loss: str | None = None
    learning_rate: str | None = None
    grad_norm: str | None = None
    reward: str | None = None
    eval_reward: str | None = None
    policy_loss: str | None = None
    kl: str | None = None
    entropy: str | None = None
    length: str | None = None
    truncation: str | None = None
    rewards_alike: str | None = None
    reward_spread: str | None = None
    correctness: str | None = None
    value_loss: str | None = None
    chosen: str | None = None
    rejected: str | None = None
    chosen_log_probability: str | None = None
    margin: str | None = None
    preference_accuracy: str | None = None
    box_loss: str | None = None
    fitness: str | None = None
    word_errors: str | None = None
    discriminator_loss: str | None = None
    generator_loss: str | None = None
    fid: str | None = None
    reconstruction: str | None = None
    eval_reconstruction: str | None = None
    latent_kl: str | None = None
    probe: str | None = None
    expert_share: str | None = None
    balance_loss: str | None = None
    memory: str | None = None
    host_memory: str | None = None
    throughput: str | None = None
    loss_scale: str | None = None
    skipped_steps: str | None = None
    fold: str | None = None
    stage: str | None = None
    batch_size: str | None = None
    resolution: str | None = None

    def is_value_loss_called_val(self, name: str) -> bool:
        """Whether this is the value loss, under a name that would otherwise be a validation's."""
        return name == self.value_loss and _may_mean_value(name)


_MEAN = (
    "(mean|avg|average|total|ep|episodes?|episodic|rollout|env|charts|running|moving|smoothed"
    "|cumulative|runners|exploration|game|last|100|train|training|learning|_)*"
)
_HELD_OUT = "(eval|evaluation|val|valid|validation|test|testing)_"
_GENERATOR = "(g|gen|generator)"
_DISCRIMINATOR = "(d|dis|disc|discr|discrim|discriminator)"


def _loss_of(part: str) -> str:
    """Spells the loss of one part of a model, as in `d_loss`, `loss/d`, `errD` or `Loss/D/loss`."""
    return f"(loss(es)?_)?{part}_?loss|(loss(es)?|err|l)_?{part}"


def _reconstruction(split: str) -> tuple[str, ...]:
    named = f"({_GENERATOR}_)?(rec|recon|recons|reconst|reconstruction)"
    by_measure = f"({_GENERATOR}_)?(l1|l2|mse|mae|bce|nll|mel|pix|pixel|cycle|content)"
    return tuple(f"{split}({_loss_of(part)}|{part}(_error)?)" for part in (named, by_measure))


# Each role's spellings, the best first, in lower case and with `_` between words. They are those
# of TRL, verl, OpenRLHF, ms-swift, Stable-Baselines3 and CleanRL. A leading `train` is left out.
_SPELLINGS = {
    "reward": (
        "reward|critic_score_mean|objective_scores|ppo_mean_scores",
        f"(critic_)?{_MEAN}(rewards?|rew){_MEAN}|objective_rlhf_reward",
        f"(?=.*ep){_MEAN}(returns?|ret){_MEAN}|rm",
    ),
    "eval_reward": (
        f"((avg|average|mean)_)?{_HELD_OUT}{_MEAN}(rewards?|returns?){_MEAN}|(average)?testepret",
        r"val_core_.*_(reward|score|acc)_mean_\d+|val_test_score_.*|eval_.*_pass1",
    ),
    "policy_loss": (
        r"(.*_)?((policy|pol|pi|pg|actor|act)_(gradient_)?loss|loss_(policy|pi)(_avg)?)|pg",
    ),
    # verl's `actor/ppo_kl` and PPO's `approx_kl` are to the last update, not to the reference.
    "kl": (
        "kl|objective_kl|(mean_)?kl_(mean|div|divergence)|(actor|critic)_kl(_loss)?|ref_kl",
        "actor_reward_kl_penalty",
    ),
    "entropy": (
        "((actor|policy|ppo_policy|losses)_)?entropy(_mean|_avg)?",
        "objective_entropy|actor_entropy_loss",
    ),
    "length": (
        "completions_mean_length|(completions?|responses?|gen)_len(gth)?(_mean)?|glen",
        "tokens_responses_len_mean",
    ),
    "truncation": (
        "(completions?|responses?)_(length_)?(clip|clipped|truncated|truncation)_(ratio|rate|frac)",
        "truncat(ed|ion)(_ratio|_rate)?",
    ),
    "rewards_alike": ("frac_reward_zero_std",),
    "reward_spread": ("(group_)?reward_std",),
    "correctness": (
        r"(?=.*reward)(?!.*_(std|min|max)$)(?!(eval|val|test)_)"
        r".*(?<!in)(correct|accuracy|exact_?match|outcome|(?<![a-z])acc(?![a-z])).*",
    ),
    "value_loss": ("(.*_)?(" + _loss_of(r"(value|critic|vf?|qf?|td)\d?") + ")",),
    "chosen": ("rewards_(train_)?chosen|chosen_rewards?",),
    "rejected": ("rewards_(train_)?rejected|reject(ed)?_rewards?",),
    "chosen_log_probability": (
        "(logps|log_?probs)_(train_)?chosen|(policy_)?chosen_(logps|log_?probs?)",
    ),
    "margin": ("rewards?_(train_)?margins?", "margin"),
    "preference_accuracy": ("rewards?_(train_)?accurac(y|ies)", "acc(uracy)?"),
    "box_loss": (".*box.*loss.*|.*loss.*box.*",),
    "fitness": (
        "metrics_fitness",
        "((test_)?coco_(eval_)?)?bbox_m?ap|metrics_map_?(0_5_0_95|50_95(_b)?)",
    ),
    "word_errors": ("(eval|val|valid|validation|dev|test)_(.*_)?wer|wer(_val)?", "(.*_)?cer"),
    "discriminator_loss": (
        _loss_of(f"{_DISCRIMINATOR}(_total)?"),
        _loss_of(f"({_DISCRIMINATOR}_(adv|gan)|(adv|gan)_{_DISCRIMINATOR}|critic)") + "|d",
        _loss_of(f"{_DISCRIMINATOR}_(fake|a)") + "|d_(fake|a)",
    ),
    # Its total may be mostly reconstruction, so the adversarial part comes first.
    "generator_loss": (
        _loss_of(f"({_GENERATOR}_(adv|gan)|(adv|gan)_{_GENERATOR})") + "|g_(adv|gan)",
        _loss_of(f"{_GENERATOR}(_total|_all)?"),
        "g|g_a|gan_loss",
    ),
    "fid": (r"(?!.*(best|std|time))(.*_)?fid(\d+k?)?(_.*)?", r"(.*_)?(kid|fvd)(\d+k?)?(_mean)?"),
    "reconstruction": _reconstruction(""),
    "eval_reconstruction": _reconstruction(_HELD_OUT),
    "latent_kl": (_loss_of("(kld?|kl_?div(ergence)?|latent)") + "|kld?|kl_?div(ergence)?",),
    "probe": ("(?!.*(loss|err|time|dist|top_?5))(.*_)?(k_?nn|linear_probe|online_probe)(_.*)?",),
    "expert_share": (
        r"(?=.*(expert|rout))(?=(.*_)?(max|top|top1|busiest)(_|$))"
        ".*(frac|share|load|usage|util|ratio|percent|pct).*",
    ),
    "balance_loss": (
        "(?!(eval|val|test)_)(.*_)?("
        + _loss_of("((load_?)?balanc(e|ing)|lb|(router|moe)(_aux)?)")
        + ")",
    ),
    "memory": (
        "((system|perf|gpu|cuda|peak|max)_)*(memory|mem|vram)"
        "(_(allocated|reserved|active|used|alloc|usage|gi?b|mi?b))*",
    ),
    "host_memory": ("(perf_|system_)?((cpu|host)_(memory|mem)|ram|rss)(_(used|usage|gi?b|mi?b))*",),
    "throughput": (
        "((perf|throughput|device|time|charts)_)*(throughput|[tfws]ps|(tok|tokens|samples|images)"
        "_(per_)?(s|sec|second)(_per_gpu|_gpu)?)",
        "speed_iter_s|(throughput_)?(mfu|tflops)",
    ),
    "loss_scale": ("((amp|grad|fp16)_)?loss_scaler?|(amp|grad)_scaler?",),
    "skipped_steps": ("(number_of_)?skipped_(steps|iterations)",),
    "fold": ("(k_?|cv_)?fold(_id|_idx|_index)?",),
    "stage": ("(curriculum_)?(stage|phase)(_id|_idx|_index)?",),
    "batch_size": ("(global_|total_|effective_)?(batch_?size|bs)|gbs",),
    "resolution": (
        "resolution|res|imgsz|(img|image|input|crop)_?size",
        "(actual_|max_)?(seq|sequence|context|ctx)_?len(gth)?|block_size",
    ),
}
# Many runs have an `mse` or a `kl`. A name tells one of these roles only beside one of some others.
_PLAYERS = ("discriminator_loss", "generator_loss")
_ONLY_BESIDE = {
    "value_loss": ("reward", "eval_reward", "policy_loss"),
    "reconstruction": (*_PLAYERS, "latent_kl"),
    "eval_reconstruction": (*_PLAYERS, "latent_kl"),
    "latent_kl": ("reconstruction",),
    "correctness": ("reward",),
    "preference_accuracy": ("chosen", "rejected", "margin", "chosen_log_probability"),
}
# Words that leave a loss the whole loss, from the most to the least wanted.
_WHOLE_LOSS = (
    *("total", "tot", "overall", "step", "current", "batch", "iter"),
    *("avg", "avr", "average", "mean", "epoch"),
)
# A loss with one of these words is only added to the one that says how training goes.
PENALTIES = word_set("kl kld reg regularization aux penalty ent entpen commit commitment vq")
_FAR_DENSER = 2
_LEAST_CURVE = 2
_SCORE = re.compile(f"(train(ing)?_)?{_MEAN}(score|return)s?{_MEAN}")
_EVAL_SCORE = re.compile(f"{_HELD_OUT}{_MEAN}scores?{_MEAN}")
_OF_EPISODES = re.compile(
    r"(^|_)(epsilon|eps|episodes?|episodic|explor\w*|q|td|replay|buffer|frames?|actor|critic)(_|$)"
)
# As TRL and ms-swift log the result of each reward function.
_REWARD_PART = re.compile(r"(train/)?rewards?/(?!(mean|std|min|max|total)$)[^/]+(/mean)?")
# The roles that every kind of training has.
KIND_OF_ROLE = {
    "loss": Kind.TRAIN_LOSS,
    "eval_loss": Kind.EVAL_LOSS,
    "learning_rate": Kind.LEARNING_RATE,
    "grad_norm": Kind.GRAD_NORM,
}
# The roles of metrics that are measured on held-out data.
EVALUATION_ROLES = (
    *("eval_loss", "eval_reward", "eval_reconstruction"),
    *("fitness", "word_errors", "fid", "probe"),
)
DIRECTION_OF_ROLE: dict[str, Direction] = {
    **dict.fromkeys(("loss", "eval_loss", "word_errors", "fid"), "min"),
    **dict.fromkeys(("reconstruction", "eval_reconstruction"), "min"),
    **dict.fromkeys(("reward", "eval_reward", "fitness", "preference_accuracy", "margin"), "max"),
    **dict.fromkeys(("correctness", "probe"), "max"),
}


@lru_cache(maxsize=1)
def _patterns() -> list[tuple[str, int, re.Pattern[str]]]:
    return [
        (role, rank, re.compile(spelling))
        for role, spellings in _SPELLINGS.items()
        for rank, spelling in enumerate(spellings)
    ]


@lru_cache(maxsize=16384)
def _parts_played(name: str) -> tuple[tuple[str, int], ...]:
    """Returns the roles that a name could have, each with the rank of the spelling that fits."""
    if name.startswith(SYSTEM):  # The whole machine's, and so perhaps another job's.
        return ()
    plain = re.sub("^train(ing)?_", "", "_".join(words_of(name)))
    return tuple((role, rank) for role, rank, pattern in _patterns() if pattern.fullmatch(plain))


@lru_cache(maxsize=4096)
def _plainness(name: str) -> tuple[int, bool, bool, int, bool]:
    """Returns a sort key that puts a whole loss before its parts, and the plainest name first."""
    extra = [word for word in words_of(name) if word not in SPLIT_WORDS | {"loss"}]
    extra = [] if extra == ["losses"] and "loss" not in words_of(name) else extra
    ranks = [_WHOLE_LOSS.index(word) + 1 for word in extra if word in _WHOLE_LOSS]
    has_two_splits = sum(word in SPLIT_WORDS for word in words_of(name)) > 1
    is_test = "test" in words_of(name)
    parts = len(extra) - len(ranks) + (not PENALTIES.isdisjoint(extra))
    return parts, is_test, has_two_splits, sum(ranks), name.lower() != "loss"


@lru_cache(maxsize=256)
def _plainest(names: tuple[str, ...], wanted: Kind) -> str | None:
    return min((name for name in names if kind(name) == wanted), key=_plainness, default=None)


def is_whole_loss(name: str) -> bool:
    """Whether a loss has no word in its name that makes it one term of several."""
    return _plainness(name)[0] == 0


def main_loss(names: tuple[str, ...]) -> str | None:
    """Returns the training loss with the plainest name."""
    return _plainest(names, Kind.TRAIN_LOSS)


@lru_cache(maxsize=256)
def _by_name(names: tuple[str, ...]) -> Roles:
    cast = {role: _plainest(names, of_role) for role, of_role in KIND_OF_ROLE.items()}
    played = ((rank, role, name) for name in names for role, rank in _parts_played(name))
    for _, role, name in sorted(played, key=lambda part: part[0]):
        cast.setdefault(role, name)
    return Roles(**cast)


def densest_loss(series: Mapping[str, Sized]) -> str | None:
    """Returns the plainest loss, unless another whole loss is logged far more often."""
    plainest = main_loss(tuple(series))
    if plainest is None:
        return None
    parts, enough = _plainness(plainest)[0], _FAR_DENSER * len(series[plainest])
    denser = (
        name
        for name, one in series.items()
        if len(one) >= enough and kind(name) == Kind.TRAIN_LOSS and _plainness(name)[0] <= parts
        # Beside a plain loss, a total is that of one micro-batch.
        if "total" not in words_of(name)
    )
    return min(denser, key=_plainness, default=plainest)


def roles_of(
    series: Mapping[str, Sized],
    given: Sequence[tuple[str, str]] = (),
    counts_episodes: bool = False,
) -> Roles:
    """Casts a run's metrics. `given` has the user's choices, which win over what names suggest."""
    chosen = {role: name for role, name in given if role in Roles._fields and name in series}
    others = {name: curve for name, curve in series.items() if name not in chosen.values()}
    cast = _by_name_and_length(others, counts_episodes)
    return _in_company(cast._replace(**chosen), tuple(chosen))


@lru_cache(maxsize=256)
def _in_company(cast: Roles, given: tuple[str, ...]) -> Roles:
    """Takes back the roles that a name tells only beside another role, if that is missing."""
    alone = [
        role
        for role, others in _ONLY_BESIDE.items()
        if role not in given and not any(getattr(cast, other) for other in others)
    ]
    return cast._replace(**dict.fromkeys(alone))


def _by_name_and_length(series: Mapping[str, Sized], counts_episodes: bool) -> Roles:
    known = _by_name(tuple(series))._replace(loss=densest_loss(series))
    if known.policy_loss and known.eval_loss and _is_value_loss(known.eval_loss, known, series):
        others = tuple(name for name in series if name != known.eval_loss)
        known = known._replace(value_loss=known.eval_loss, eval_loss=_by_name(others).eval_loss)
    if known.eval_loss and len(series[known.eval_loss]) == 1:
        # A closing line may have a plainer name than the curve does.
        curves = tuple(name for name in series if len(series[name]) > _LEAST_CURVE)
        known = known._replace(eval_loss=_by_name(curves).eval_loss or known.eval_loss)
    if not (known.reward or known.eval_loss):
        score, evaluated = _scores_of_episodes(tuple(series), counts_episodes)
        return known._replace(reward=score, eval_reward=known.eval_reward or evaluated)
    if known.reward and len(series[known.reward]) == 1:  # A closing line may have the plainer name.
        rewards = (name for name in series if "reward" in dict(_parts_played(name)))
        return known._replace(reward=max(rewards, key=lambda name: len(series[name])))
    return known


def _may_mean_value(name: str) -> bool:
    """In `val/loss` it is a section's name, and so a split."""
    return name.lower().endswith(("val_loss", "val loss", "loss_val", "loss/val", "valloss"))


def _is_value_loss(name: str, known: Roles, series: Mapping[str, Sized]) -> bool:
    """Whether a `val_loss` is logged with a policy's loss, and nothing else fills either part."""
    if known.value_loss or not _may_mean_value(name):
        return False
    validates = any("val" in words_of(n) and kind(n) <= Kind.TASK for n in series if n != name)
    is_as_dense = _FAR_DENSER * len(series[name]) >= len(series[known.policy_loss or name])
    return is_as_dense and not validates


@lru_cache(maxsize=256)
def _scores_of_episodes(
    names: tuple[str, ...], counts_episodes: bool
) -> tuple[str | None, str | None]:
    """Returns the `score` or `return` of a run that plays episodes, in training and in evaluation.

    Any model may have a score, so beside a loss or an evaluation that needs another sign.
    """
    plain = {"_".join(words_of(name)): name for name in names}
    score = min(filter(_SCORE.fullmatch, plain), key=len, default="")
    evaluated = min(filter(_EVAL_SCORE.fullmatch, plain), key=len, default="")
    has_sign = "return" in score or "ε" in names or any(map(_OF_EPISODES.search, plain))
    is_alone = main_loss(names) is None and not any(map(is_evaluation, names))
    # Only episodes are so noisy that people print a score and its average side by side.
    is_averaged = "score" in plain and sum(1 for _ in filter(_SCORE.fullmatch, plain)) > 1
    if score and (counts_episodes or has_sign or is_alone or is_averaged):
        return plain[score], plain.get(evaluated)
    return None, None


def reward_parts(names: Iterable[str], known: Roles) -> list[str]:
    """Returns the rewards that add up to the whole one, with that for a correct answer first."""
    parts = [known.correctness, *filter(_REWARD_PART.fullmatch, names)]
    others = (None, known.reward, known.reward_spread)
    return [name for name in dict.fromkeys(parts) if name and name not in others]


def rival_losses(series: Iterable[str], main: str) -> list[str]:
    """Returns the other losses of the same split whose names are just as plain as the main one."""
    alike = (name for name in series if name != main and kind(name) == kind(main))
    return [name for name in alike if _plainness(name) == _plainness(main)]


def quantity(name: str, known: Roles) -> str:
    """Returns a name that the same quantity has, whichever trainer logged it."""
    for role in (*KIND_OF_ROLE, "reward", "eval_reward", "kl", "entropy"):
        if getattr(known, role) == name:
            return role
    if known.is_value_loss_called_val(name):
        return "value_loss"
    words = ["accuracy" if word == "acc" else word for word in words_of(name)]
    split = ["test" if "test" in words else "eval"] if is_evaluation(name) else []
    return "_".join(split + [word for word in words if word not in SPLIT_WORDS]) or name


def by_interest(names: Iterable[str], known: Roles) -> list[str]:
    """Sorts names: the main losses, task metrics, learning rate and norm, and then the rest."""
    main = {getattr(known, role): of_role for role, of_role in KIND_OF_ROLE.items()}

    def rank(name: str) -> tuple[int, bool, str]:
        found = main.get(name, kind(name))
        if found != Kind.TASK and found < Kind.OTHER and name not in main:
            found = Kind.OTHER
        if found == Kind.TASK:
            return found, not is_evaluation(name), name.rpartition("/")[0]
        return found, name.startswith(SYSTEM), name

    return sorted(names, key=rank)
