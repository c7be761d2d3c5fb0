"""This module names the files of Trainer's settings, and reads a job's plan from them."""

from __future__ import annotations

import re
from collections.abc import Mapping

from trainwatch._formats.settings import SettingsFiles, parse_json
from trainwatch._model.run import Plan


def _parse_arguments(data: bytes) -> object:
    from trainwatch._formats.huggingface.training_args import plain_values

    return plain_values(data)


ADAPTER_SETTINGS = SettingsFiles(re.compile(r"adapter_config\.json"), parse_json)
ARGUMENTS = SettingsFiles(re.compile(r"training_args\.bin"), _parse_arguments, is_text=False)


def plan_of(config: Mapping[str, object]) -> Plan:
    """Returns how often Trainer will log and write checkpoints, and how it picks the best."""

    def positive(name: str) -> float:
        value = config.get(name)
        return float(value) if isinstance(value, int | float) and 0 < value < 1e18 else 0.0

    strategy = config.get("save_strategy", "steps")
    metric, greater = config.get("metric_for_best_model"), config.get("greater_is_better")
    return Plan(
        log_interval=int(positive("logging_steps")) or None,
        accumulation=int(positive("gradient_accumulation_steps")) or None,
        # With max_steps set, the number of epochs is only a default.
        epochs=None if positive("max_steps") else positive("num_train_epochs") or None,
        save_interval=(int(positive("save_steps")) or None) if strategy == "steps" else None,
        saves_each_epoch=strategy == "epoch",
        most_checkpoints=int(positive("save_total_limit")) or None,
        best_metrics=_spellings_of(metric) if isinstance(metric, str) else (),
        best_direction=("max" if greater else "min") if isinstance(greater, bool) else None,
    )


def _spellings_of(metric: str) -> tuple[str, ...]:
    """Trainer puts `eval_` before the name, so `loss` there is never the training loss."""
    plain = metric.removeprefix("eval_")
    return f"eval_{plain}", f"eval/{plain}", *([] if metric == "loss" else [metric])
