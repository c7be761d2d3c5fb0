"""The JSON report. Programs depend on it: fields may be added, never changed."""

from __future__ import annotations

import json
import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from trainwatch._analysis.contenders import Contender
from trainwatch._analysis.groups import groups_of
from trainwatch._analysis.places import own_part, place_of
from trainwatch._analysis.ranking import ranked, ranking_metric_for
from trainwatch._analysis.retention import Decision, decide
from trainwatch._analysis.timeline import durations_of, timeline_of
from trainwatch._analysis.verdict import verdict_of
from trainwatch._model.alert import SEVERITIES, Alert
from trainwatch._model.problem import Problem
from trainwatch._model.processes import Duty, Processes, Wait
from trainwatch._model.run import Allocation, Best, Run, Tracking
from trainwatch._model.samples import SampleTrack
from trainwatch._model.series import Series
from trainwatch._model.snapshot import Snapshot
from trainwatch._model.training import featured_in
from trainwatch._model.trial import Trial
from trainwatch._reports.comparison_fields import Relations, effect_fields
from trainwatch._reports.lead import doubts_text
from trainwatch._reports.retention_text import reason_text

SCHEMA = 1
_ALERT_FIELDS = ("rule", "severity", "active", "step", "raised_step", "message", "advice", "metric")
_TRACKER_FIELDS = ("id", "name", "project", "group", "note", "commit")
_CHECKPOINT_FIELDS = ("step", "epoch", "exists", "complete", "resumable")
_PROCESS_FIELDS = (
    "pid",
    "name",
    "state",
    "cpu_percent",
    "memory_bytes",
    "gpus",
    "gpu_memory_bytes",
)
_BRIEF_ALERT_FIELDS = ("rule", "severity", "step", "message")
# With its place in the ranking and in a group, a run stays under a kilobyte.
_BRIEF_BYTES, _BRIEF_TEXT = 870, 200
_MOST_LATEST, _FEWEST_LATEST = 6, 2


def dumps(document: object, indent: int | None = None) -> str:
    return json.dumps(_strict(document), indent=indent, allow_nan=False)


def report(
    snapshot: Snapshot, now: float, group_by: str | None = None, brief: bool = False
) -> dict[str, Any]:
    runs, by = snapshot.runs, ranking_metric_for(snapshot.runs)
    decisions = defaultdict[Run, list[Decision]](list)
    for decision in () if brief else decide(snapshot):
        decisions[decision.run].append(decision)
    grouped = groups_of(runs, group_by)
    groups = [one for one in ranked(runs, by, grouped) if one.is_group] if grouped else []
    order = ranked(runs, by)
    relations, baseline = Relations(snapshot, by), snapshot.baseline
    return {
        "schema": SCHEMA,
        "runs": [
            _brief(run, now) if brief else _run_fields(run, now, decisions[run]) | relations.of(run)
            for run in runs
        ],
        "ranking": {
            "metric": by.quantity,
            "direction": by.direction,
            "x": by.axis,
            "runs": [one.name for one in order],
            "note": doubts_text(order, by, lambda one: one.name) or None,
        },
        "baseline": baseline and baseline.name,
        **({} if brief else {"effects": effect_fields(runs, by)}),
        "groups": list(map(_group, groups)),
        "problems": list(map(_problem, snapshot.problems)),
    }


def dumps_briefly(document: dict[str, Any]) -> str:
    """A line for each run."""
    runs = ",\n".join(map(dumps, document["runs"]))
    rest = dumps({name: value for name, value in document.items() if name != "runs"})
    return f'{{"runs": [\n{runs}\n], {rest[1:]}'


def alert_fields(alert: Alert) -> dict[str, Any]:
    return {name: getattr(alert, name) for name in _ALERT_FIELDS}


def ending_fields(run: Run) -> dict[str, Any] | None:
    crash = run.crash
    if crash is None:
        return None
    return {"cause": crash.cause.value, "message": crash.message, "rank": crash.rank}


def _essentials(run: Run, now: float) -> dict[str, Any]:
    return {
        "name": run.name,
        "path": str(run.path),
        "host": run.host,
        "status": run.public_status,
        "verdict": verdict_of(run).text,
        "step": run.step,
        "max_steps": run.max_steps,
        "epoch": run.epoch,
        "max_epochs": run.max_epochs,
        "eta_seconds": run.eta(now),
        "steps_per_second": run.timing.steps_per_second,
        "data_age_seconds": None if run.timing.is_undated else max(now - run.timing.updated, 0.0),
        "best": _best(run.best) if run.best else None,
    }


def _brief(run: Run, now: float) -> dict[str, Any]:
    """The gravest alerts first. To fit, they lose their messages, and then the slightest go."""
    fields = {
        n: float(f"{v:.4g}") if type(v) is float else v for n, v in _essentials(run, now).items()
    }
    fields["verdict"] = textwrap.shorten(str(fields["verdict"]), _BRIEF_TEXT, placeholder=" ...")
    fields["latest"] = latest = _latest(run)
    active = sorted(run.active_alerts, key=lambda alert: -SEVERITIES.index(alert.severity))
    fields["alerts"] = alerts = [
        {name: getattr(a, name) for name in _BRIEF_ALERT_FIELDS} for a in active
    ]
    if len(dumps(fields)) > _BRIEF_BYTES:
        for alert in alerts:
            alert["message"] = textwrap.shorten(alert["message"], _BRIEF_TEXT, placeholder=" ...")
    while len(latest) > _FEWEST_LATEST and len(dumps(fields)) > _BRIEF_BYTES:
        latest.popitem()
    for alert in reversed(alerts):
        if len(dumps(fields)) > _BRIEF_BYTES:
            alert["message"] = None
    while len(alerts) > 1 and len(dumps(fields)) > _BRIEF_BYTES:
        alerts.pop()
    return fields


