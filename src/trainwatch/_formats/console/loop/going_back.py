"""Tells what an entry means whose counters go back.

It may begin a new launch or a new run. But it may also score a saved epoch, evaluate the epoch that
has just been trained, repeat an earlier line, or come from another worker. The recorder asks before
it moves the step.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from trainwatch._formats.console.grammar.layout import MetricConfidence
from trainwatch._formats.console.loop.entries import Entry, result_names
from trainwatch._formats.console.runs.starts import Sign
from trainwatch._model import metrics
from trainwatch._model.launch_span import Ending

if TYPE_CHECKING:
    from trainwatch._formats.console.loop.recorder import Recorder

# Fewer entries than this, with no known result among them, may be a model's description.
_LEAST_VAGUE = 3


def is_relaunch(recorder: Recorder, entry: Entry) -> bool:
    """Whether the job has started again, by its opening line, a crash or its loss."""
    if (
        recorder.has_reopened
        or recorder.crash.found
        or recorder.restarts.has_unlearned(entry.measure)
    ):
        return True
    # Batches within an epoch are not each followed by an evaluation, or by an ending.
    count = entry.step
    is_bare = count is not None and not count.total and recorder.epoch is None
    return is_bare and bool(entry.evaluated or recorder.has_ended)


def is_next_job(recorder: Recorder, entry: Entry) -> bool:
    """Whether a start of a single epoch has been followed by another, whose count is the same."""
    if not (recorder.counts_epochs and entry.epoch and entry.epoch.value == recorder.step):
        return False
    if recorder.hints.redoes_first_epoch:
        results = result_names(entry.trained)
        is_taken = any(recorder.points.holds(recorder.step or 0, name) for name in results)
        return is_taken and entry.epoch.value == recorder.first_epoch
    return recorder.has_reopened and recorder.restarts.is_at_total()


def outlasts_its_launch(recorder: Recorder, entry: Entry) -> bool:
    """Whether the latest epoch was named as a launch ended, and so is not this entry's."""
    count, last = entry.step, recorder.position.count
    if entry.epoch or recorder.hints.steps_restart is not False or not (count and last):
        return False
    is_over = (
        recorder.has_ended or recorder.crash.found or recorder.restarts.has_unlearned(entry.loss)
    )
    epoch = recorder.epoch_under_way
    is_next = epoch and epoch.value > recorder.last_place.epoch
    return bool(is_over and is_next and count.value < last.value)


def starts_afresh(recorder: Recorder, entry: Entry) -> bool:
    """Whether training has begun again, in a log whose steps are only positions."""
    if recorder.restarts.is_first_epoch_again(recorder.epoch_under_way):
        return True
    is_said = recorder.has_reopened or recorder.has_ended or recorder.crash.found is not None
    is_back = recorder.restarts.has_unlearned(entry.measure)
    if is_back and not is_said:
        report(recorder, Sign.WRAP, entry)
    elif not is_back and recorder.restarts.note_gap(recorder.line_of(entry)):
        report(recorder, Sign.GAP, entry)
    return is_back and is_said


def is_scoring(recorder: Recorder, entry: Entry) -> bool:
    """Whether an entry of the leading kind goes back with no loss, in a log that has one."""
    if entry.confidence is MetricConfidence.LOSS or not recorder.has_had_loss or not entry.epoch:
        return False
    may_train = not recorder.always_has_loss and (recorder.has_reopened or recorder.crash.found)
    return not may_train and recorder.place_of(entry) < recorder.last_place


def is_evaluation_pass(recorder: Recorder, entry: Entry) -> bool:
    """Whether a line under a heading such as `Testing` goes over what was just trained."""
    if entry.evaluated or any(map(metrics.names_a_split, entry.trained)):
        return False
    if not recorder.has_trained:
        return recorder.hints.headings_name_splits and entry.step is None
    place, last = recorder.place_of(entry), recorder.last_place
    count, lead = entry.step, recorder.position.count
    has_other_total = count and lead and count.total and count.total != lead.total
    is_again = place == last or (place < last and (has_other_total or last.epoch > 1))
    if recorder.has_reopened or place.epoch != last.epoch or not (is_again or has_other_total):
        return False
    recorder.hints.learn(headings_name_splits=True)
    return True


