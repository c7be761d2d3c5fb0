"""What kind of run it is, what it is judged by, and what the verdict says."""

import dataclasses

import numpy as np
import pytest

from trainwatch._alerts.engine import Engine
from trainwatch._analysis import advisor
from trainwatch._analysis.best import Criterion
from trainwatch._analysis.ranking import ranked, ranking_metric_for
from trainwatch._analysis.verdict import verdict_of
from trainwatch._model import metrics
from trainwatch._model.checkpoint import Checkpoint

from support.runs import made_up, read_one, write

T = np.linspace(0, 1, 120)
JITTER = np.random.default_rng(0).normal(0, 0.02, len(T))
FALLING = 0.5 + 2 * np.exp(-5 * T) + JITTER
RISING = 0.9 - 0.8 * np.exp(-4 * T) + JITTER


def judged(curves, engine=None, **fields):
    return (engine or Engine()).judge(made_up(curves, **fields))


@pytest.mark.parametrize(
    ("names", "kind", "objective"),
    [
        ("loss eval_loss entropy mean_token_accuracy", "supervised", "eval_loss"),
        ("loss completions/mean_length kl", "supervised", None),
        ("loss eval_loss reward reward_std eval_reward", "reinforcement", "eval_reward"),
        (
            "actor/pg_loss critic/rewards/mean critic/score/mean",
            "reinforcement",
            "critic/score/mean",
        ),
        (
            "actor/pg_loss val-core/gsm8k/reward/mean@1",
            "reinforcement",
            "val-core/gsm8k/reward/mean@1",
        ),
        ("act_loss reward return gen_len kl", "reinforcement", "reward"),
        (
            "loss/policy_avg objective/rlhf_reward objective/scores",
            "reinforcement",
            "objective/scores",
        ),
        ("train/loss rollout/ep_rew_mean", "reinforcement", "rollout/ep_rew_mean"),
        ("loss eval_loss rewards/chosen rewards/margins", "preference", "eval_loss"),
        ("loss acc chosen_reward reject_reward", "preference", None),
        ("loss accuracy margin mean_reward eval_loss", "preference", "eval_loss"),
        ("loss loss_bbox coco/bbox_mAP coco/bbox_mAP_50", "detection", "coco/bbox_mAP"),
        ("loss/current loss/average lr/unet", "diffusion", None),
    ],
)
def test_its_metrics_tell_its_kind_and_objective(names, kind, objective):
    run = made_up({name: [1, 2] for name in names.split()})
    assert (run.training.value, run.objective) == (kind, objective)


@pytest.mark.parametrize(
    ("direction", "names"),
    [
        ("max", "eval_rewards/margins eval_exact val_BinaryAUROC val_MulticlassF1Score"),
        ("max", "val_mean_io_u val/mDice eval_kappa eval_bertscore val_BinaryJaccardIndex"),
        ("min", "eval_brier_score val_MeanSquaredError val_BinaryCalibrationError eval_wer"),
        (None, "eval_accuracy_threshold eval_reward_std eval_gen_len"),
    ],
)
def test_names_tell_directions(direction, names):
    assert {metrics.direction(name) for name in names.split()} == {direction}


def test_a_guessed_direction_is_called_one():
    curves = {"eval_zing": [1, 2, 3]}
    guessed, given = (
        judged(curves, Engine(criterion=Criterion.parse(text))) for text in ("zing", "zing:max")
    )
    assert (
        "is a guess: if not, give --best eval_zing:max"
        in advisor.advise(guessed, guessed.best).lines[-1]
    )
    assert (given.best.is_guess, given.best.step) == (False, 3)


@pytest.mark.parametrize(
    ("other", "dissents"),
    [
        ({"eval_accuracy": [3, 2, 1]}, True),
        ({"eval_min_reward": [3, 2, 1]}, False),
        ({"eval_f1_threshold": [3, 2, 1]}, False),
        ({"test_loss": {1: 0.5}}, False),
    ],
)
def test_only_a_real_score_dissents(other, dissents):
    run = judged({"eval_loss": [3, 2, 1], **other})
    assert any("disagree" in line for line in advisor.advise(run, run.best).lines) == dissents


def test_after_a_reward_collapse_the_checkpoint_from_before_it_is_kept():
    saves = tuple(Checkpoint(f"checkpoint-{s}", s, exists=True) for s in range(20, 121, 20))
    reward = np.where(T < 0.6, RISING, 0.03)
    run = judged({"loss": JITTER, "reward": reward, "reward_std": RISING}, checkpoints=saves)
    assert (run.best.metric, run.best.checkpoint.step) == ("reward", 60)
    assert advisor.advise(run, run.best).keep.step == 60
    assert verdict_of(run).text.startswith("Reward collapse: reward fell from about 0.8")


def test_policies_rank_by_smoothed_reward_and_not_by_one_lucky_batch():
    lucky = np.where(np.arange(len(T)) == 50, 2, RISING / 2)
    runs = [
        judged({"loss": JITTER, "reward": r}, name=n)
        for n, r in (("lucky", lucky), ("good", RISING))
    ]
    ended = [dataclasses.replace(run, status="finished") for run in runs]
    for field in (runs, ended):
        assert [one.name for one in ranked(field, ranking_metric_for(field))] == ["good", "lucky"]


@pytest.mark.parametrize(("settings", "epoch"), [("epochs: 3", 2), ("compile: false", 3)])
def test_ultralytics_is_judged_by_the_fitness_of_its_release(tmp_path, settings, epoch):
    rows = "1,2,.2,.1,1.0,.01\n2,1,.9,.50,1.1,.01\n3,1,.6,.51,1.2,.01\n"
    header = "epoch,train/box_loss,metrics/mAP50(B),metrics/mAP50-95(B),val/box_loss,lr/pg0\n"
    write(tmp_path / "results.csv", header + rows)
    write(tmp_path / "args.yaml", settings)
    for name in ("best.pt", "last.pt"):
        write(tmp_path / "weights" / name, "x")
    best = read_one(tmp_path).best
    assert (best.metric, best.step) == ("metrics/fitness", epoch)
    assert advisor.name_of(best.checkpoint) == "best.pt"


def test_a_diffusion_loss_that_wanders_is_flat_by_nature():
    verdict = verdict_of(judged({"avr_loss": 0.1 + np.sin(9 * T - 2) / 40}))
    assert verdict.is_well and verdict.text.endswith("and flat by nature.")


def test_a_tick_says_what_was_checked():
    verdict = verdict_of(judged({"loss": FALLING, "grad_norm": 1 + JITTER}))
    assert verdict.is_well
    assert verdict.text.startswith("No trouble found in loss and grad_norm: loss fell 7")


@pytest.mark.parametrize(
    ("curves", "muted", "said"),
    [
        ({"loss": [2, 1]}, (), "Too little to judge yet"),
        ({"loss": 1 + T / 10 + JITTER / 4}, (), "Worse than at its start: loss rose"),
        (
            {"reward": RISING - 2 * np.maximum(T - 0.85, 0)},
            (),
            "Far from its best: reward went from",
        ),
        ({"loss": FALLING, "eval_accuracy": 0.8 - T / 8}, (), "Worse than at its start: eval_acc"),
        ({"loss": 1 + 5 * JITTER}, (), "No clear progress yet"),
        ({"loss": [*FALLING, np.nan]}, ("non_finite",), "Muted but active: non_finite"),
    ],
)
def test_there_is_no_tick_without_good_reason(curves, muted, said):
    run = judged(curves, Engine(muted=muted))
    verdict = verdict_of(run)
    assert (run.alarming, verdict.is_well, verdict.text[: len(said)]) == (False, False, said)
