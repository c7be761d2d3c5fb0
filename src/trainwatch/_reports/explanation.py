"""How a run was read, with the reason for each conclusion. `--explain` and Details both show it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from trainwatch._model.checkpoint import Checkpoint, Integrity
from trainwatch._model.inference import Certainty, FileNote, Inference, Topic
from trainwatch._model.problem import ProblemKind
from trainwatch._model.run import Run
from trainwatch._model.snapshot import Snapshot
from trainwatch._model.status import StatusReason
from trainwatch._reports.retention_text import explanation
from trainwatch._text.formatting import duration, listing, number
from trainwatch._text.spans import Line, plain, wrap

_TOPIC_WIDTH = max(len(topic.value) for topic in Topic) + 2
_NO_LEAD = (" " * _TOPIC_WIDTH, "")
_STATUS_EVIDENCE = {
    StatusReason.RECENT_DATA: "its last data came {age} ago",
    StatusReason.STREAM_ENDED: "the stream that brought its log has ended, with no end on record",
    StatusReason.CRASH: "its log ends in a crash",
    StatusReason.END_MARK: "its log records the end of training",
    StatusReason.END_MARK_TOO_EARLY: "it was told to stop well short of its total",
    StatusReason.LAST_STEP: "it has reached its total",
    StatusReason.INTERRUPT: "its log shows that it was interrupted, or that another run took over",
    StatusReason.PRUNED: "its study has pruned it",
    StatusReason.STARTING: "its process began after its last data, and has yet to log",
    StatusReason.UNKNOWN_PACE: "nothing shows an end, though nothing has come for {age}",
    StatusReason.MAY_BE_PAUSED: "its job is alive, and may have paused to evaluate or to save",
    StatusReason.FINAL_MODEL: "its final model was saved after its last data",
    StatusReason.PLAN_COMPLETE: "it is silent, and has done all that it had planned",
    StatusReason.LAST_WORD: "it is silent, after a line that reads like its last",
    StatusReason.EARLY_STOP: "it ends at an evaluation past its best, as early stopping does",
    StatusReason.PROCESS_GONE: "its process has gone, and its log would not show an end",
    StatusReason.NO_PROCESS: "its last data came {age} ago; no process here could be its job",
    StatusReason.LONG_SILENCE: "nothing has come for {age}, and no process of it is known",
    StatusReason.SILENCE: "nothing has come for {age}, and its log would not show an end",
    StatusReason.SILENT_PROCESS: "its process is alive, but nothing has come for {age}",
    StatusReason.IDLE_PROCESS: "its process uses no CPU, and nothing has come for {age}",
    StatusReason.MISSING_END_MARK: "nothing has come for {age}, and an end would have shown",
    StatusReason.MISSING_PROCESS: "nothing has come for {age}; no process here could be its job",
    StatusReason.DIED: "its process has gone with work left, and no end of training is on record",
    StatusReason.ABANDONED: "nothing has come for {age}, with work left and no end on record",
    StatusReason.SCHEDULER: "the scheduler says that its job is {job}",
}
_INTEGRITY = {
    Integrity.WHOLE: ("whole", "its writer's mark, or the size of the others, vouches for each"),
    Integrity.UNCHECKED: ("unchecked", "there is nothing to compare each with"),
    Integrity.UNKNOWN: ("unchecked", "the files are of no known layout"),
    Integrity.HOLLOW: ("of no use", "the weights are gone"),
    Integrity.TORN: ("incomplete", "a file is missing or short"),
}


def explained(snapshot: Snapshot, now: float, width: int) -> Iterator[str]:
    """Yields the text of `--explain`."""
    if snapshot.files:
        base = _common_folder([note.path for note in snapshot.files])
        yield f"Files in {base}" if base else "Files"
        yield from (f"  {plain(line)}" for line in file_lines(snapshot.files, base, width - 2))
    for run in snapshot.runs:
        yield ""
        yield f"Run {run.name}"
        yield from (f"  {plain(line)}".rstrip() for line in reason_lines(run, now, width - 2))
        for problem in run.problems:
            if problem.kind is not ProblemKind.GUESS:
                text = f"{_near(problem.path, folder_of(run))}: {problem.with_hint}"
                lead = "  Problem".ljust(_TOPIC_WIDTH + 2), ""
                yield from map(plain, wrap(text, width, lead=lead))


def folder_of(run: Run) -> str:
    """Returns a run's own folder, or the one that it shares if its path is that of a log."""
    is_a_log = any(source.path == str(run.path) for source in run.sources)
    return str(
        run.path.parent if is_a_log and run.path.suffix and run.path.is_absolute() else run.path
    )


