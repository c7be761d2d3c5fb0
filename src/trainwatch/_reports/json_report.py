"""The JSON report. Programs depend on it: fields may be added, never changed."""

from __future__ import annotations

import json
import math
from typing import Any

from trainwatch._analysis.timeline import durations_of, timeline_of
from trainwatch._analysis.verdict import verdict_of
from trainwatch._model.problem import Problem
from trainwatch._model.run import Alert, Best, Checkpoint, Run, Snapshot
from trainwatch._model.samples import SampleTrack
from trainwatch._model.series import Series

SCHEMA = 1
_ALERT_FIELDS = ("rule", "severity", "active", "step", "raised_step", "message", "advice", "metric")
_TRACKER_FIELDS = ("id", "name", "project", "group")
_CHECKPOINT_FIELDS = ("path", "step", "epoch", "exists", "bytes", "complete")


def dumps(document: object, indent: int | None = None) -> str:
    return json.dumps(_strict(document), indent=indent, allow_nan=False)


def report(snapshot: Snapshot, now: float) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "runs": [run_fields(run, now) for run in snapshot.runs],
        "problems": list(map(_problem, snapshot.problems)),
    }


def alert_fields(alert: Alert) -> dict[str, Any]:
    return {name: getattr(alert, name) for name in _ALERT_FIELDS}


def run_fields(run: Run, now: float) -> dict[str, Any]:
    _, total, downtime = durations_of(run)
    return {
        "name": run.name,
        "path": str(run.path),
        "status": run.public_status,
        "silent": run.status == "silent",
        "kind": run.training.value,
        "verdict": verdict_of(run).text,
        "step": run.step,
        "max_steps": run.max_steps,
        "epoch": run.epoch,
        "eta_seconds": run.eta(now),
        "sources": [{"path": source.path, "format": source.format} for source in run.sources],
        "metrics": {name: _metric(run.series[name]) for name in run.metric_names},
        "summary": dict(run.summary),
        "config": dict(run.config),
        "best": _best(run.best) if run.best else None,
        "checkpoints": [_checkpoint(checkpoint) for checkpoint in run.checkpoints],
        "samples": [_sample(track) for track in run.samples],
        "tracker": run.tracking
        and {name: getattr(run.tracking, name) or None for name in _TRACKER_FIELDS},
        "alerts": [alert_fields(alert) for alert in run.alerts],
        "timeline": [moment._asdict() for moment in timeline_of(run)],
        "total_seconds": total,
        "downtime_seconds": downtime,
        "problems": list(map(_problem, run.problems)),
    }


def _problem(problem: Problem) -> dict[str, str]:
    return {"path": problem.path, "message": problem.message}


def _metric(series: Series) -> dict[str, Any]:
    lowest, highest, non_finite = series.extremes
    return {
        "count": len(series),
        "non_finite": non_finite,
        "last": series.last.value,
        "last_step": series.last.step,
        "min": lowest.value if lowest else None,
        "min_step": lowest.step if lowest else None,
        "max": highest.value if highest else None,
        "max_step": highest.step if highest else None,
    }


def _best(best: Best) -> dict[str, Any]:
    fields = {name: getattr(best, name) for name in ("metric", "value", "step", "epoch")}
    path = best.checkpoint.path if best.checkpoint else None
    return {
        **fields,
        "checkpoint": path,
        "direction": best.direction,
        "direction_is_guess": best.is_guess,
    }


def _checkpoint(checkpoint: Checkpoint) -> dict[str, Any]:
    return {name: getattr(checkpoint, name) for name in _CHECKPOINT_FIELDS}


def _sample(track: SampleTrack) -> dict[str, Any]:
    name, kind, count = track.name, track.kind, track.step_count
    return {"name": name, "kind": kind, "count": count, "last_step": track.last_step}


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {_strict(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    if isinstance(value, str) and not value.isascii():
        return value.encode(errors="replace").decode()  # lone surrogates, from file names
    return None if isinstance(value, float) and not math.isfinite(value) else value
