"""What kind of run it is, what it is judged by, and what the verdict says."""

import dataclasses
import json
import re

import numpy as np
import pytest

from trainwatch._alerts.engine import Engine
from trainwatch._analysis import advisor
from trainwatch._analysis.best import Criterion
from trainwatch._analysis.ranking import ranked, ranking_metric_for
from trainwatch._analysis.verdict import verdict_of
from trainwatch._model import metrics
from trainwatch._model.checkpoint import Checkpoint
from trainwatch._model.corrections import Corrections
from trainwatch._model.status import StatusReason

from support.runs import NOW, command, jsonl, made_up, read_one, write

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
        ("loss Average_Return", "reinforcement", "Average_Return"),
        ("loss score avg_score", "reinforcement", "score"),
        ("loss score epsilon eval_score", "reinforcement", "eval_score"),
        ("LossPi AverageEpRet AverageTestEpRet", "reinforcement", "AverageTestEpRet"),
        ("env_runners/episode_return_mean", "reinforcement", "env_runners/episode_return_mean"),
        ("actor_loss critic_loss", "reinforcement", None),
        ("loss score", "supervised", None),
        ("loss val_loss return", "supervised", "val_loss"),
        ("Loss_D Loss_G", "adversarial", None),
        ("d_loss g_loss val_d_loss val_g_loss", "adversarial", None),
        ("G_GAN G_L1 D_real D_fake", "adversarial", None),
        ("Loss/D/loss Loss/G/loss Metrics/fid50k_full", "adversarial", "Metrics/fid50k_full"),
        ("disc_loss gen_loss val_gen_loss val_g_rec_loss", "adversarial", "val_g_rec_loss"),
        ("loss d_loss val_loss", "supervised", "val_loss"),
        ("loss reconstruction_loss kl_loss val_loss", "variational", "val_loss"),
        ("loss mse", "supervised", None),
        ("loss val_loss val_knn_top1 val_knn_top5", "self_supervised", "val_knn_top1"),
        ("train/contrastive_loss", "self_supervised", None),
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


@pytest.mark.parametrize(("best", "stopped_early"), [(3, True), (7, False)])
def test_ultralytics_stops_early_by_its_fitness_alone(tmp_path, best, stopped_early):
    header = "epoch,train/box_loss,metrics/mAP50(B),metrics/mAP50-95(B),val/box_loss,lr/pg0\n"
    rows = (f"{e},{2 / e},.5,{0.9 - abs(e - best) / 10},{1 + e / 9},.01\n" for e in range(1, 9))
    write(tmp_path / "results.csv", header + "".join(rows), at=NOW - 200_000)
    write(tmp_path / "args.yaml", "epochs: 100\npatience: 5\n", at=NOW - 300_000)
    assert (read_one(tmp_path).status_reason is StatusReason.EARLY_STOP) == stopped_early


def test_a_gans_own_loss_is_its_generators():
    run = judged({"gan_loss": JITTER, "disc_fake_loss": JITTER, "disc_real_loss": JITTER})
    assert run.roles.generator_loss == "gan_loss"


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


PLAYERS = {"d_loss": 0.7 + JITTER, "g_loss": 1 + T + JITTER}


@pytest.mark.parametrize(
    ("curves", "is_well", "said"),
    [
        (PLAYERS, True, "g_loss is near 2, and only samples can show quality."),
        (PLAYERS | {"g_rec_loss": FALLING}, True, "g_rec_loss fell 7"),
        (PLAYERS | {"g_rec_loss": 1 + JITTER}, False, "No clear progress"),
        (PLAYERS | {"fid": 100 * FALLING}, True, "fid fell 7"),
        (PLAYERS | {"fid": 100 * FALLING + 90 * (T > 0.8)}, False, "Far from its best: fid"),
        (PLAYERS | {"g_loss": 10 ** (6 * T)}, False, "Far above its start"),
        ({"g_loss": 1 + T}, False, "No metric is known to show progress: g_loss rose"),
        ({"d_loss": [1, 2], "g_loss": [2, 1]}, False, "Too little to judge"),
        ({"score": 42 * RISING - 20}, True, "score rose from -1"),
        ({"zing": FALLING}, False, "No metric has a known role: zing fell 7"),
        ({"my zing": FALLING, "time": T}, False, "--role 'loss=my zing'"),
        ({"lr": 1 - T, "train_acc": RISING}, False, "known to show progress: train_acc"),
        ({"policy_loss": JITTER}, False, "--role reward=METRIC"),
        ({"zing": [2, 1]}, False, "Too little to judge"),
    ],
)
def test_each_kind_is_judged_by_its_own_curves(curves, is_well, said):
    verdict = verdict_of(judged(curves))
    assert verdict.is_well == is_well and said in verdict.text


