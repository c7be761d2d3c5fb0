"""Works out a run's launches from its logs. A launch is one start of the job.

`cut_superseded_logs` decides which logs a later launch has superseded, and from which step.
`launches_of` lists the launches for the timeline, each once, however many logs record it.
"""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainwatch._model import metrics
from trainwatch._model.curves import Numbering, times_from
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.launch_span import Ending, LaunchSpan
from trainwatch._model.log import Log
from trainwatch._model.series import END_OF_STEPS, NO_STEP, Series
from trainwatch._runs.matching.values import compare, compare_series
from trainwatch._runs.same_launch import Place, places_of

# The logs of one launch stop being written within this long of each other.
TOGETHER_SECONDS = 60.0


class LogSlice(NamedTuple):
    """A log, of which only the points before the step `cut` count."""

    log: Log
    cut: int
    # False if a later launch has begun, so that this one's ending and progress are history.
    current: bool
    # Which launch that is, and why it is a later one.
    reason: Inference | None = None
    # Where it stands among the files of its launch, if that wrote several of its kind.
    place: Place | None = None


def stem_of(log: Log) -> tuple[str, str]:
    """Returns a key that `job.out` shares with `job.err`, and `rank0.log` with `rank1.log`."""
    folder, name = os.path.split(log.provenance.path)
    return folder, re.sub(
        r"out(put)?|err(or)?|(?<=rank|node)[-_.]?\d+", "", os.path.splitext(name)[0]
    )


def cut_superseded_logs(logs: Sequence[Log]) -> list[LogSlice]:
    """Returns how much of each log counts: the most exact log first, and of equals the newest.

    Suppose that a job dies at step 700, and is resumed from its checkpoint of step 500:

        log          losses at     cut            current
        first.log    10 to 700     510            no
        second.log   510 to 900    END_OF_STEPS   yes

    Had the second launch started from scratch, the first log's cut would be NO_STEP, and none of it
    would count. Being written later is not enough to supersede a log: see `_why_follows`.
    """
    if len(logs) == 1:
        return [LogSlice(logs[0], END_OF_STEPS, current=True)]
    launches = _Launches(logs)
    followers = {log: found for log in logs if (found := launches.earliest_after(log))}
    followers = _evaluations_beside(followers, logs) | followers
    has_ranks = any(place.rank for place in launches.places.values())
    disputed = _disputed_score([n for n in logs if n not in followers]) if has_ranks else None
    parts = []
    for log in logs:
        later, why = followers.get(log, (None, ""))
        place = launches.places.get(log)
        cut, reason = END_OF_STEPS, _as_a_rank(log, place, disputed)
        if later:
            cut = _first_step_of(later)
            reason = Inference(Topic.LAUNCH, _conclusion(later, cut), why, path=log.provenance.path)
        if (log.loss and cut <= log.loss.first.step) or _is_totals(log, logs):
            cut = NO_STEP
        if not (later or place) and _scores_again(log, logs):
            cut = NO_STEP
        parts.append(LogSlice(log, cut, later is None, reason, place))
    # Whichever rank happened to write last, it is always the first that is shown.
    ends = defaultdict[int, float](float)
    for log, place in launches.places.items():
        ends[place.launch] = max(ends[place.launch], log.written)

    def turn(part: LogSlice) -> tuple[int, float, int, float]:
        log, place = part.log, part.place
        ended = ends[place.launch] if place else log.written
        return -log.traits.precedence, -ended, place.rank if place else 0, -log.written

    return sorted(_with_folds_doubted(parts), key=turn)


def _evaluations_beside(
    followers: Mapping[Log, tuple[Log, str]], logs: Sequence[Log]
) -> dict[Log, tuple[Log, str]]:
    """Returns what supersedes each file of evaluations, which is what supersedes its training."""
    timed = [log for log in logs if log.evaluation_only and log.launch.last_wall_time]
    found: dict[Log, tuple[Log, str]] = {}
    for old, (new, _) in followers.items() if timed else ():
        began, followed = _began(old), _began(new)
        if old.evaluation_only or began is None or followed is None:
            continue
        for log in timed:
            # The new launch may evaluate before it trains, so the nearer of the two has the file.
            is_beside = began <= log.written and (_began(log) or 0) < (old.written + followed) / 2
            if is_beside and log.written < followed and log.traits.family == old.traits.family:
                rivals = [found[log]] if log in found else []
                own = new, f"that began after it, and supersedes {old.file_name}"
                found[log] = min([*rivals, own], key=lambda one: _first_step_of(one[0]))
    return found


