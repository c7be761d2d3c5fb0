"""Trainers of which no more need be known than how their columns differ."""

from __future__ import annotations

from trainwatch._formats.dialects import TableDialect

TABLES = (
    TableDialect("Detectron2", ("iteration", "total_loss")),
    TableDialect("DeiT", ("epoch", "train_lr", "train_loss"), drop=("n_parameters",)),
    TableDialect("Ultralytics", ("epoch", "lr/pg0"), rename={"time": "elapsed"}),
    TableDialect("timm", ("epoch", "train_loss", "eval_top1")),
)
# Its file logger writes `{"step": 1, "data": {...}}`.
VERL_ENVELOPE = "data"
