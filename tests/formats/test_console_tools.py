"""What well-known tools print, in logs made up from the format strings in their sources.

The expected values are what a user would read from each log. The sources named are those of the
lines with metrics. Some start-up lines and logger prefixes come from files that were not opened.
"""

from pathlib import Path
from typing import NamedTuple

import pytest

from support.runs import NOW, read_one, write

CONSOLES = Path(__file__).parents[1] / "fixtures" / "consoles"


class Tool(NamedTuple):
    source: str
    loss_name: str
    loss: dict[int, float]
    validation: dict[int, float]
    step: int
    max_steps: int | None = None
    # A part of the validation curve's name, where that is not a loss.
    score: str = ""


def every(interval, *values, first=None):
    start = interval if first is None else first
    return {start + interval * n: value for n, value in enumerate(values)}


def vision(*steps):
    return dict(zip(steps, (6.912, 6.647, 6.381, 6.204, 5.973, 5.816), strict=True))


TUNE = every(1, 1.921875, 1.734375, 1.796875, 1.515625, 1.390625, 1.421875)
MLX = every(10, 2.412, 1.937, 1.714, 1.602, 1.548, 1.471), {1: 2.803, 30: 1.745, 60: 1.526}
KERAS = every(200, 0.8127, 0.4316, 0.3479, 0.2968), every(200, 0.5214, 0.3907, 0.3352, 0.3104)

# fmt: off
TOOLS = {
    "nanogpt": Tool(
        "karpathy/nanoGPT: train.py",
        "loss", every(10, 4.2391, 3.4127, 3.0356, 2.7833, 2.6419, first=0),
        {0: 4.2467, 20: 3.0571, 40: 2.6904}, 40, 40),
    "llm_c": Tool(
        "karpathy/llm.c: train_gpt2.cu",
        "loss", every(1, 10.974312, 10.412775, 9.988141, 9.702356, 9.513908, 9.377264),
        {0: 10.981204, 3: 9.741187, 6: 9.290533}, 6, 6),
    # It prints the loss only `if avg > 0.0`, so a NaN loss and a skipped step look alike.
    "megatron": Tool(
        "NVIDIA/Megatron-LM: megatron/training.py",
        "lm_loss", every(10, 10.41237, 9.238514, 8.607342, 8.115906),
        {20: 8.974125, 40: 7.982631}, 50, 1000),
    "torchtitan": Tool(
        "torchtitan 0.4.0: observability/metrics.py, trainer.py",
        "loss", {1: 12.21437} | every(10, 10.53218, 9.10452, 8.27731, 7.71906, 7.38245, 7.10873),
        {30: 8.3316, 60: 7.1942}, 60, 1000),
    "torchtune": Tool(
        "torchtune 0.6.1: recipes/full_finetune_single_device.py", "Loss", TUNE, {}, 6),
    "torchtune_disk": Tool("torchtune 0.6.1: training/metric_logging.py", "loss", TUNE, {}, 6),
    "litgpt": Tool(
        "litgpt 0.5.13: finetune/lora.py",
        "loss", every(1, 2.314, 2.208, 2.251, 2.037, 1.962, 1.874, 1.903, 1.751),
        {4: 2.0713, 8: 1.8126}, 8),
    "olmo": Tool(
        "ai2-olmo 0.6.0: olmo/train.py, olmo/util.py, olmo/eval/evaluator.py",
        "train/CrossEntropyLoss", every(10, 9.412, 8.236, 7.651, 7.208),
        {20: 8.302, 40: 7.315}, 40, 5000),
    "fairseq": Tool(
        "facebookresearch/fairseq: fairseq/logging/progress_bar.py",
        "loss", every(100, 11.482, 9.917, 9.038, 8.512, 8.147), {250: 9.104, 500: 7.926}, 500),
    "espnet": Tool(
        "espnet 202511: espnet2/train/reporter.py, espnet2/train/trainer.py",
        "loss", every(100, 92.415, 71.208, 63.774, 55.631, 51.049, 47.926),
        {300: 58.312, 600: 45.187}, 600, 3000),
    "verl": Tool(
        "verl 0.9.1: utils/logger/aggregate_logger.py, trainer/ppo/ray_trainer.py",
        "actor/pg_loss", every(1, 0.0213, -0.0087, 0.0154, -0.0031),
        {0: 0.125, 2: 0.1875, 4: 0.3125}, 4, 58, score="reward/mean@1"),
    "mlx_lm": Tool("mlx-lm 0.26.0: tuner/trainer.py", "Train_loss", *MLX, 60, 60),
    "mlx_lm_table": Tool("mlx-lm 0.32.2: cli_ui.py", "train_loss", *MLX, 60),
    "keras2": Tool("keras 2.15.0: src/utils/generic_utils.py", "loss", *KERAS, 800, 2000),
    "keras3": Tool("keras 3.16.0: src/utils/progbar.py", "loss", *KERAS, 800, 2000),
    "lightning": Tool(
        "pytorch-lightning 2.6.6: callbacks/progress/tqdm_progress.py",
        "train_loss", every(1, 2.31, 1.74, 1.42, 1.18, 1.26, 0.934), {3: 1.35, 6: 0.912}, 6, 6),
    # Its validation's result is the mean in brackets on the last `Test:` line.
    "timm": Tool(
        "huggingface/pytorch-image-models: train.py",
        "Loss", vision(0, 50, 99, 100, 150, 199), {100: 6.1042, 200: 5.2317}, 200, 1000),
    "deit": Tool(
        "facebookresearch/deit: engine.py, utils.py",
        "loss", vision(0, 10, 19, 20, 30, 39), {20: 6.104, 40: 5.232}, 40, 200),
    "mae": Tool(
        "facebookresearch/mae: engine_pretrain.py, util/misc.py",
        "loss", {0: 1.8214, 20: 1.3107, 39: 1.1042, 40: 1.0418, 60: 0.9873, 79: 0.9516},
        {}, 80, 400),
    "swin": Tool(
        "microsoft/Swin-Transformer: main.py",
        "loss", vision(0, 10, 20, 30, 40, 50), {30: 1.792, 60: 3.536}, 60, 9000, score="Acc@1"),
    "mmengine": Tool(
        "mmengine 0.10.7: runner/log_processor.py",
        "loss", every(50, 1.9214, 1.5307, 1.3142, 1.1826, 1.0473, 0.9618),
        {150: 48.21, 300: 61.37}, 300, 1800, score="top1"),
    "detectron2": Tool(
        "facebookresearch/detectron2: detectron2/utils/events.py",
        "total_loss", every(20, 2.814, 1.937, 1.562, 1.348, 1.217, 1.129, first=19), {}, 120, 120),
    "ultralytics": Tool(
        "ultralytics 8.4.190: engine/trainer.py, models/yolo/detect/{train,val}.py, utils/tqdm.py",
        "box_loss", every(8, 1.604, 1.463, 1.358), every(8, 0.312, 0.428, 0.497), 24, 400,
        score="mAP50"),
    "stable_baselines3": Tool(
        "stable-baselines3 2.9.2: common/logger.py, common/on_policy_algorithm.py, ppo/ppo.py",
        "train/loss", {4096: 7.41, 6144: 12.8}, every(2048, 22.4, 27.9, 36.2), 6144,
        score="ep_rew_mean"),
    "xgboost": Tool(
        "xgboost 3.2.0: callback.py",
        "train-logloss", {0: 0.61243, 10: 0.38116, 20: 0.29471, 30: 0.24935, 39: 0.22108},
        {0: 0.61907, 10: 0.40552, 20: 0.33818, 30: 0.31264, 39: 0.30471}, 39),
    # Its last line gives the best iteration, and is no step backwards.
    "lightgbm": Tool(
        "lightgbm 4.7.0: callback.py",
        "training_binary_logloss",
        every(10, 0.61243, 0.38116, 0.29471, 0.24935, 0.22108) | {46: 0.23012},
        every(10, 0.61907, 0.40552, 0.33818, 0.31264, 0.30471) | {46: 0.30218}, 50),
    "pytorch_mnist": Tool(
        "pytorch/examples: mnist/main.py",
        "Loss", every(25600, 2.304117, 0.412683, 0.187254, first=0)
        | every(25600, 0.143906, 0.201378, 0.084531, first=60000),
        {60000: 0.0912, 120000: 0.0547}, 120000),
    "pytorch_imagenet": Tool(
        "pytorch/examples: imagenet/main.py",
        "Loss", vision(0, 10, 20, 30, 40, 50), {30: 1.792, 60: 3.536}, 60, score="Prec@1"),
    "pytorch_word_language_model": Tool(
        "pytorch/examples: word_language_model/main.py",
        "loss", every(200, 7.61, 6.84, 6.47) | every(200, 6.18, 6.02, 5.89, first=863),
        {663: 6.21, 1326: 5.83}, 1326),
}
# fmt: on