def _scores_again(log: Log, logs: Sequence[Log]) -> bool:
    """Whether a later script has scored a model once, at a step that has its score already."""
    if not (log.evaluation_only and log.launch.last_wall_time and log.traits.family):
        return False
    if any(len(series) > 1 for series in log.series.values()):
        return False
    trained = max((other.written for other in logs if other.loss), default=log.written)
    began = max((_began(other) or 0 for other in logs if other.loss), default=0)
    earlier = [other for other in logs if began <= other.written < log.written]
    return trained < log.written and any(
        len(other.series[name].between(series.last.step, series.last.step))
        for name, series in log.series.items()
        for other in earlier
        if name in other.series
    )


def _with_folds_doubted(parts: list[LogSlice]) -> list[LogSlice]:
    """Makes a guess of superseding launches that all ended at one step, as folds and seeds do."""

    def end_of(part: LogSlice) -> tuple[str, str, int] | None:
        log, is_a_rank = part.log, part.place and part.place.rank
        if part.current or part.cut != NO_STEP or is_a_rank or not log.loss:
            return None
        if log.traits.counts_training or log.ending.crash:
            return None
        return log.provenance.format, log.loss.name, log.loss.last.step

    ends = Counter(filter(None, map(end_of, parts)))
    hint = "if these are folds or seeds, give each a folder, or give one file as PATH"
    return [
        part._replace(reason=part.reason._replace(certainty=Certainty.GUESSED, hint=hint))
        if part.reason and (end := end_of(part)) and ends[end] > 1
        else part
        for part in parts
    ]


def _as_a_rank(log: Log, place: Place | None, disputed: str | None) -> Inference | None:
    if not (place and place.rank):
        return None
    conclusion = "It is taken for another rank's, and is shown only where a value is not finite"
    evidence = "it has the same metrics as another file, and was written at the same time"
    if disputed:
        evidence += f"; but the files differ in {disputed}, as those of several seeds would"
    elif place.is_sure:
        return Inference(Topic.LAUNCH, conclusion, evidence, path=log.provenance.path)
    hint = "if it is another job's, give this file as PATH"
    return Inference(
        Topic.LAUNCH, conclusion, evidence, Certainty.GUESSED, hint, log.provenance.path
    )


def _disputed_score(logs: Sequence[Log]) -> str | None:
    """Returns an evaluation on which the logs differ. Ranks train one model, and so score alike."""
    first: dict[tuple[str, str], Series] = {}
    for log in logs:
        for name in filter(metrics.is_score, log.series):
            series = log.series[name]
            other = first.setdefault((log.provenance.format, name), series)
            if compare_series(series, other).ends_differ:
                return name
    return None


class _Launches:
    """The logs of a run that may supersede others, as arrays, since there may be a thousand."""

    def __init__(self, logs: Sequence[Log]) -> None:
        trained = [log for log in logs if log.launch.has_trained and not log.evaluation_only]
        # Beside the trainer's own, any other log is a copy or another program's.
        has_own = any(log.traits.counts_training for log in logs)
        own = (n for n in trained if n.traits.counts_training or (n.series and not has_own))
        self._logs = sorted((log for log in own if not log.positional), key=_first_step_of)
        self._written = np.array([log.written for log in self._logs])
        self._began = np.array([_began(log) or -np.inf for log in self._logs])
        self.places = places_of(logs)
        self._numbers = np.array([self._number_of(log) for log in self._logs])
        self._first_steps = np.array([_first_step_of(log) for log in self._logs])

    def earliest_after(self, old: Log) -> tuple[Log, str] | None:
        """Returns the later launch that supersedes the most of a log, with the evidence."""
        may_follow = (self._first_steps <= old.curves.last_step) | (self._began > old.written)
        if old in self.places:
            may_follow &= self._numbers != self._number_of(old)
        for index in np.flatnonzero(may_follow & (self._written > old.written)).tolist():
            if why := _why_follows(self._logs[index], old):
                return self._logs[index], why
        return None

    def _number_of(self, log: Log) -> int:
        return self.places[log].launch if log in self.places else -1