def is_recap(recorder: Recorder, entry: Entry) -> bool:
    """Whether an entry of the leading kind only repeats an earlier one, and is no launch."""
    if recorder.step is None or entry.is_frame or recorder.has_reopened or recorder.crash.found:
        return False
    if recorder.counts_epochs:
        counter = entry.epoch
    else:
        counter = entry.step if recorder.counts_steps and not recorder.position.restarts else None
    if counter is None:
        return False
    return recorder.recaps.is_one(entry, int(counter.value), recorder.step, recorder.lead_names)


def is_of_another_loop(recorder: Recorder, entry: Entry) -> bool:
    """Whether an entry of the leading kind comes from behind the foremost of several loops."""
    count, epoch = entry.step, entry.epoch or recorder.epoch_under_way
    if entry.is_frame or not (recorder.counts_steps or entry.epoch):
        return False
    if recorder.counts_steps and count and recorder.position.is_straggler(count, epoch):
        return False
    has_crashed = recorder.crash.found is not None
    return recorder.workers.is_behind(recorder.place_of(entry), has_crashed, recorder.has_reopened)


def has_known_names(recorder: Recorder, entry: Entry) -> bool:
    """Whether an entry shares a result with the leading entries so far, or has none."""
    results = result_names(entry.trained | entry.evaluated)
    known = result_names(recorder.lead_names)
    return not (results and known) or not set(known).isdisjoint(results)


def report(recorder: Recorder, sign: Sign, entry: Entry) -> None:
    """Reports a restart, unless what came before may have been anything, such as a bare bar."""
    is_vague = not result_names(recorder.lead_names) and not recorder.asides.taken
    has_results = recorder.lead_names or recorder.asides.taken
    if has_results and not (is_vague and recorder.restarts.starts.start.entries < _LEAST_VAGUE):
        crash, is_mixed = recorder.crash.found, recorder.workers.has_returned
        recorder.restarts.offer(sign, recorder.line_of(entry), crash, recorder.has_ended, is_mixed)


def begin_launch(recorder: Recorder, entry: Entry, step: int, is_afresh: bool) -> None:
    """Has a new launch, whose first entry is at `step`, replace what it does again."""
    ending = Ending.by(recorder.crash.found, recorder.has_ended)
    # The opening is printed for the next job of a loop too, so it does not show that a long
    # start was given up.
    is_announced = recorder.has_reopened and not (is_afresh and recorder.restarts.has_come_far)
    kept = {}
    if is_afresh:  # Its first line may come later than that of the last start did.
        step = min(step, recorder.restarts.first_step or step)
    elif recorder.counts_steps and entry.step and entry.step.value == 0:
        # This is also the step at which the epoch before was evaluated.
        kept = recorder.points.evaluations_at(step) if entry.trained else {}
        step += not entry.trained
    elif recorder.position.restarts and recorder.restarts.has_other_length(entry.step):
        step = min(step, int(recorder.position.offset) + 1)  # The whole epoch is done again.
    if is_next_job(recorder, entry) and not (recorder.has_reopened or ending.crash):
        # Nothing but the later epochs suggests that these values were another start's.
        recorder.points.count_lost(recorder.points.recent(recorder.step or 0), {})
    recorder.points.begin_launch(step, ending, is_announced)
    recorder.side_values.forget_from(step)
    # A loop that evaluates before it trains has already printed the new launch's first evaluation.
    if not is_afresh:
        kept |= recorder.asides.evaluated_before(entry)
    if kept:
        recorder.points.put(step, kept)
    recorder.restarts.forget_losses()
    recorder.stopwatch.launched = recorder.stopwatch.seconds
