"""Declares the traits of Trainer's logs, and how they look in tables, events and the console."""

from __future__ import annotations

import re
from collections.abc import Mapping, Set
from typing import Any

from trainwatch._formats.dialects import Closing, ConsoleDialect, EventDialect, TableDialect
from trainwatch._formats.fields import number, whole_number
from trainwatch._formats.records import Table
from trainwatch._model.run import RecordedBest
from trainwatch._model.series import Flags
from trainwatch._model.traits import Precedence, Traits

NAME = "huggingface"
# A log that may have been copied or redirected anywhere, so that its place proves nothing.
LOOSE = Traits(counts_training=True, framework=NAME)
# One that Trainer itself put in its output folder.
IN_OUTPUT_FOLDER = LOOSE._replace(family=NAME)


_TRAINING_TAGS = {"train/loss", "train/learning_rate", "train/epoch"}
_EVALUATION_TAGS = {"eval/runtime", "eval/samples_per_second"}


def recorded_best(state: dict[str, Any]) -> RecordedBest | None:
    """Returns the best metric and checkpoint that a trainer state names, if any."""
    value, path = number(state.get("best_metric")), state.get("best_model_checkpoint")
    path = path if isinstance(path, str) else None
    if value is None and path is None:
        return None
    step = whole_number(state.get("best_global_step"))
    if step is None and (found := re.search(r"checkpoint-(\d{1,15})[/\\]*$", path or "")):
        step = int(found[1])
    return RecordedBest(value, step, path, whole_number(state.get("global_step")) or 0)


def _closing_rows(table: Table) -> Flags:
    """Flags the rows with a run's totals. With token counting, others have `train_runtime` too."""
    timed = table.has("train_runtime") & table.has("train_samples_per_second", "train_loss")
    counted = table.has("total_flos") & table.has("train_loss", "train_runtime")
    return (timed | counted) & ~table.has("loss")


def _wrote_events(tags: Set[str], settings: Mapping[str, object]) -> bool:
    return tags >= _TRAINING_TAGS or tags >= _EVALUATION_TAGS or "logging_steps" in settings


def _name_of_tag(tag: str) -> str:
    """Undoes Trainer's renaming: `train/loss` is `loss`, and `eval/loss` is `eval_loss`."""
    split, _, rest = tag.partition("/")
    return {"train": rest, "eval": f"eval_{rest}", "test": f"test_{rest}"}.get(split) or tag


def _printed(record: Mapping[str, float]) -> bool:
    """Whether a printed dict is one of Trainer's."""
    trains = "loss" in record and not record.keys().isdisjoint(("learning_rate", "grad_norm"))
    return (trains and "step" not in record) or any(name.endswith("_runtime") for name in record)


# ms-swift ends by repeating the whole state, after an exception too.
CLOSING = Closing(_closing_rows, "log_history", recorded_best)

TABLES = (
    TableDialect(
        "LLaMA-Factory",
        ("current_steps", "total_steps"),
        rename={"lr": "learning_rate"},
        drop=("percentage",),
        traits=LOOSE,
    ),
    *(
        TableDialect("ms-swift", (speed,), drop=("percentage",), traits=LOOSE)
        for speed in ("train_speed(iter/s)", "train_speed(s/it)")
    ),
)

EVENT_TAGS = EventDialect(
    _wrote_events,
    IN_OUTPUT_FOLDER._replace(precedence=Precedence.FLOAT32, announces_end=True),
    _name_of_tag,
    not_metrics=("train/global_step",),
    totals=(
        *("train_loss", "train_runtime", "total_flos"),
        *("train_samples_per_second", "train_steps_per_second"),
    ),
    launch_folder=re.compile(r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d.*"),
)

CONSOLE = ConsoleDialect(
    LOOSE,
    _printed,
    closing_key="train_runtime",
    launch_line="***** Running training *****",
    steps_label="Total optimization steps",
    epochs_label="Num Epochs",
)