@pytest.fixture
def run(tmp_path, name):
    write(tmp_path / "train.log", (CONSOLES / f"{name}.log").read_bytes(), at=NOW)
    return read_one(tmp_path)


def curve(run, name):
    series = run.get(name)
    return dict(zip(series.steps.tolist(), series.values.tolist(), strict=True)) if series else {}


def test_every_log_is_in_the_table():
    assert {path.stem for path in CONSOLES.glob("*.log")} == set(TOOLS)


@pytest.mark.parametrize("name", TOOLS)
def test_the_main_loss(run, name):
    assert run.roles.loss == TOOLS[name].loss_name
    assert curve(run, run.roles.loss) == pytest.approx(TOOLS[name].loss, nan_ok=True)


@pytest.mark.parametrize("name", TOOLS)
def test_the_validation_curve(run, name):
    tool = TOOLS[name]
    if tool.score:
        assert tool.validation in [curve(run, key) for key in run.series if tool.score in key]
    else:
        assert curve(run, run.roles.eval_loss) == tool.validation


@pytest.mark.parametrize("name", TOOLS)
def test_the_progress(run, name):
    assert (run.step, run.max_steps) == (TOOLS[name].step, TOOLS[name].max_steps)


@pytest.mark.parametrize(("name", "loss"), [("litgpt", 1.797)])
def test_a_final_evaluation_at_a_step_already_taken_is_a_summary(run, loss):
    assert run.summary[run.roles.eval_loss] == loss


@pytest.mark.parametrize("name", ["lightgbm"])
def test_the_best_iteration_ends_the_run_and_is_no_resume(run):
    assert (run.status, run.resumes) == ("finished", ())
    assert run.summary["best_valid_1_binary_logloss"] == 0.30218


@pytest.mark.parametrize("name", ["megatron"])
def test_a_line_that_lost_its_loss_still_tells_of_nan(run):
    assert (run.worst_alert.rule, run.worst_alert.step) == ("non_finite", 50)
