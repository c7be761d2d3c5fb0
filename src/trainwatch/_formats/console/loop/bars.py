"""Tells a loop's own progress bar from other bars, and its new values from those that linger."""

from __future__ import annotations

import itertools

from trainwatch._formats.console.grammar import words
from trainwatch._formats.console.grammar.layout import BarAt, MetricConfidence
from trainwatch._formats.console.loop.batches import settles
from trainwatch._formats.console.loop.entries import Count, Entry
from trainwatch._formats.console.loop.other_bars import OtherBars
from trainwatch._formats.console.loop.recorder import Recorder

# The last batch may be dropped in some epochs.
_SAME_LENGTH = 0.1
# A mean over fewer batches than this is too rough to show.
_BATCHES_FOR_MEAN = 20
# What is left of a sum, at the least, when a mean is rounded for the bar.
_ROUNDED = 0.7
_MOST_LOSSES = 2000
# A bar's text is set a little before or after its count, so a smaller lead means nothing.
_STEPS_AHEAD, _SHARE_AHEAD = 20, 0.1
_FRAMES_TO_BE_SURE = 5
_UPDATES_KEPT = 5


class ProgressBarTracker:
    """Decides what each frame of a progress bar adds to the log.

    A bar is redrawn by the clock, and shows its values until they are next set. So only a value
    that has changed is a point:

        Epoch 1:  10%|#   | 1/10 [00:01<00:09, 1.0it/s, loss=0.9]     A point at step 1.
        Epoch 1:  20%|#   | 2/10 [00:02<00:08, 1.0it/s, loss=0.9]     Only the step moves.
        Epoch 1:  30%|##  | 3/10 [00:03<00:07, 1.0it/s, loss=0.7]     A point at step 3.

    A bar of another length is taken for an evaluation, unless `OtherBars` finds that it trains.
    Some bars, such as Keras's, show the mean over the epoch so far. Of those, only each epoch's
    last frame is a point.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.last_frame: Entry | None = None
        # The last frame of a bar that only mentions training, once it has kept pace with the steps.
        self.frame_beside: Entry | None = None
        self._counts_beside: set[float] = set()
        self._shows_means = False
        # No other bar has been drawn since that frame.
        self._is_latest = False
        # The last total that the bar itself has shown.
        self._total: float | None = None
        self._others = OtherBars(recorder)
        self._restarts = 0
        # These are the counts and losses of the second epoch. In the first, any loss settles.
        self._losses: list[tuple[float, float]] = []
        self._has_results = self._is_left = False
        self._shown: dict[str, str] = {}
        # The names of the training values that changed, at each of the last few updates.
        self._updates: tuple[frozenset[str], ...] = ()
        self._mean: Entry | None = None
        self._advances_since_crash = 0
        # How many other results there had been at the last frame.
        self._asides_before = 0
        # The run's step and the step in the bar's text, at the last frame that had one.
        self._last_steps: tuple[int, float] | None = None
        self._frames_ahead = 0

    def see(self, entry: Entry, named: Count | None, bar: BarAt, is_left: bool) -> None:
        """Takes a frame, and the step that its text names, if any.

        `is_left` is true if the frame stays on screen, as a bar's last one does.
        """
        if named and self._recorder.hints.bar_names_step:
            entry.step = named
        elif self._recorder.hints.bar_names_step and not entry.trained:
            return  # A new bar has no text yet.
        self._see(entry, bar, is_left)
        if named and entry.step and entry.trained and self.leads and self.last_frame is entry:
            self._notice_resume(named)

    def _notice_resume(self, named: Count) -> None:
        """Prefers the step in the bar's text, if that stays well ahead, as after a resume."""
        step = self._recorder.step or 0
        last_step, last_named = self._last_steps or (step, named.value)
        self._last_steps = step, named.value
        if last_step < step and last_named < named.value:
            # One that rises much faster counts something else, such as the frames of episodes.
            keeps_pace = named.value - last_named <= 2 * (step - last_step) + 1
            is_ahead = keeps_pace and named.value - step > _STEPS_AHEAD + _SHARE_AHEAD * step
            self._frames_ahead = self._frames_ahead + 1 if is_ahead else 0
            self._recorder.hints.learn(bar_names_step=self._frames_ahead >= _FRAMES_TO_BE_SURE)

    def _see(self, entry: Entry, bar: BarAt, is_left: bool) -> None:
        if entry.epoch and entry.step is None and self._counts_no_epochs(entry.epoch):
            entry.step = entry.epoch._replace(word="bar")
            entry.epoch = None
        recorder, count, previous = self._recorder, entry.step, self.last_frame
        entry.is_frame = True
        if count is None or not count.is_bar:  # It counts epochs, or its label has the step.
            recorder.take(self._changes(entry))
            return
        if bar.shows_means and self._has_results and not (entry.trained or entry.evaluated):
            return  # Keras draws such a bar to predict, as a callback may do within an epoch.
        last = previous.step if previous and self._is_latest else None
        if last and last.is_complete and not count.total and count.value >= last.value:
            # tqdm drops a total that its count has passed.
            count = entry.step = count._replace(total=count.value)
        elif previous and previous.step and not self._is_own(entry, count, previous.step):
            self._is_latest = False
            if previous.step.is_complete or count.is_complete:
                self._see_other(entry, bar)
            return
        elif previous and previous.step:
            self._follow(entry, previous, count, previous.step)
            self._total = count.total
        self._is_latest = True
        recorder.note_epoch(entry)
        self._others.see_training()
        self.last_frame, self._shows_means = entry, bar.shows_means
        self._is_left = is_left
        self._asides_before = recorder.asides.taken
        self._has_results |= entry.confidence >= MetricConfidence.SCORE
        if not recorder.observe(entry) and not self.leads:
            return
        if not (bar.shows_means or recorder.hints.bar_shows_means):
            recorder.advance(changes := self._changes(entry))
            if (
                changes.loss is not None
                and self._restarts == 1
                and len(self._losses) < _MOST_LOSSES
            ):
                self._losses.append((count.value, changes.loss))
            return
        self._mean = None if count.is_complete else entry
        recorder.advance(entry if count.is_complete else _without_values(entry))

    @property
    def has_restarted(self) -> bool:
        return self._restarts > 0

    @property
    def is_lone_keras_bar(self) -> bool:
        """Whether all that has trained is one complete bar of Keras's, with no epoch named."""
        frame, recorder = self.last_frame, self._recorder
        is_complete = frame and frame.step and frame.step.is_complete and not frame.evaluated
        is_alone = recorder.epoch is None and not recorder.position.offset
        return bool(self._shows_means and self.leads and is_complete and is_alone)

    @property
    def was_of_another(self) -> bool:
        """Whether the last frame was that of a second bar, drawn after training's had ended."""
        frame = self.last_frame
        return bool(frame and frame.step and frame.step.is_complete and not self._is_latest)

    @property
    def leads(self) -> bool:
        """Whether the bar sets the steps, or nothing does yet."""
        lead = self._recorder.hints.lead
        return lead is None or lead.word == "bar"

    def see_beside(self, entry: Entry) -> None:
        """Takes a frame of a bar whose label mentions training. It may only load the data."""
        count, step = entry.step, self._recorder.step
        if len(self._counts_beside) >= _FRAMES_TO_BE_SURE:
            self.frame_beside = entry
        elif count and step and count.value == step:
            self._counts_beside.add(count.value)

    def see_evaluation(self, entry: Entry) -> None:
        """Takes a frame of an evaluation's bar."""
        # Its result may be the same as the last, and is news all the same.
        self._shown = {
            n: text for n, text in self._shown.items() if not words.own_split(n).evaluates
        }
        if entry.evaluated_confidence >= MetricConfidence.SCORE:
            self.keep_mean()
            self._recorder.asides.take(entry)

    def keep_mean(self, is_final: bool = True) -> None:
        """Records the running mean of an epoch whose last frame was missed or is to come."""
        mean = self._mean
        self._mean = None
        if not (mean and mean.step and self.leads):
            return
        is_steady = mean.step.value >= min(_BATCHES_FOR_MEAN, (mean.step.total or 1e9) / 2)
        if is_final or is_steady or not self._recorder.position.offset:
            self._recorder.points.put(self._recorder.step or 0, mean.trained)

    def _counts_no_epochs(self, count: Count) -> bool:
        """Whether a bar that is labelled `Epoch` has another total, as Ignite's evaluator does."""
        named = self.last_frame.epoch if self.last_frame else None
        return bool(named and named.total and count.total and count.total != named.total)

    def _is_own(self, entry: Entry, count: Count, last: Count) -> bool:
        """Whether a frame belongs to the training bar, whose last count is given."""
        recorder = self._recorder
        if count.total == last.total or recorder.has_reopened or recorder.crash.found:
            return True
        if count.total and count.total == self._total:
            return True
        if self._others.trains(entry, count, last.is_complete and not self.has_restarted):
            return True
        if not self._has_results and (entry.confidence >= MetricConfidence.SCORE or entry.epoch):
            return True
        if not (count.total and last.total):
            # Keras counts `19/Unknown` through its first epoch, and closes that with `19/19`.
            return not last.total and count.is_complete and 0 <= count.value - last.value <= 1
        is_alike = abs(count.total - last.total) <= _SAME_LENGTH * last.total
        # A bar that prepares the data comes first, and is shorter or unlabelled.
        is_first = not self._has_results and not self.has_restarted and count.total > last.total
        return last.is_complete and (is_alike or is_first)

    def _see_other(self, entry: Entry, bar: BarAt) -> None:
        """Takes a frame of another bar than training's, whose label names no evaluation."""
        asides = self._recorder.asides
        if bar.says_training and entry.loss is not None:
            asides.leave_out_bar(entry)
        elif bar.shows_means:  # Keras draws such a bar for `evaluate`.
            self.see_evaluation(entry.as_evaluation())
        else:
            self.see_evaluation(asides.as_validation(entry))

    def _follow(self, entry: Entry, previous: Entry, count: Count, last: Count) -> None:
        """Compares a frame with the last, to notice a new bar, a new epoch or a recovery."""
        recorder, position = self._recorder, self._recorder.position
        now, before = recorder.epoch_under_way, position.epoch
        is_unnamed = (now and now.value) == (before and before.value) or position.is_ahead
        is_after_last = self._is_left and last.is_complete and is_unnamed and not entry.epoch
        # Keras draws an epoch's last frame once more, with its validation.
        is_after_last &= bool(previous.evaluated or not entry.evaluated)
        is_news = repr(entry.trained) != repr(previous.trained) or (
            not entry.trained and recorder.asides.taken > self._asides_before
        )
        is_next_epoch = entry.epoch and previous.epoch and entry.epoch.value > previous.epoch.value
        if is_next_epoch and last.is_complete and count.is_complete:
            # Only each epoch's last frame is there, so a value that is the same is a point too.
            self._shown = {n: text for n, text in self._shown.items() if n not in entry.trained}
        if count.total != last.total and not self._has_results and not self.has_restarted:
            recorder.start_over()
        elif count.value < last.value:
            self.keep_mean()
            self._restarts += 1
            if self._restarts == 2:
                losses = self._losses
                self._losses = []
                recorder.hints.learn(
                    bar_shows_means=recorder.hints.bar_shows_means or _settles(losses)
                )
        elif is_after_last and self.leads and is_news:
            # Only each epoch's last frame is there, as in a terminal's scrollback.
            recorder.advance(Entry(step=count._replace(value=0), is_frame=True))
        if count.value > last.value:
            recorder.crash.forget_clues()
        # tqdm draws once more as it closes, after the traceback.
        advanced = bool(recorder.crash.found) and count.value > last.value
        self._advances_since_crash = self._advances_since_crash + 1 if advanced else 0
        if self._advances_since_crash > 1:
            recorder.crash.clear()

    def _changes(self, entry: Entry) -> Entry:
        """Returns the entry with only the values that have been set since the last frame."""
        shown = self._shown
        self._shown = {}
        changes = _without_values(entry)
        changes.confidence = entry.confidence
        changes.evaluated_confidence = entry.evaluated_confidence
        for values, kept in (
            (entry.trained, changes.trained),
            (entry.evaluated, changes.evaluated),
        ):
            texts = {name: repr(value) for name, value in values.items()}
            self._shown |= texts
            kept.update((n, values[n]) for n, text in texts.items() if shown.get(n) != text)
        if changes.trained:
            changes.trained = self._with_repeats(changes.trained, entry.trained)
        self._shown = self._shown or shown
        changes.loss = entry.loss if changes.trained else None
        return changes

    def _with_repeats(self, changed: dict[str, float], shown: dict[str, float]) -> dict[str, float]:
        """Adds the values that were set along with these, and happen to be the same as before.

        A value that has lately changed at nearly every update is set at each. Any other lingers.
        """
        latest, self._updates = self._updates, (*self._updates, frozenset(changed))[-_UPDATES_KEPT:]
        if len(latest) < _UPDATES_KEPT:
            return changed
        return {
            name: value
            for name, value in shown.items()
            if name in changed or sum(name in update for update in latest) >= _UPDATES_KEPT - 1
        }


def _settles(losses: list[tuple[float, float]]) -> bool:
    """Whether these losses move ever less, as a mean over the epoch so far does."""
    pairs = list(itertools.pairwise(losses))
    # The sum behind a mean of positive losses cannot fall. The count may be one behind.
    if any(0 < after * (n + 1) < _ROUNDED * before * m for (m, before), (n, after) in pairs):
        return False
    return settles([loss for _, loss in losses])


def _without_values(entry: Entry) -> Entry:
    return Entry(entry.epoch, entry.step, entry.times, is_frame=True)
