"""Judges the logs that no rule has joined to the run whose folder they lie in.

Most are other jobs' logs, and rightly runs of their own. But a job leaves more than its curves:

    metrics.csv             The run.
    per_image_scores.csv    A report, whose rows are no steps. It is left out.
    rewards.csv             It may be this job's or another's, so it is a run with a guess.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from trainwatch._model import metrics
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import Log
from trainwatch._runs.matching.epoch_means import job_of
from trainwatch._runs.matching.facts import MatchedRun

_BY_EXAMPLE = re.compile(
    r"(?i)(?<![a-z])(predictions?|per[-_](batch|image|sample|case|example|file|patient))(?![a-z])"
)
_REPORT = re.compile(r"(?i)(?<![a-z])(report|(test|eval\w*|val\w*)[-_]results?)(?![a-z])")
_ONE_JOB_SECONDS = 600.0
_MOST_RUNS = 16
_LEAST_POINTS = 2


def with_lone_logs_judged(runs: Sequence[MatchedRun]) -> tuple[list[MatchedRun], dict[str, str]]:
    """Returns the runs of a folder, and the reason for leaving out each report, by its key."""
    trainings = [run for run in runs if _trains(run)] if 1 < len(runs) <= _MOST_RUNS else []
    kept, hidden = list[MatchedRun](), dict[str, str]()
    for run in runs:
        log = run.logs[0]
        others = [one for one in trainings if one is not run] if _is_lone(run) else []
        if others and _is_a_report(log, others):
            hidden[log.key] = "it is called like a report, and has no loss and no epoch"
        elif host := next((one for one in others if _may_be_of(run, one)), None):
            kept.append(run._replace(reasons=(*run.reasons, _doubt(log, host.logs[0]))))
        else:
            kept.append(run)
    return kept, hidden


def _trains(run: MatchedRun) -> bool:
    return any(len(log.loss or ()) >= _LEAST_POINTS for log in run.logs)


def _is_lone(run: MatchedRun) -> bool:
    """Whether it is one file, which neither the user nor a job has vouched for."""
    log = run.logs[0]
    source = log.provenance
    is_known = source.named or source.attached or log.job or log.tracking or log.traits.framework
    return len(run.logs) == 1 and bool(log.series) and not (is_known or log.run_id or run.fold)


def _is_a_report(log: Log, trainings: Sequence[MatchedRun]) -> bool:
    """One that has a row for each of a training's epochs may be that one's validation."""
    name = log.file_name
    is_called_so = _BY_EXAMPLE.search(name) or (log.positional and _REPORT.search(name))
    if log.loss or "epoch" in log.series or log.traits.counts_episodes or not is_called_so:
        return False
    longest = max(log.series.values(), key=len)
    is_by_one = longest.last.step - longest.first.step < len(longest)
    curves = (one for run in trainings for member in run.logs for one in member.series.values())
    return is_by_one and all(len(one) != len(longest) for one in curves)


def _may_be_of(lone: MatchedRun, run: MatchedRun) -> bool:
    """Whether a log has other metrics than a run, and neither a name nor a time of its own."""
    log = lone.logs[0]
    own_words = {word for name in log.series for word in metrics.words_of(name)}
    is_named_alike = any(job_of(log) - own_words <= job_of(other) for other in run.logs)
    # With no loss and no split of its own, it is likely of the training that is just as long.
    may_train = log.loss or any(map(metrics.names_a_split, log.series))
    is_its_scores = not may_train and any(other.step == log.step for other in run.logs)
    written = max(other.provenance.modified for other in run.logs)
    if not (is_named_alike or is_its_scores):
        return False
    if abs(log.provenance.modified - written) > _ONE_JOB_SECONDS:
        return False
    for names in (other.series.keys() for other in run.logs):
        if 2 * len(names & log.series.keys()) > len(names | log.series.keys()):
            return False  # One script has been run twice.
    # Of two trainings, only the poorer is doubted.
    return not _trains(lone) or _richness(lone) < _richness(run)


def _richness(run: MatchedRun) -> tuple[bool, bool, str]:
    evaluates = any(metrics.is_score(name) for log in run.logs for name in log.series)
    return evaluates, not all(log.traits.is_console for log in run.logs), run.logs[0].key


def _doubt(log: Log, host: Log) -> Inference:
    return Inference(
        Topic.JOIN,
        f"It is taken for a run of its own, though the job of {host.file_name} may have written it",
        "they were written together in one folder, but have no values in common",
        Certainty.GUESSED,
        "give each job a folder, or name each file after its job",
        log.provenance.path,
    )