def _conclusion(later: Log, cut: int) -> str:
    since = f" from step {cut:,}" if NO_STEP < cut < END_OF_STEPS else ""
    return f"It is superseded by {later.file_name}{since}"


def newest_first(parts: list[LogSlice]) -> list[LogSlice]:
    """Sorts the logs from newest to oldest, with all consoles after the other logs."""
    return sorted(parts, key=lambda part: (part.log.traits.is_console, -part.log.written))


def leading_parts(current: list[LogSlice]) -> list[LogSlice]:
    """Returns the logs whose progress is the run's. Another program's bar may count anything."""
    placed = [part for part in current if not part.log.positional]
    if all(part.log.step is None for part in placed):
        placed = current
    sure = [part for part in placed if part.log.series or part.log.traits.counts_training]
    return placed if not sure or any(part.log.traits.counts_training for part in sure) else sure


def is_last_word(part: LogSlice, current: list[LogSlice]) -> bool:
    """Whether this log's ending is the run's, since no other shows that training went on."""
    log = part.log
    later = [o.log for o in current if o.log.written > log.written and o.log.launch.has_trained]
    if log.step is None or log.positional:
        return not any(other.written > log.written + TOGETHER_SECONDS for other in later)
    return not any((other.step or 0) > log.step + 1 and not other.positional for other in later)


def _is_totals(log: Log, logs: Sequence[Log]) -> bool:
    """Whether a log holds only results, or an evaluation after training. Those are no curve."""
    if log.traits.holds_results:
        return any(other.series and not other.traits.holds_results for other in logs)
    if not log.traits.announces_end or not log.evaluation_only or log.ending.finished:
        return False
    ends = (other.launch.last_wall_time for other in logs if other.ending.finished)
    return any(end is not None and end <= (log.launch.last_wall_time or 0) for end in ends)


def _why_follows(new: Log, old: Log) -> str | None:
    """Returns the evidence that a log which was written later is of a later launch, if any."""
    if old.curves.numbering is new.curves.numbering is Numbering.EXACT:
        found = compare(new, old, _first_step_of(new))
        if found.ends_differ:
            return f"that was written later, with another {found.metric} at the same steps"
    if _has_gone_back_on(new, old):
        return "that has gone back to an earlier step since this log was written"
    began = _began(new)
    # Beside finer times, one in whole seconds may be up to a second early.
    is_rounded = began is not None and old.written % 1 == 0 < began % 1
    if began is None or old.written + is_rounded >= began:
        return None
    if new.launch.last_wall_time is not None and old.launch.last_wall_time is not None:
        is_later = _same_kind(new, old)
    else:
        # File times may come from a copy or a skewed server, so they need the steps to agree.
        ended = old.ending != Ending()
        is_later = (old.step or 0) > (new.step or 0) or (ended and not new.ending.finished)
    return "that began after this log was last written" if is_later else None


def _has_gone_back_on(new: Log, old: Log) -> bool:
    """Whether a log has resumed from the step at which another logger of its job still stands."""
    if not new.curves.earlier_launches or new.written < old.written + TOGETHER_SECONDS:
        return False
    return (new.step or 0) < (old.step or 0) <= (new.curves.earlier_launches[-1].last_step or 0)


def _same_kind(new: Log, old: Log) -> bool:
    """Whether a later log could replace an earlier one, rather than go with it.

    Keras, for one, starts its validation file after its training file, within one launch.
    """
    shared = not new.series.keys().isdisjoint(old.series)
    return new.traits.counts_training or not old.series or shared


