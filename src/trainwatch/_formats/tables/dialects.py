"""What particular trainers do differently, declared for the general readers."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple


class Dialect(NamedTuple):
    label: str = ""
    # Column names that, all together, give this trainer away.
    marks: tuple[str, ...] = ()
    rename: Mapping[str, str] = MappingProxyType({})
    drop: tuple[str, ...] = ()
    by_trainer: bool = False
    # Evaluation rows count epochs in their step column, so they go at the last training step.
    evaluates_in_epochs: bool = False


TRAINER = Dialect(by_trainer=True)

_DIALECTS = (
    Dialect(
        "LLaMA-Factory",
        ("current_steps", "total_steps"),
        rename={"lr": "learning_rate"},
        drop=("percentage",),
        by_trainer=True,
    ),
    Dialect("ms-swift", ("train_speed(iter/s)",), by_trainer=True),
    Dialect("ms-swift", ("train_speed(s/it)",), by_trainer=True),
    Dialect("Detectron2", ("iteration", "total_loss")),
    Dialect("MMEngine", ("step", "data_time", "lr"), evaluates_in_epochs=True),
    Dialect("DeiT", ("epoch", "train_lr", "train_loss"), drop=("n_parameters",)),
    Dialect("Ultralytics", ("epoch", "lr/pg0"), rename={"time": "elapsed"}),
    Dialect("timm", ("epoch", "train_loss", "eval_top1")),
    Dialect("", ("step", "epoch", "loss", "learning_rate"), by_trainer=True),
)


def dialect_of(names: Collection[str]) -> Dialect | None:
    return next((d for d in _DIALECTS if all(mark in names for mark in d.marks)), None)
