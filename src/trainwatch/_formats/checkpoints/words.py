"""The words by which checkpoints, their parts, and things that only resemble them are named."""

from __future__ import annotations

import re
from functools import lru_cache

from trainwatch._model.metrics import word_set

# Any checkpoint may be called by these.
MODEL = word_set(
    "model models ckpt checkpoint checkpoints weights snapshot net network pytorch dict state "
    "states params"
)
# Networks that one job trains together. The main ones come first.
NETWORKS = (
    *("g", "gen", "generator", "policy", "actor", "student", "encoder", "enc", "unet"),
    *("transformer", "backbone", "decoder", "dec", "head", "classifier", "projector", "adapter"),
    *("lora", "text", "vision", "vae", "controlnet", "ema", "teacher", "target", "ref", "value"),
    *("critic", "d", "dis", "disc", "discriminator"),
)
OPTIMIZER = word_set("optim optimizer optimizers optimiser opt pdopt")
# What a trainer saves beside weights and optimizer, in order to go on exactly where it was.
TRAINER_STATE = word_set(
    "sched scheduler schedulers rng random scaler sampler dataloader dl extra args meta common"
)
# A number follows each of these.
SHARD = word_set("rank shard part mp tp pp dp of size world zero fsdp")
# Tensors are often saved beside checkpoints, and under like names.
DATA = word_set(
    "data dataset datasets batch batches sample samples pred preds prediction predictions output "
    "outputs logits feature features feats embed embeds embedding embeddings latent latents cache "
    "cached buffer replay activation activations acts grad grads gradients labels targets results "
    "metrics scores stats history losses rollout rollouts trajectories generations images tokens "
    "indices probs hidden attn attention"
)
COUNTER = word_set("epoch epochs ep e step steps iter iters iteration iterations update updates")
LABEL = word_set("best last latest final")
# Weights that a job starts from.
STARTING_POINT = word_set("pretrained init initial")


@lru_cache(maxsize=16384)
def words_in(name: str) -> tuple[str, ...]:
    """The words of a file's name, in lower case and without digits. `netG_3` has `net` and `g`."""
    return tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name))


def names_data(name: str) -> bool:
    """The last telling word decides: `model_outputs` is data, and `embedding_model` is not."""
    telling = [w for w in words_in(name) if w in DATA or (w in MODEL and not w.startswith("state"))]
    return bool(telling) and telling[-1] in DATA