def _began(log: Log) -> float | None:
    """Returns the time of day at which a log's latest launch began, if that is known."""
    launch, clock = log.launch, log.curves.clock
    if launch.process:
        return launch.process.started
    if launch.last_wall_time is not None:
        index = clock.count_before(log.curves.launch_step or 0) if clock else 0
        return clock.point(index).value if clock and index < len(clock) else None
    return None if launch.seconds is None else log.provenance.modified - launch.seconds - 1


def _first_step_of(log: Log) -> int:
    """Returns the step at which a log's latest launch began, or NO_STEP if from scratch."""
    if log.curves.launch_step is None:
        return END_OF_STEPS
    if log.loss and log.curves.is_from_scratch(log.loss) and not log.curves.resumes:
        return NO_STEP
    return log.curves.launch_step


def launches_of(logs: Sequence[Log], stride: int) -> tuple[LaunchSpan, ...]:
    """Returns a run's launches in order, each once.

    The logs of each format give one account of the launches. The fullest account is taken, and the
    others fill in its times and endings. Two launches are the same if their first steps differ by
    at most `stride`, which is the steps between two losses. With a stride of 10:

        event files   10 to 700   510 to 900
        console                   501 to 904, crashed
        result        10 to 700   510 to 904, crashed
    """
    trained = [log for log in logs if log.step is not None and not log.evaluation_only]
    by_format = defaultdict[str, list[Log]](list)
    placed = _with_one_part([log for log in trained if not log.positional] or trained[:1])
    # What is rewritten at each checkpoint runs through all launches, with no mark between them.
    for log in [log for log in placed if not log.traits.only_at_checkpoints] or placed:
        by_format[log.provenance.format].append(log)
    accounts = [_account(alike, stride) for alike in by_format.values()]
    fullest, *others = sorted(accounts, key=_fullness, reverse=True) or [[]]
    for other in others:
        # From the last backwards, since a short account is most often of the latest launches.
        place = len(fullest)
        for span in reversed(other):
            same = (i for i in reversed(range(place)) if _begin_alike(fullest[i], span, stride))
            if (found := next(same, None)) is not None:
                place, fullest[found] = found, _joined(fullest[found], span)
    return tuple(_with_false_starts(fullest, logs))


def _with_one_part(logs: list[Log]) -> list[Log]:
    """Keeps one of the files that each hold a metric, since all tell of the same launches."""
    parts = (log for log in logs if log.traits.is_part)
    fullest = max(parts, key=_reach_of_part, default=None)
    return [log for log in logs if log is fullest or not log.traits.is_part]


def _reach_of_part(log: Log) -> tuple[bool, int, str]:
    return log.loss is not None, max(map(len, log.series.values()), default=0), log.key


def _with_false_starts(launches: list[LaunchSpan], logs: Sequence[Log]) -> list[LaunchSpan]:
    """Adds each crash that has no step, as the stderr of a launch or as one that never trained."""
    failed = (log for log in logs if log.step is None and log.ending.crash)
    for log in sorted(failed, key=lambda log: log.written):
        ends = [abs((launch.ended or 0) - log.written) for launch in launches]
        if ends and any(_is_stderr_of(log, other) for other in logs if other is not log):
            nearest = ends.index(min(ends))
            launches[nearest] = _joined(launches[nearest], LaunchSpan(ending=log.ending))
        else:
            place = sum((launch.ended or 0) <= log.written for launch in launches)
            launches.insert(
                place,
                LaunchSpan(began=log.written, ended=log.written, ending=log.ending, seconds=0.0),
            )
    return launches


def _is_stderr_of(failed: Log, other: Log) -> bool:
    """Whether a log with a crash and no step tells of a launch that the other log records too."""
    if stem_of(other) == stem_of(failed) or failed.traits.is_side_log:
        return True
    # Another console would have a traceback of its own only if it were of another launch.
    if other.traits.is_console or other.step is None or other.ending.finished:
        return False
    is_its_own = other.ending.crash or failed.provenance.attached or failed.launch.has_trained
    return bool(is_its_own) and abs(other.written - failed.written) <= TOGETHER_SECONDS