def _latest(run: Run) -> dict[str, float]:
    """Returns the last values of the main metrics, the most telling first."""
    roles = run.roles
    main = (
        *run.by_prominence[:1],
        run.best.metric if run.best else None,
        roles.eval_loss,
        run.main_score,
        *featured_in(run.training, roles),
        roles.loss,
        roles.grad_norm,
        roles.learning_rate,
    )
    names = list(dict.fromkeys(name for name in main if name and name in run.series))
    return {name: float(f"{run.series[name].last.value:.6g}") for name in names[:_MOST_LATEST]}


def _job(job: Allocation, now: float) -> dict[str, Any]:
    told = {
        name: getattr(job, name) or None for name in ("scheduler", "id", "state", "node", "reason")
    }
    return {**told, "seconds_left": job.seconds_left(now)}


def _processes(processes: Processes) -> list[dict[str, Any]]:
    entries = []
    for member in processes.members:
        seen = processes.sighting_of(member.pid)
        stack = own_part(seen.stack) if seen else []
        entries.append(
            {
                **{name: getattr(member, name) for name in _PROCESS_FIELDS},
                "role": member.duty.value,
                "works_for": member.owner,
                # A worker's is null, so that each rank is in the list once.
                "rank": member.rank if member.duty is Duty.TRAINER else None,
                "where": place_of(seen).label if seen and stack else None,
                "waits_on": seen.wait.value if seen and seen.wait is not Wait.UNKNOWN else None,
                "stack": [f"{frame.function} ({frame.file}:{frame.line})" for frame in stack],
            }
        )
    return entries


def _tracker(tracking: Tracking) -> dict[str, Any]:
    told = {name: getattr(tracking, name) or None for name in _TRACKER_FIELDS}
    return {**told, "tags": list(tracking.tags)}


def _trial(trial: Trial) -> dict[str, Any]:
    return {
        "study": trial.study or None,
        "number": trial.number,
        "state": trial.state.value,
        "feasible": trial.is_feasible,
        "objectives": [objective._asdict() for objective in trial.objectives],
    }


def _group(group: Contender) -> dict[str, Any]:
    score, step, position = group.last, group.reach_step, group.reach
    if group.has_ended:
        score, step, position = group.best, group.best_step, group.best_position
    mean, deviation = score or (None, None)
    runs = [run.name for run in group.runs]
    return {
        "name": group.name,
        "runs": runs,
        "step": step,
        "x": position,
        "mean": mean,
        "std": deviation,
    }


def _run_fields(run: Run, now: float, decisions: Sequence[Decision]) -> dict[str, Any]:
    _, total, downtime = durations_of(run)
    return {
        **_essentials(run, now),
        "silent": run.status == "silent",
        "ending": ending_fields(run),
        "kind": run.training.value,
        "labels": list(run.labels),
        "note": run.note or None,
        "hidden": run.notes.is_hidden,
        "job": _job(run.job, now) if run.job else None,
        "processes": _processes(run.processes or Processes()),
        "connected": not run.is_cut_off,
        "sources": [{"path": source.path, "format": source.format} for source in run.sources],
        "metrics": {name: _metric(run.series[name]) for name in run.metric_names},
        "summary": dict(run.summary),
        "config": dict(run.config),
        "checkpoints": [entry for decision in decisions for entry in _checkpoint_parts(decision)],
        "unplaced_models": [model.path for model in run.unplaced_models],
        "samples": [_sample(track) for track in run.samples],
        "tracker": _tracker(run.tracking) if run.tracking else None,
        "trial": _trial(run.trial) if run.trial else None,
        "alerts": [alert_fields(alert) for alert in run.alerts],
        "timeline": [moment._asdict() for moment in timeline_of(run)],
        "total_seconds": total,
        "downtime_seconds": downtime,
        "problems": list(map(_problem, run.problems)),
    }


def _problem(problem: Problem) -> dict[str, str | None]:
    return {
        "path": problem.path,
        "message": problem.message,
        "kind": problem.kind.value,
        "hint": problem.hint,
    }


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
        **({"checkpoint_is_guess": True} if best.checkpoint and best.checkpoint.guess else {}),
        "direction": best.direction,
        "direction_is_guess": best.is_guess,
    }


def _checkpoint_parts(decision: Decision) -> Iterator[dict[str, Any]]:
    """An entry for each of its files or folders."""
    checkpoint = decision.checkpoint
    for part in checkpoint.parts:
        yield {
            **part._asdict(),
            **{name: getattr(checkpoint, name) for name in _CHECKPOINT_FIELDS},
            "integrity": checkpoint.integrity.value if checkpoint.exists else None,
            "part_of": checkpoint.path,
            "value": decision.value,
            "rank": decision.rank,
            "keep": decision.keep,
            "reason": reason_text(decision.ground),
            "reason_code": decision.ground.reason.value,
            "reason_subject": decision.ground.subject or None,
        }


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
