"""This module has the phrases about a run that the screen and the text reports share."""

from __future__ import annotations

import time

from trainwatch._analysis.timeline import durations_of
from trainwatch._model import metrics
from trainwatch._model.alert import Alert, Severity
from trainwatch._model.metrics import Direction
from trainwatch._model.run import Run
from trainwatch._model.status import Status
from trainwatch._monitor.events import Event
from trainwatch._text.formatting import duration, number

# Younger data is just called "under 2s old". An age that flickered would cost redraws.
FRESH_SECONDS = 2
# None of these is a tick, which only the verdict on a healthy run gets.
STATUS_MARKS: dict[Status, str] = {
    "running": "●",
    "queued": "◌",
    "stalled": "◐",
    "silent": "○",
    "stopped": "■",
    "failed": "✗",
    "finished": "⚑",
}
SEVERITY_MARKS: dict[Severity, str] = {"info": "i", "warning": "!", "critical": "!!"}
LOOKED_FOR = (
    "trainer_state.json, TensorBoard events, W&B, MLflow, trackio or Optuna runs, console logs, "
    "notebooks, JSON Lines, CSV, JSON histories and checkpoint summaries"
)
NO_JOBS = "no training job of yours is running on this machine"
WAYS_TO_GO_LIVE = (
    ("tmux", "start the job in a tmux pane"),
    ("trainwatch-run python train.py ...", "or through the launcher"),
    ("callbacks=[trainwatch.TrainwatchCallback()]", "or add the callback"),
    ("--report_to tensorboard", "or let Trainer write events"),
    ("trainwatch DIR --log FILE", "or attach the job's console log"),
)


def step_text(run: Run) -> str:
    total = f"/{run.max_steps:,}" if run.max_steps else ""
    return f"step {'?' if run.step is None else format(run.step, ',')}{total}"


def progress_text(run: Run) -> str:
    return "" if run.progress is None else f"{int(run.progress * 100)}%"


def epoch_text(run: Run) -> str:
    """Formats the epoch, and the planned total unless that contradicts the run's progress."""
    if run.epoch is None:
        return ""
    text = f"epoch {number(run.epoch, 3 if run.epoch < 100 else 5)}"
    total = run.plan.epochs
    if total and run.progress:
        agrees = abs(run.epoch / total - run.progress) < 0.1 + 1 / total
        if agrees and run.epoch <= total + 0.01:
            text += f"/{number(total)}"
    elif run.progress is None and run.max_epochs and run.epoch <= run.max_epochs:
        text += f"/{run.max_epochs:,}"  # Nothing else says how far the run is.
    return text


def rate_text(run: Run) -> str:
    rate = run.timing.steps_per_second
    if rate is None:
        return "" if run.ended or run.status == "queued" else "rate unknown"
    return f"{number(rate, 3)} steps/s" if rate >= 0.5 else f"{number(1 / rate, 3)} s/step"


def _logged_training_seconds(run: Run) -> float | None:
    """Returns the training time that the trainer logged at its end, if it did."""
    for name, seconds in run.summary.items():
        if metrics.is_runtime(name) and not run.is_evaluation(name):
            return seconds
    return None


def _took_text(run: Run) -> str:
    """Says how long an ended run took. A trainer's own total covers only its last launch."""
    logged = _logged_training_seconds(run)
    training, total, downtime = durations_of(run)
    is_one_launch = len(run.launches) <= 1 and not run.resumes
    took = (logged or total) if is_one_launch else total
    if not took and training and 0 < training < 1e9:
        return f"trained for {duration(training)}"
    if not (took and 0 < took < 1e9):
        return f"its last launch took {duration(logged)}" if logged and 0 < logged < 1e9 else ""
    return f"took {duration(took)}" + (f", {duration(downtime)} of it down" if downtime else "")


def eta_text(run: Run, now: float) -> str:
    """Says when a run will finish, or how long it took if it has ended."""
    if run.ended:
        return _took_text(run)
    eta = run.eta(now)
    if run.status in ("silent", "queued") or run.is_cut_off:
        return ""
    if eta is None or eta > 1e9:
        return "ETA unknown"
    if eta < 1:
        return "ETA due"
    when = time.strftime("%H:%M" if eta < 72000 else "%b %d %H:%M", time.localtime(now + eta))
    return f"ETA {duration(eta)} ({when})"


def age_text(run: Run, now: float) -> str:
    """Says how old the newest data is, and where it came from or why it may be stale."""
    seconds = now - run.timing.updated
    if run.timing.is_undated:
        age = "data of unknown age"
    elif seconds < FRESH_SECONDS:
        age = f"data under {duration(FRESH_SECONDS)} old"
    else:
        age = f"data {duration(seconds)} old"
    if run.is_cut_off:
        return f"{age}, no link to {run.far_end}"
    if run.job and not run.sources:
        return ""
    if run.timing.checkpoints_only and not run.ended:
        return f"{age}, updates only at saves"
    return f"{age}, from {run.timing.freshest}"


def job_text(run: Run, now: float) -> str:
    """Describes a run's Slurm job, as in `job 4211 running on node7, 2h left`."""
    if (job := run.job) is None:
        return ""
    left = job.seconds_left(now)
    if job.node:
        where = f" on {job.node}"
    else:
        where = f" ({job.reason})" if job.reason else ""
    return f"job {job.id} {job.state}{where}" + ("" if left is None else f", {duration(left)} left")


def notes_text(run: Run) -> str:
    """Returns a run's labels and its note in one line, as in `#baseline new tokenizer`."""
    labels = (f"#{label}" for label in run.labels)
    return " ".join([*labels, " / ".join(run.note.splitlines())]).strip()


def ranking_text(metric: str, direction: Direction) -> str:
    return f" · by {metric}, {'lower' if direction == 'min' else 'higher'} is better"


def alert_text(alert: Alert) -> str:
    return f"{alert.title}: {alert.message}"


def event_text(event: Event) -> str:
    if event.alert is None:
        return f"{event.run.status} at {step_text(event.run)}"
    if event.kind in ("resolved", "relapsed"):
        return f"{event.kind}: {event.alert.rule} from step {event.alert.step:,}"
    return f"{event.alert.severity}: {event.alert.rule}: {event.alert.message}"
