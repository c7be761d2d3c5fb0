"""Gathers what was inferred about a run, and picks what of it the user has to be warned of.

Every inference is kept for `--explain`. Only one that is a guess, and bears on what the run shows,
becomes a problem. A doubt about a console is dropped if an exact log has the run's curves anyway.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence

import numpy as np

from trainwatch._formats import registry
from trainwatch._model import metrics
from trainwatch._model.corrections import STEP_ROLE
from trainwatch._model.curves import Numbering
from trainwatch._model.expressions import parse_derivation
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.launch_span import Crash
from trainwatch._model.log import Log
from trainwatch._model.problem import Problem, ProblemKind
from trainwatch._model.roles import PENALTIES, Roles, is_whole_loss, rival_losses
from trainwatch._model.run import ObservedRun
from trainwatch._model.series import NO_STEP
from trainwatch._model.training import Training
from trainwatch._runs import doubts
from trainwatch._runs.launches import LogSlice

_INEXACT = {
    Numbering.ESTIMATED: "its lines carry no exact step, so their steps are estimated",
    Numbering.POSITIONAL: "its lines carry no step, so their positions stand in for steps",
}
# Such a term is traded against the main loss, so it rises in a healthy run.
_PENALTIES = PENALTIES | {"l1", "l2"}
_TO_COUNT = (
    "--pattern with a (?P<step>\\d+) group, or --role step=METRIC, if its lines have a count"
)


def of_logs(parts: Sequence[LogSlice]) -> Iterator[Inference]:
    """Yields how each log was read, and where a later launch cut it."""
    redundant = _redundant(parts)
    for part in parts:
        for inference in (*part.log.inferences, *doubts.of_log(part.log)):
            if inference.certainty is Certainty.GUESSED and part.log in redundant:
                inference = inference._replace(certainty=Certainty.INFERRED, hint=None)
            yield inference
        if part.reason:
            yield part.reason


def of_roles(run: ObservedRun) -> Iterator[Inference]:
    """Explains the roles that names alone do not settle."""
    known = run.roles
    if (name := known.value_loss) and known.is_value_loss_called_val(name):
        yield from () if run.given_role(name) else [_as_the_value_loss(name, known)]
    yield from _of_the_main_loss(run)
    yield from _of_the_validation_loss(run)


def _as_the_value_loss(name: str, known: Roles) -> Inference:
    """With no other sign of reinforcement learning, a policy may be imitating, and be validated."""
    conclusion = f"{name} is taken as the value loss, and not as a validation loss"
    found = Inference(Topic.ROLE, conclusion, f"it is logged together with {known.policy_loss}")
    if known.reward or known.eval_reward or known.entropy or known.kl:
        return found
    hint = f"--role value_loss={name}, or --role eval_loss={name}"
    return found._replace(certainty=Certainty.GUESSED, hint=hint)


def _of_the_validation_loss(run: ObservedRun) -> Iterator[Inference]:
    """Doubts a loss that may be only a term, as `val_kl_loss` is beside `val_total`."""
    name = run.roles.eval_loss
    if not name or run.given_role(name) or is_whole_loss(name):
        return
    totals = (n for n in run.series if run.is_evaluation(n) and "total" in metrics.words_of(n))
    whole = next((n for n in totals if len(metrics.words_of(n)) == 2), None)
    if whole and not run.series[whole].is_constant:
        conclusion = f"{name} is taken as the validation loss"
        evidence = f"it is called a loss; but {whole} may be the sum of which it is a term"
        hint = f"--role eval_loss={whole}, or --role eval_loss={name}"
        yield Inference(Topic.ROLE, conclusion, evidence, Certainty.GUESSED, hint)


def _of_the_main_loss(run: ObservedRun) -> Iterator[Inference]:
    """Explains the choice among losses that have an equal claim to be the main one.

    That is a guess which matters only if they tell different stories: one falls, and another rises.
    """
    main = run.get(run.roles.loss)
    if main is None or run.given_role(main.name) or metrics.is_adversarial(main.name):
        return
    # Other kinds of training are judged by a reward or a score, and not by one of their losses.
    rivals = rival_losses(run.series, main.name) if run.training is Training.SUPERVISED else []
    rivals = [name for name in rivals if _PENALTIES.isdisjoint(metrics.words_of(name))]
    conclusion = f"{main.name} is taken as the loss"
    if contrary := [
        name for name in rivals if doubts.trend_of(run.series[name]) * doubts.trend_of(main) < 0
    ]:
        evidence = f"it comes first; but {contrary[0]} has as good a name, and goes the other way"
        hint = f"--role loss={main.name}, or another"
        yield Inference(Topic.ROLE, conclusion, evidence, Certainty.GUESSED, hint)
    elif rivals:
        yield Inference(Topic.ROLE, conclusion, "it comes first among those with as good a name")


def problems_of(
    run: ObservedRun,
    parts: Sequence[LogSlice],
    inferences: Sequence[Inference],
    crash: Crash | None,
) -> tuple[Problem, ...]:
    """Returns the problems of a run's logs, its guesses, and the corrections it cannot meet."""
    redundant = _redundant(parts)
    found = [
        problem
        for part in sorted(parts, key=lambda part: part.log.key)
        for problem in part.log.problems
        if problem.kind is not ProblemKind.REPLACED
        or not (part.log in redundant or _is_outdone(part.log, parts))
    ]
    if run.series:
        found += _inexact_steps(parts)
    elif not crash:  # That is explanation enough.
        found += _without_metrics(parts)
    guesses = (one for one in inferences if one.certainty is Certainty.GUESSED)
    found += [guess.as_problem(str(run.path)) for guess in guesses]
    found += _unmet_corrections(run, [part.log for part in parts])
    return tuple(dict.fromkeys(found))


