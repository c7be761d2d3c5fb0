"""Each module here declares one framework: its columns, tags, lines, checkpoints and files.

To add one, write a module with a `FRAMEWORK` (see `framework.py`), and list it below. Where two
declarations fit the same file, the first wins. Trainer needs readers of its own, and so has the
package `huggingface`.
"""

from __future__ import annotations

import os
from collections.abc import Collection

from trainwatch._formats.frameworks import (
    accelerate,
    allennlp,
    baselines,
    catboost,
    darknet,
    deit,
    detectron2,
    dvclive,
    espnet,
    flower,
    gpt2_simple,
    hydra,
    ignite,
    keras,
    keras_rl,
    keras_tuner,
    kohya,
    lightgbm,
    lightning,
    litgpt,
    llm_c,
    mappo,
    marian,
    megatron,
    ml_agents,
    mlx_lm,
    mmengine,
    mxnet,
    orbax,
    paddle,
    pycocotools,
    pymarl,
    pytorch,
    pytorch_template,
    ray_tune,
    rl_games,
    sacred,
    scikit_learn,
    sentence_transformers,
    sockeye,
    stable_baselines,
    tacotron2,
    td3,
    tensorflow,
    timm,
    torchtitan,
    torchtune,
    ultralytics,
    verl,
    wandb_summary,
    wenet,
    xgboost,
    xlm,
    yolov5,
)

FRAMEWORKS = (
    detectron2.FRAMEWORK,
    deit.FRAMEWORK,
    lightning.FRAMEWORK,
    ultralytics.FRAMEWORK,
    timm.FRAMEWORK,
    mmengine.FRAMEWORK,
    keras.FRAMEWORK,
    kohya.FRAMEWORK,
    verl.FRAMEWORK,
    xlm.FRAMEWORK,
    megatron.FRAMEWORK,
    torchtitan.FRAMEWORK,
    ray_tune.FRAMEWORK,
    pytorch_template.FRAMEWORK,
    stable_baselines.FRAMEWORK,
    sacred.FRAMEWORK,
    pymarl.FRAMEWORK,
    orbax.FRAMEWORK,
    accelerate.FRAMEWORK,
    hydra.FRAMEWORK,
    dvclive.FRAMEWORK,
    catboost.FRAMEWORK,
    allennlp.FRAMEWORK,
    baselines.FRAMEWORK,
    darknet.FRAMEWORK,
    espnet.FRAMEWORK,
    flower.FRAMEWORK,
    gpt2_simple.FRAMEWORK,
    ignite.FRAMEWORK,
    keras_rl.FRAMEWORK,
    keras_tuner.FRAMEWORK,
    lightgbm.FRAMEWORK,
    litgpt.FRAMEWORK,
    llm_c.FRAMEWORK,
    mappo.FRAMEWORK,
    marian.FRAMEWORK,
    ml_agents.FRAMEWORK,
    mlx_lm.FRAMEWORK,
    mxnet.FRAMEWORK,
    paddle.FRAMEWORK,
    pycocotools.FRAMEWORK,
    pytorch.FRAMEWORK,
    rl_games.FRAMEWORK,
    scikit_learn.FRAMEWORK,
    sentence_transformers.FRAMEWORK,
    sockeye.FRAMEWORK,
    tacotron2.FRAMEWORK,
    td3.FRAMEWORK,
    tensorflow.FRAMEWORK,
    torchtune.FRAMEWORK,
    wandb_summary.FRAMEWORK,
    wenet.FRAMEWORK,
    xgboost.FRAMEWORK,
    yolov5.FRAMEWORK,
)
PART_FILES = tuple(files for one in FRAMEWORKS for files in one.part_files)
CONSOLE_FILES = frozenset(one.console_file for one in FRAMEWORKS if one.console_file)
_LAUNCH_FOLDERS = tuple(one.launch_folder for one in FRAMEWORKS if one.launch_folder)


def is_launch_folder(path: str) -> bool:
    """Whether a folder is named as some framework names the folder of each launch."""
    name = os.path.basename(path)
    return any(names.fullmatch(name) for names in _LAUNCH_FOLDERS)


def is_part_file(path: str) -> bool:
    """Whether some framework keeps a part of a run's metrics at such a path."""
    return any(files.path.fullmatch(path) for files in PART_FILES)


def is_a_trainers_table(names: Collection[str]) -> bool:
    """Whether these columns are those that some framework writes as it trains."""
    return any(table.is_marked_in(names) for one in FRAMEWORKS for table in one.tables)


def is_of_one_environment(file_name: str) -> bool:
    """Whether a file has the episodes of one of an agent's environments, which step in turn."""
    return any(
        one.environment_file and one.environment_file.fullmatch(file_name) for one in FRAMEWORKS
    )


def launch_named_in(printed: str) -> str | None:
    """Returns the name of the launch's folder that some console output tells, if it tells one."""
    names = (one.launch_in_console(printed) for one in FRAMEWORKS if one.launch_in_console)
    return next(filter(None, names), None)