def _fullness(account: list[LaunchSpan]) -> tuple[int, int, int]:
    """Ranks an account by its launches, then by those with a checkpoint, then with a time."""
    exact = sum(span.checkpoint_step is not None for span in account)
    return len(account), exact, sum(span.began is not None for span in account)


def _account(logs: list[Log], stride: int) -> list[LaunchSpan]:
    """Lists the launches in logs of one format, which follow each other or run side by side."""
    account: list[LaunchSpan] = []
    written, places = 0.0, places_of(logs) if len(logs) > 1 else {}
    by_launch = defaultdict[object, list[Log]](list)
    for log in logs:
        by_launch[places[log].launch if log in places else log].append(log)
    for files in sorted(
        by_launch.values(), key=lambda files: max((n.written, n.key) for n in files)
    ):
        spans, last_written = _spans_of_one_launch(files), max(log.written for log in files)
        is_beside = account and last_written - written < TOGETHER_SECONDS
        if is_beside and _begin_alike(account[-1], spans[-1], stride):
            earlier = max(account[:-1], spans[:-1], key=len)
            account = [*earlier, _joined(account[-1], spans[-1])]
        else:
            account += spans
        written = last_written
    return account


def _spans_of_one_launch(files: list[Log]) -> list[LaunchSpan]:
    """Lists the launches in the first of these files, with the last carried on through the rest."""
    if len(files) == 1:
        return _spans(files[0])
    *earlier, span = _spans(min(files, key=lambda log: (_began(log) or 0, log.key)))
    last = max(files, key=lambda log: (log.written, log.key))
    last_step = max(log.step or 0 for log in files)
    span = span._replace(last_step=last_step, ended=last.written, ending=last.ending)
    return [*earlier, _timed(span, is_wall=True)]


def _spans(log: Log) -> list[LaunchSpan]:
    """Lists the launches in one log, with times of day where those can be worked out."""
    curves, launch = log.curves, log.launch
    began, ended = times_from(curves.clock, curves.launch_step)
    is_wall = launch.last_wall_time is not None
    if is_wall:
        began = launch.process.started if launch.process and not log.job else began
        ended = launch.last_wall_time
    last = LaunchSpan(
        first_step=curves.launch_step,
        last_step=log.step,
        began=began,
        ended=ended,
        ending=log.ending,
        seconds=launch.seconds,
        checkpoint_step=launch.checkpoint_step,
    )
    if launch.clock_runs_on and ended is not None and not is_wall:
        shift = log.provenance.modified - ended
        return [
            _timed(_shifted(span, shift), is_wall=True) for span in (*curves.earlier_launches, last)
        ]
    spans = [_timed(span, is_wall) for span in (*curves.earlier_launches, last)]
    if not is_wall:
        ended, seconds = log.provenance.modified, spans[-1].seconds
        spans[-1] = spans[-1]._replace(began=ended - seconds if seconds else None, ended=ended)
    return spans


def _shifted(span: LaunchSpan, seconds: float) -> LaunchSpan:
    if span.began is None or span.ended is None:
        return span
    return span._replace(began=span.began + seconds, ended=span.ended + seconds)


def _timed(span: LaunchSpan, is_wall: bool) -> LaunchSpan:
    """Fills in a launch's duration. Its times are dropped unless they are times of day."""
    if span.began is not None and span.ended is not None and (is_wall or span.seconds is None):
        span = span._replace(seconds=span.ended - span.began)
    return span if is_wall else span._replace(began=None, ended=None)


def _begin_alike(first: LaunchSpan, second: LaunchSpan, stride: int) -> bool:
    return abs((first.first_step or 0) - (second.first_step or 0)) <= stride


def _joined(ours: LaunchSpan, theirs: LaunchSpan) -> LaunchSpan:
    """Combines two accounts of one launch. The first wins where both have a fact."""
    timed = theirs if ours.began is None and theirs.began is not None else ours
    return ours._replace(
        last_step=max(ours.last_step or 0, theirs.last_step or 0),
        began=timed.began,
        ended=timed.ended,
        seconds=timed.seconds,
        ending=theirs.ending if ours.ending == Ending() else ours.ending,
    )