def _redundant(parts: Sequence[LogSlice]) -> set[Log]:
    """Returns the logs that are wholly superseded, or only print what a file has exactly."""
    counting = [part.log for part in parts if part.cut != NO_STEP and part.log.series]
    if not counting:
        return set()
    exact = {name for log in counting if not log.traits.is_console for name in log.series}
    used = (
        log
        for log in counting
        if not (log.traits.is_console and exact)
        or any(metrics.is_training_metric(name) and name not in exact for name in log.series)
    )
    return {part.log for part in parts}.difference(used)


def _is_outdone(log: Log, parts: Sequence[LogSlice]) -> bool:
    """Whether a more exact log has all of this one's results, for just as long."""
    results = [name for name in log.series if metrics.is_training_metric(name)]
    better = (p.log for p in parts if p.current and p.log.traits.precedence > log.traits.precedence)
    return any(
        results and all(name in other.series for name in results) and other.step == log.step
        for other in better
    )


def _inexact_steps(parts: Sequence[LogSlice]) -> list[Problem]:
    """Reports inexact steps only where no other log has the run's curves."""
    logs = [part.log for part in parts if part.log.series]
    if len(logs) != 1 or not logs[0].traits.is_console or logs[0].curves.numbering not in _INEXACT:
        return []
    [log] = logs
    if not (log.positional or log.traits.counts_training) and _has_even_epochs(log):
        return []  # Only the few batches after each epoch's last line are unknown.
    hint = "start the job with trainwatch-run" if log.traits.counts_training else _TO_COUNT
    cause = _INEXACT[log.curves.numbering]
    return [Problem(log.provenance.path, cause, ProblemKind.INEXACT, hint=hint)]


def _has_even_epochs(log: Log) -> bool:
    """Whether several epochs have passed, each with as many steps as the one before."""
    if (epochs := log.series.get("epoch")) is None:
        return False
    lengths = np.diff(epochs.steps[1:][epochs.values[1:] != epochs.values[:-1]])
    return len(lengths) > 1 and bool((lengths == lengths[0]).all())


def _without_metrics(parts: Sequence[LogSlice]) -> list[Problem]:
    log = next((p.log for p in parts if p.current and p.log.traits.is_console), None)
    if log is None:
        return []
    cause, hint = "no metric has been recognised in it", None
    if log.job:
        cause = f"{log.job.whereabouts}, where no metric has been recognised"
    if log.traits.counts_training:
        cause += "; printed values may be held back in a buffer, unless PYTHONUNBUFFERED=1"
    elif closest := registry.closest_line("\n".join(log.printout.tail).encode(errors="replace")):
        cause, hint = f"{cause}; the closest line is `{closest.text}`", closest.hint
    else:
        cause += "; a line such as `step 10 loss 0.52` would be"
    return [Problem(log.provenance.path, cause, ProblemKind.NO_METRICS, hint=hint)]


def _unmet_corrections(run: ObservedRun, logs: Sequence[Log]) -> Iterator[Problem]:
    corrections, path = run.corrections, str(run.path)
    met = {text for log in logs for text in log.met_corrections}
    # One of several patterns may be meant for another run, or for lines that are yet to come.
    prints_all = all(log.traits.is_console for log in logs)
    if corrections.patterns and prints_all and met.isdisjoint(corrections.patterns):
        yield Problem(path, "no --pattern finds a number in it", ProblemKind.UNMET_CORRECTION)
    derived = [parse_derivation(text).name for text in corrections.derive]
    for role, metric in corrections.roles if run.series else ():
        if metric in (met if role == STEP_ROLE else {*run.series, *derived}):
            continue
        cause, hint = "it has no such metric", None
        if role == STEP_ROLE and any(log.traits.counts_training for log in logs):
            cause = "its trainer names checkpoints by its own steps"
        elif metric in run.series:
            cause = "that is no whole number, or does not rise"
        elif nearest := difflib.get_close_matches(metric, run.series, 1):
            hint = f"--role {role}={nearest[0]}"
        cause = f"--role {role}={metric} is not applied, since {cause}"
        yield Problem(path, cause, ProblemKind.UNMET_CORRECTION, hint=hint)
