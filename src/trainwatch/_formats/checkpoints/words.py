"""This module lists the words in the names of checkpoints, their parts, and lookalike files."""

from __future__ import annotations

import re
from functools import lru_cache

from trainwatch._model.metrics import SPLIT_WORDS, direction, word_set

# Any checkpoint may have these in its name.
MODEL = word_set(
    "model models ckpt checkpoint checkpoints weights snapshot net network pytorch dict state "
    "states params cp"
)
_OF_ONE_MODEL = word_set(
    "model ckpt checkpoint chkpt weights snapshot net network policy agent adapter lora"
)
# These are networks that one job may train together. The main ones come first.
NETWORKS = (
    *("g", "gen", "generator", "policy", "actor", "student", "encoder", "enc", "unet"),
    *("transformer", "backbone", "decoder", "dec", "head", "classifier", "projector", "adapter"),
    *("lora", "text", "vision", "vae", "controlnet", "ema", "teacher", "target", "ref", "value"),
    *("critic", "d", "dis", "disc", "discriminator"),
)
OPTIMIZER = word_set("optim optimizer optimizers optimiser opt pdopt")
# A trainer stores these beside the weights and the optimizer, in order to resume exactly.
TRAINER_STATE = word_set(
    "sched scheduler schedulers rng random scaler sampler dataloader dl extra args meta common "
    "criterion"
)
# The number that follows one of these counts shards, and not steps.
SHARD = word_set("rank shard part mp tp pp dp of size world zero fsdp")
# Tensors of data are often stored beside checkpoints, and under similar names.
DATA = word_set(
    "data dataset datasets batch batches sample samples pred preds prediction predictions output "
    "outputs logits feature features feats embed embeds embedding embeddings latent latents cache "
    "cached buffer replay activation activations acts grad grads gradients labels targets results "
    "metrics scores stats history losses rollout rollouts trajectories generations images tokens "
    "indices probs hidden attn attention oof vectors"
)
COUNTER = word_set("epoch epochs ep e step steps iter iters iteration iterations update updates")
LABEL = word_set("best last latest final")
# The number that follows one of these tells jobs or models apart.
VARIANT = word_set("fold seed trial split run exp v version task client layer class lr bs size")
# These name the weights that a job starts from.
STARTING_POINT = word_set("pretrained init initial")


@lru_cache(maxsize=16384)
def words_in(name: str) -> tuple[str, ...]:
    """Splits a name into lower-case words, without digits. `netG_3` gives `net` and `g`."""
    return tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name))


def names_data(name: str) -> bool:
    """Whether a name is that of data. The last word for data or for a model decides.

    So `model_outputs` is data, and `embedding_model` is not.
    """
    known = [w for w in words_in(name) if w in DATA or (w in MODEL and not w.startswith("state"))]
    return bool(known) and known[-1] in DATA


def names_a_model(stem: str) -> bool:
    """Whether a name says that it is a model's, and nothing after that word says otherwise.

    So `cnn_model_epoch_3` does, and `best_model_config` and `best_params` do not.
    """
    own = [w for w in words_in(stem) if not (w in COUNTER or w in LABEL or _measures(w))]
    is_counted = any(map(str.isdigit, stem))
    return bool(own) and (own[-1] in _OF_ONE_MODEL or (own[-1] == "params" and is_counted))


def _measures(word: str) -> bool:
    return word in SPLIT_WORDS or direction(word) is not None