def places_of(run: Run) -> tuple[str, ...]:
    """Returns the paths, on its own machine, beneath which a run's files lie."""
    return tuple(dict.fromkeys([folder_of(run), *(source.path for source in run.sources)]))


def file_lines(notes: Iterable[FileNote], base: str, width: int) -> list[Line]:
    """Returns a paragraph for each file: `+` marks those that are used, and `-` the others."""
    lines: list[Line] = []
    for note in notes:
        name = _near(note.path, base)
        if note.others:
            name += f", like {note.others:,} more,"
        mark, style = ("+ ", "") if note.is_used else ("- ", "dim")
        lines += wrap(f"{name} {note.text}", width, style, (mark, style))
        if note.hint:
            lines += wrap(f"Try {note.hint}", width, "accent", ("  ", ""))
    return lines


def reason_lines(run: Run, now: float, width: int, most: int | None = None) -> list[Line]:
    """Returns a run's inferences by topic, with at most `most` paragraphs for each."""
    found = [*_of_logs(run), *run.inferences, *_of_roles(run), *_of_launches(run)]
    found += [*_of_checkpoints(run), _of_status(run, now)]
    lines: list[Line] = []
    for topic in Topic:
        paragraphs = _paragraphs(run, (one for one in found if one.topic is topic))
        for index, (text, inference) in enumerate(paragraphs[:most]):
            lead = ("" if index else topic.value).ljust(_TOPIC_WIDTH), "dim"
            is_guess = inference.certainty is Certainty.GUESSED
            lines += wrap(text, width, "warning" if is_guess else "", lead)
            if inference.hint:
                lines += wrap(f"To correct it: {inference.hint}", width, "accent", _NO_LEAD)
        if most and len(paragraphs) > most:
            more = f"--explain lists {len(paragraphs) - most:,} more."
            lines += wrap(more, width, "dim", _NO_LEAD)
    return lines


def _paragraphs(run: Run, inferences: Iterable[Inference]) -> list[tuple[str, Inference]]:
    """Says each thing once, however many logs it is true of, and the guesses first."""
    paths: dict[Inference, list[str]] = {}
    for inference in sorted(inferences, key=lambda one: one.certainty is not Certainty.GUESSED):
        paths.setdefault(inference._replace(path=""), []).append(inference.path)
    found = []
    for inference, logs in paths.items():
        names = [path for path in dict.fromkeys(logs) if path]
        names[:2] = [_log_name(run, path) for path in names[:2]]
        text = f"{inference.text}."
        if names and (len(run.sources) > 1 or inference.topic is Topic.JOIN):
            text = f"{'Each of ' if len(names) > 1 else ''}{listing(names, 2)}: {text}"
        if inference.certainty is Certainty.GUESSED:
            text = f"A guess. {text}"
        found.append((text, inference))
    return found


def _log_name(run: Run, path: str) -> str:
    """Returns a log's file name, with its folders only if another of the run's has that name."""
    name = os.path.basename(path)
    is_shared = sum(source.path.endswith(os.sep + name) for source in run.sources) > 1
    return _near(path, folder_of(run)) if is_shared else name


def _of_logs(run: Run) -> Iterator[Inference]:
    if len(run.sources) == 1 and all(one.topic is not Topic.JOIN for one in run.inferences):
        name = os.path.basename(run.sources[0].path)
        yield Inference(
            Topic.JOIN, f"{name} is its only log", "no other was found to be this job's"
        )


