"""Simulated runs of each kind, healthy and with one fault, at random lengths, scales and noise."""

from dataclasses import replace

import numpy as np

from trainwatch._model.run import SourceNote
from trainwatch._model.traits import Traits

from support.runs import made_up, series

# Reward, KL, entropy, length, truncation and a policy's loss, as each trainer spells them.
POLICY_NAMES = (
    "reward kl entropy completions/mean_length completions/clipped_ratio loss",
    "critic/score/mean actor/kl_loss actor/entropy response_length/mean "
    "response_length/clip_ratio actor/pg_loss",
    "train/reward train/kl train/entropy train/response_length train/truncated train/policy_loss",
    "reward kl entropy/mean completion_length response_clip_ratio loss",
)
PRINTED = (SourceNote("train.log", "console", "console log", Traits(is_console=True)),)


class Draw:
    """One run's luck. `t` goes from 0 to 1, and `after` from 0 at a fault's onset to 1."""

    def __init__(self, seed, shortest=60, longest=2000):
        self.rng = np.random.default_rng(seed)
        self.count = int(self.between(shortest, longest))
        self.every = self.pick([1, 5, 10, 50])
        self.t = np.arange(1, self.count + 1) / self.count
        self.onset = self.rng.uniform(0.35, 0.6)
        self.after = np.maximum(self.t - self.onset, 0) / (1 - self.onset)

    def between(self, low, high):
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def noise(self, low, high):
        return self.rng.lognormal(0, self.between(low, high), self.count)

    def falling(self):
        floor = self.rng.uniform(0.1, 0.7)
        decay = np.exp(-self.t / self.between(0.03, 0.4))
        return self.between(0.5, 10) * (floor + (1 - floor) * decay)

    def rising(self, low, high):
        return high - (high - low) * np.exp(-self.t / self.between(0.08, 0.2))

    def evaluated(self, values, fewest=8, most=40):
        gap = max(self.count // int(self.between(fewest, most)), 1)
        return {self.every * (i + 1): values[i] for i in range(gap - 1, self.count, gap)}

    def run(self, metrics, **fields):
        return made_up(metrics, self.every, max_steps=self.every * self.count, **fields)


def supervised(draw, true=None, **other):
    true = draw.falling() if true is None else true
    metrics = {
        "loss": true * draw.noise(0.01, 0.2),
        "eval_loss": draw.evaluated(1.05 * true * draw.noise(0.001, 0.01)),
        "grad_norm": draw.between(0.1, 50) * draw.noise(0.1, 0.7),
        "learning_rate": 1e-4 * np.minimum(draw.t / 0.05, 1.02 - draw.t),
    }
    return draw.run({k: v for k, v in (metrics | other).items() if v is not None})


def noisy_evaluation(draw):
    true = draw.falling()
    return supervised(draw, true, eval_loss=draw.evaluated(true * draw.noise(0.03, 0.2), 8, 400))


def diffusion(draw, smoothed=False):
    loss = draw.between(0.03, 0.3) * (1 - 0.1 * draw.t) * draw.noise(0.3, 0.9)
    if not smoothed:
        return draw.run({"loss": loss})
    width = int(draw.between(10, 100))
    means = [loss[max(end - width, 0) : end].mean() for end in range(1, draw.count + 1)]
    name = draw.pick(["avr_loss", "loss/average", "avg_loss", "loss"])
    return draw.run({name: means}, sources=PRINTED)


def smoothed_loss(draw):
    raw, share = draw.falling() * draw.noise(0.1, 0.5), draw.between(0.02, 0.2)
    for index in range(1, draw.count):
        raw[index] = raw[index - 1] + share * (raw[index] - raw[index - 1])
    return draw.run({"loss": raw}, sources=PRINTED)


def flat_by_nature(draw):
    """As when a model that is already good is trained on."""
    return draw.run({"loss": draw.between(0.5, 3) * (1 - 0.03 * draw.t) * draw.noise(0.02, 0.1)})


def policy(draw, reward=None, **changed):
    scale = draw.between(0.5, 20)
    reward = draw.rising(0.2, 0.7) if reward is None else reward
    curves = {
        "reward": scale * (reward + draw.rng.normal(0, draw.between(0.01, 0.12), draw.count)),
        "kl": draw.between(0.01, 3) * draw.t ** draw.between(0.5, 2) * draw.noise(0.1, 0.5),
        "entropy": draw.between(0.2, 3) * draw.between(0.3, 2) ** draw.t * draw.noise(0.02, 0.1),
        "length": 500 * (1 + draw.between(0.1, 2) * draw.t) * draw.noise(0.02, 0.1),
        "truncation": np.minimum(draw.between(0.02, 0.2) * draw.noise(0.2, 0.5), 1),
        "loss": draw.rng.normal(0, 0.02, draw.count),
    }
    names = draw.pick(POLICY_NAMES).split()
    named = zip(names, (curves | changed).values(), strict=True)
    evaluated = scale * (reward + draw.rng.normal(0, draw.between(0.005, 0.06), draw.count))
    held_out = {"eval_reward": draw.evaluated(evaluated)} if draw.pick([True, False]) else {}
    return draw.run({name: values for name, values in named if values is not None} | held_out)


def preference(draw, fall=None, loss=None):
    fall = draw.between(0.02, 0.5) if fall is None else fall
    learnt = 1 - np.exp(-((draw.t / draw.between(0.2, 0.5)) ** 2))
    chosen = -draw.between(20, 400) * (1 + fall * draw.t) * draw.noise(0.03, 0.15)
    metrics = {
        "loss": (0.693 - 0.3 * learnt) * draw.noise(0.005, 0.05) if loss is None else loss,
        "logps/chosen": chosen,
        "rewards/chosen": -fall * draw.t,
        "rewards/rejected": -(fall + 2) * draw.t,
        "rewards/margins": 2 * draw.t * draw.noise(0.1, 0.3),
    }
    return draw.run(metrics)


def detection(draw, score=None):
    true = draw.falling()
    score = draw.rising(0.02, 0.6) * draw.noise(0.01, 0.1) if score is None else score
    names = draw.pick(["metrics/mAP50-95(B)", "coco/bbox_mAP", "eval_map"])
    return draw.run(
        {"box_loss": true * draw.noise(0.01, 0.1), names: draw.evaluated(score, 20, 80)}
    )


def speech(draw, learns=True):
    errors = np.minimum(1, 0.3 + np.exp(-(draw.t - draw.rng.uniform(0.05, 0.25)) / 0.1))
    errors = (errors if learns else np.ones(draw.count)) * draw.pick([1, 100])
    return supervised(draw, **{draw.pick(["eval_wer", "val_cer"]): draw.evaluated(errors)})


def with_machine(draw, memory=None, speed=None):
    peaks = 30 * np.maximum.accumulate(draw.noise(0.02, 0.2))
    speed = (1 - 0.1 * draw.t if speed is None else speed) * draw.noise(0.01, 0.1)
    metrics = {
        draw.pick(["memory(GiB)", "max_mem", "gpu_mem"]): peaks if memory is None else memory
    }
    if name := draw.pick(["tps", "tokens_per_second", "train_speed(iter/s)", None]):
        metrics[name] = 5000 * speed
    clock = series("clock", np.cumsum(10 / speed), draw.every)
    return replace(supervised(draw, **metrics), clock=clock)


def folds(draw):
    within = draw.t * draw.pick([3, 5]) % 1.0001
    true = 0.2 + 1.2 * np.exp(-within / 0.2)
    return supervised(draw, true, epoch=20 * within)


HEALTHY = {
    "supervised": supervised,
    "noisy evaluation": noisy_evaluation,
    "smoothed loss": smoothed_loss,
    "flat by nature": flat_by_nature,
    "diffusion": diffusion,
    "diffusion, as a moving mean": lambda draw: diffusion(draw, smoothed=True),
    "reinforcement learning": policy,
    "preference": preference,
    "detection": detection,
    "speech": speech,
    "memory and throughput": with_machine,
    "folds in one log": folds,
}


def ramp(draw, length):
    """From 0 at the onset to 1, within this share of what is left."""
    return np.minimum(draw.after / length, 1)


def at_chance(draw):
    chance = np.log(draw.pick([2, 3, 5, 10])) + 0.005
    return draw.run({"loss": chance * draw.noise(0.002, 0.015)})


def frozen(draw, onset):
    true = draw.falling()
    held = np.where(draw.t > onset, true[int(onset * draw.count)], true)
    return supervised(draw, true, eval_loss=draw.evaluated(held, 14))


def summed(draw):
    true = draw.falling()
    count = draw.pick([4, 8, 16])
    return supervised(draw, true, loss=count * true * draw.noise(0.01, 0.05))


def scale_at_floor(draw):
    skipping = draw.t > draw.onset
    scale = np.maximum(65536 * 0.5 ** (draw.every * np.cumsum(skipping)), 1)
    counts = draw.pick([draw.every * skipping, None])
    return supervised(draw, loss_scale=scale, skipped_steps=counts)


def schedule_again(draw):
    first = int(draw.onset * draw.count)
    rate = 1e-4 * np.minimum(draw.t / draw.between(0.01, 0.1), 1.02 - draw.t)
    again = np.append(rate[:first], rate[: draw.count - first])
    return replace(supervised(draw, learning_rate=again), resumes=(draw.every * (first + 1),))


def overfit(draw):
    true = draw.falling()
    held_out = (
        np.maximum(true, true[int(draw.onset * draw.count)])
        * (1 + draw.after)
        * draw.noise(0.005, 0.1)
    )
    return supervised(
        draw, true * (1 - 0.3 * draw.after), eval_loss=draw.evaluated(held_out, 12, 200)
    )


# Each with the rule that must tell of it.
FAULTY = {
    "reward collapses": (
        "reward_collapse",
        lambda d: policy(d, d.rising(0.2, 0.7) * (1 - 0.95 * ramp(d, d.between(0.02, 0.5)))),
    ),
    "KL runs away": (
        "kl_blowup",
        lambda d: policy(d, kl=0.05 * d.t * d.between(200, 1e4) ** d.after * d.noise(0.1, 0.4)),
    ),
    "KL far below zero": ("kl_blowup", lambda d: policy(d, kl=d.t - d.between(10, 300) * d.after)),
    "entropy collapses": (
        "entropy_collapse",
        lambda d: policy(d, entropy=d.between(0.2, 3) * (1.01 - ramp(d, 0.3)) * d.noise(0.02, 0.1)),
    ),
    "entropy explodes": (
        "entropy_blowup",
        lambda d: policy(d, entropy=d.between(0.1, 1) * 12**d.after * d.noise(0.02, 0.1)),
    ),
    "all completions truncated": ("truncation", lambda d: policy(d, truncation=np.ones(d.count))),
    "completions grow to the cap": (
        "truncation",
        lambda d: policy(
            d, length=300 + 724 * ramp(d, 0.4), truncation=d.pick([ramp(d, 0.4), None])
        ),
    ),
    "chosen answers plunge": ("chosen_falls", lambda d: preference(d, d.between(2, 6))),
    "loss at chance": ("not_learning", at_chance),
    "preference at chance": (
        "not_learning",
        lambda d: preference(d, 0.01, 0.694 * d.noise(0.002, 0.015)),
    ),
    "evaluation at chance": (
        "not_learning",
        lambda d: supervised(
            d, 0.69 + 0.4 * np.exp(-30 * d.t), eval_loss=d.evaluated(0.695 * d.noise(0.001, 0.002))
        ),
    ),
    "accuracy never moves": (
        "frozen_evaluation",
        lambda d: supervised(
            d,
            np.full(d.count, 0.5),
            eval_loss=d.evaluated(0.5 * d.noise(0.0005, 0.001)),
            eval_accuracy=d.evaluated([0.8] * d.count),
        ),
    ),
    "reward never moves": ("no_reward_signal", lambda d: d.run({"critic/score/mean": 0 * d.t})),
    "evaluated reward collapses": (
        "reward_collapse",
        lambda d: d.run(
            {
                "reward": d.rising(0.2, 0.7),
                "eval_reward": d.evaluated(d.rising(0.4, 0.7) * (1 - 0.8 * ramp(d, 0.1)), 12),
            }
        ),
    ),
    "constant loss": ("not_learning", lambda d: d.run({"loss": [d.between(0.3, 11)] * d.count})),
    "epochs repeat": (
        "not_learning",
        lambda d: d.run({"loss": np.resize(d.noise(0.05, 0.3)[: d.count // 4].round(4), d.count)}),
    ),
    "evaluation never moves": ("frozen_evaluation", lambda d: frozen(d, 0)),
    "evaluation freezes": ("frozen_evaluation", lambda d: frozen(d, d.onset)),
    "WER stuck at 1": ("frozen_evaluation", lambda d: speech(d, learns=False)),
    "task metric collapses": (
        "metric_collapse",
        lambda d: detection(d, d.rising(0.02, 0.6) * (d.t < d.onset)),
    ),
    "loss runs below zero": (
        "negative_loss",
        lambda d: d.run({"loss": 0.5 - d.between(1e3, 1e7) * d.t**2 * d.noise(0.01, 0.05)}),
    ),
    "gradient norm grows": (
        "grad_runaway",
        lambda d: supervised(d, grad_norm=d.between(1e3, 1e8) ** d.after * d.noise(0.1, 0.5)),
    ),
    "loss scale at its floor": ("loss_scale", scale_at_floor),
    "schedule starts again": ("schedule_restart", schedule_again),
    "loss times accumulation": ("accumulation", summed),
    "throughput decays": (
        "slowdown",
        lambda d: with_machine(d, speed=1 / (1 + d.between(4, 20) * d.t)),
    ),
    "memory creeps": (
        "memory_creep",
        lambda d: with_machine(d, 30 * (1 + d.between(0.3, 2) * d.t) * d.noise(0.001, 0.01)),
    ),
    "overfitting": ("overfitting", overfit),
}