def test_roles_that_the_user_gives_make_a_kind():
    given = Corrections(roles=(("discriminator_loss", "a"), ("generator_loss", "b")))
    curves = {"a": np.where(T < 0.5, 1, 1e-4), "b": np.where(T < 0.5, 1, 9)}
    assert verdict_of(judged(curves, corrections=given)).text.startswith("Discriminator won: a")


@pytest.mark.parametrize("name", ["loss", "eval_loss", "reward"])
def test_the_start_that_is_named_stays_as_the_run_grows(name):
    steps = np.arange(5000)
    curve = (0.5 + 2 * np.exp(-steps / 8)) * np.random.default_rng(0).lognormal(0, 0.03, len(steps))
    curve = -curve if name == "reward" else curve
    texts = [verdict_of(judged({name: curve[:count]})).text for count in (20, 100, 700, 5000)]
    assert len({re.search(r"from (\S+) to", text)[1] for text in texts}) == 1


@pytest.mark.parametrize("counter", ["episode", "step"])
@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("train.log", "", "{counter} {count} score: {score:.1f} loss: {loss:.3f}\n"),
        ("log.csv", "{counter},score,loss\n", "{count},{score},{loss}\n"),
    ],
)
def test_a_score_beside_a_loss_is_a_reward_by_episode(tmp_path, name, header, line, counter):
    lines = [
        line.format(counter=counter, count=count, score=200 * score, loss=1.05**count)
        for count, score in enumerate(RISING, 1)
    ]
    write(tmp_path / name, header.format(counter=counter) + "".join(lines))
    run = read_one(tmp_path)
    expected = ("reinforcement", False) if counter == "episode" else ("supervised", True)
    assert (run.training.value, run.alarming) == expected


def policy_log(folder, policy="policy_loss", every=1, others=("entropy",)):
    """Its `val_loss` is lowest at step 20, and then climbs."""
    rows = (
        {"step": step, policy: 1 / step, **dict.fromkeys(others, 1 - step / 500)}
        | ({} if step % every else {"val_loss": 1 + abs(step - 20) / 20})
        for step in range(1, 101)
    )
    return write(folder / "log.jsonl", jsonl(rows))


@pytest.mark.parametrize("policy", ["policy_loss", "pi_loss", "pol_loss", "actor_loss"])
def test_val_loss_beside_a_policy_loss_is_the_value_loss(tmp_path, policy):
    run = read_one(policy_log(tmp_path, policy))
    assert (run.roles.value_loss, run.roles.eval_loss) == ("val_loss", None)
    assert not (run.is_evaluation("val_loss") or run.is_score("val_loss") or run.find("eval_loss"))
    assert (run.best, run.alerts, run.problems) == (None, (), ())


@pytest.mark.parametrize(
    "signs", [{"every": 10}, {"others": ("value_loss",)}, {"others": ("val_acc",)}]
)
def test_a_policy_may_have_a_validation_loss(tmp_path, signs):
    assert read_one(policy_log(tmp_path, **signs)).roles.eval_loss == "val_loss"


def test_with_only_a_policy_loss_beside_it_that_is_a_guess(tmp_path):
    [guess] = read_one(policy_log(tmp_path, others=())).guesses
    assert "--role eval_loss=val_loss" in guess.hint
    report = command(tmp_path, "--json", "--role", "eval_loss=val_loss").stdout
    assert json.loads(report)["runs"][0]["problems"] == []