def _of_roles(run: Run) -> Iterator[Inference]:
    cast = {role: name for role, name in run.roles._asdict().items() if name}
    given = {role: name for role, name in cast.items() if run.given_role(name) == role}
    by_name = {role: name for role, name in cast.items() if role not in given}
    for roles, evidence in ((given, "you said so"), (by_name, "the names say so")):
        if roles:
            conclusion = ", ".join(f"{role}={name}" for role, name in roles.items())
            yield Inference(Topic.ROLE, conclusion, evidence)
    if run.series and not cast:
        hint = "--role loss=METRIC, or another role"
        yield Inference(Topic.ROLE, "No metric has a role", "no name tells one", hint=hint)


def _of_launches(run: Run) -> Iterator[Inference]:
    if len(run.launches) == 1:
        yield Inference(Topic.LAUNCH, "It was launched once", "no log shows another start")
    elif run.launches:
        starts = [f"{launch.first_step or 0:,}" for launch in run.launches]
        conclusion = f"It was launched {len(starts):,} times"
        yield Inference(
            Topic.LAUNCH, conclusion, f"its logs show starts at steps {listing(starts, 6)}"
        )


def _of_checkpoints(run: Run) -> Iterator[Inference]:
    if not run.checkpoints:
        why = "nothing in its folder can be told to be a checkpoint of this run"
        yield Inference(Topic.CHECKPOINT, "It has none", why)
    alike: dict[tuple[str, str], list[Checkpoint]] = {}
    for checkpoint in run.checkpoints:
        for finding in _findings(checkpoint):
            alike.setdefault(finding, []).append(checkpoint)
    for (conclusion, evidence), found in alike.items():
        names = listing([os.path.basename(checkpoint.path) for checkpoint in found], 2)
        yield Inference(Topic.CHECKPOINT, f"{names}: {conclusion}", evidence)
    if best := run.best:
        extreme = "lowest" if best.direction == "min" else "highest"
        objective = run.trial.objective(best.metric) if run.trial else None
        if objective and objective.value is not None:
            conclusion = f"Its {best.metric} counts as {number(best.value)}"
            yield Inference(Topic.CHECKPOINT, conclusion, "the trial returned that to its study")
            return
        if best.is_asked_for:
            evidence = "you asked for that metric"
        elif best.is_direction_given:
            evidence = "the trainer's settings, or its role, choose by that metric"
        else:
            evidence = "that is its main result"
        conclusion = f"The best step is {best.step:,}, with the {extreme} {best.metric}"
        yield Inference(Topic.CHECKPOINT, conclusion, evidence)


def _findings(checkpoint: Checkpoint) -> Iterator[tuple[str, str]]:
    """Yields what is known of a checkpoint, as conclusions with their evidence."""
    if not checkpoint.exists:
        yield "on record only", "a log names what is not on disk"
        return
    if checkpoint.is_estimated:
        yield "placed by its number, score or time", "the name does not say that it is a step"
    else:
        yield "placed exactly", "the name, or a log, gives the step"
    yield _INTEGRITY[checkpoint.integrity]
    if checkpoint.doubt:
        evidence = explanation(checkpoint.doubt).rstrip(".")
        yield "never spare", evidence[:1].lower() + evidence[1:]


def _of_status(run: Run, now: float) -> Inference:
    age = "an unknown time" if run.timing.is_undated else duration(max(now - run.timing.updated, 0))
    evidence = _STATUS_EVIDENCE[run.status_reason].format(age=age, job=run.job and run.job.state)
    if run.crash:
        evidence += f": {run.crash.message}"
    if run.timing.patience and not run.ended:
        evidence += f"; a silence of up to {duration(run.timing.patience)} is normal for it"
    elif run.status == "running":
        evidence += "; its pace is unknown, so a stall cannot be judged"
    if run.pids:
        evidence += f"; its process is {min(run.pids)}"
    return Inference(Topic.STATUS, f"It is {run.status}", evidence)


def _common_folder(paths: Sequence[str]) -> str:
    """Returns the folder that all the files are in, on one machine, or nothing if there is none."""
    folders = [path.split(os.sep)[:-1] for path in paths if re.match(r"(\S+:)?/", path)]
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    return os.sep.join(names[0] for names in shared)


def _near(path: str, folder: str) -> str:
    if path == folder:
        return os.path.basename(path)
    return path.removeprefix(folder + os.sep) if folder else path
