"""Finds the runs in a log whose steps start again, with nothing to say why.

A job that was launched afresh supersedes its earlier start, if that was only a try. Folds, trials
and seeds look the same, except that each of them ran to its end:

    epochs of each start    reading
    10, 10, 10              Three runs, of which the first two have finished.
    3, 10                   One run, which was launched twice.
    10, 3, 10, 4            Three runs. The second was launched twice, and the third is under way.
    14, 22, 17              Three runs. They have finished if each stopped equally long after its
                            best evaluation, and otherwise were given up.

Starts are runs too if each has another value in a column that never changes within one.
"""

from __future__ import annotations

import dataclasses
import operator
from collections import Counter
from collections.abc import Iterator, Sequence

from trainwatch._formats.column_names import main_curve
from trainwatch._model import metrics, roles
from trainwatch._model.curves import Curves, Start
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Launch, Log, Progress
from trainwatch._model.metrics import Kind
from trainwatch._model.series import Series

LAUNCHED_AFRESH = Inference(
    Topic.LAUNCH,
    "Only its last start is shown, as if the job had been launched afresh",
    "its steps start again, and the log does not say why",
    Certainty.GUESSED,
    hint="--role step=METRIC if another counter goes on; "
    "if these are several runs, give each a file or a `run` column",
)
_RAN_TO_ITS_END = Inference(
    Topic.LAUNCH,
    "Its file holds several runs, one after another",
    "their steps start again, and each of the earlier ones ran to its end",
)
_CAME_FAR = _RAN_TO_ITS_END._replace(
    evidence="their steps start again, and each of the earlier ones was more than a try"
)
_HAS_ITS_SETTING = _RAN_TO_ITS_END._replace(
    evidence="their steps start again, and each has its own value of a setting"
)
# These change from one launch of a run to the next.
_OF_A_LAUNCH = metrics.word_set("pid job gpu device node launch attempt restart restarts session")
# So many starts of one length are no crashes, even if a later one is longer.
_NO_CHANCE = 3
_LEAST_PATIENCE = 3
# People try a script out for an epoch or two, several times over.
_FEWEST_POINTS = 3
# A table shows no crash, so a start needs this many epochs, or else points, to be more than a try.
EPOCHS_OF_A_RUN, _POINTS_OF_A_RUN = 10, 50
_MOST_LAUNCHES = 2


def runs_in(log: Log, starts: Sequence[Start]) -> list[Log]:
    """Returns a log for each run. `log` has the last of the `starts`, which supersedes the rest."""
    are_whole = ran_to_their_ends([start.curves for start in starts])
    is_a_sweep = _each_has_its_setting([start.curves for start in starts])
    are_over = [is_whole or is_a_sweep for is_whole in are_whole]
    given_up = [i for i in range(len(starts) - 1) if not are_over[i] and _was_given_up(starts, i)]
    ends = [index for index in range(len(starts) - 1) if are_over[index] or index in given_up]
    reason = _HAS_ITS_SETTING if is_a_sweep else _CAME_FAR if given_up else _RAN_TO_ITS_END
    if ends and not is_a_sweep and may_be_an_epoch(starts[ends[0]].curves):
        reason = reason._replace(certainty=Certainty.GUESSED, hint=LAUNCHED_AFRESH.hint)
    if not ends:
        return [log]
    ends.append(len(starts) - 1)
    settings = _settings([starts[end].curves for end in ends])
    others = tuple(one for one in log.inferences if one.topic is not Topic.LAUNCH)
    runs = []
    for number, (before, end) in enumerate(zip([-1, *ends], ends, strict=False), 1):
        curves, launches_before = starts[end]
        own = launches_before - (starts[before].launches_before + 1 if before >= 0 else 0)
        run = dataclasses.replace(
            log if end == ends[-1] else _earlier(log, curves, are_whole[end]),
            curves=curves._replace(earlier_launches=curves.earlier_launches[-own:] if own else ()),
            config={**log.config, **settings[number - 1]},
            run_id=f"run={number}",
            inferences=(*others, reason, *[LAUNCHED_AFRESH] * (end - before > 1)),
        )
        runs.append(run)
    if ends[-2] in given_up:
        traits = log.traits._replace(may_be_a_relaunch=True)
        runs[-1] = dataclasses.replace(runs[-1], traits=traits)
    return runs


def _was_given_up(starts: Sequence[Start], index: int) -> bool:
    """Whether people would miss a start's curves, though it did not run to its end.

    If the next goes back again and again, the two may be jobs that write to one file at once.
    """
    (curves, before), (following, after) = starts[index : index + 2]
    main = _main(curves)
    if not (main and after - before <= _MOST_LAUNCHES and stands_apart(main, curves, following)):
        return False
    if epochs := curves.series.get("epoch"):
        return has_enough_epochs(epochs)
    return len(main) >= _POINTS_OF_A_RUN


def has_enough_epochs(epochs: Series) -> bool:
    """Whether a start went through enough epochs to be more than a try."""
    return epochs.last.value - epochs.first.value >= EPOCHS_OF_A_RUN - 1


def stands_apart(main: Series, curves: Curves, next_start: Curves) -> bool:
    """Whether a start is no mere epoch, and the next does not go on from it."""
    if metrics.is_loss(main.name) and may_be_an_epoch(curves):
        return False
    following = next_start.series.get(main.name)
    return not (following and goes_on(following, main))


def _earlier(last: Log, curves: Curves, is_whole: bool) -> Log:
    """Returns the log of an earlier run, with nothing that only the last one has said."""
    is_timed = last.launch.last_wall_time is not None
    ended = curves.clock.last.value if curves.clock and is_timed else None
    return dataclasses.replace(
        last,
        progress=Progress(),
        launch=Launch(has_trained=True, last_wall_time=ended),
        ending=Ending(finished=is_whole, interrupted=not is_whole),
        summary={},
        samples=(),
        checkpoints=(),
    )


def ran_to_their_ends(starts: Sequence[Curves]) -> list[bool]:
    """Says of each start whether it ended where others did, or as early stopping ended them."""
    mains = list(map(_main, starts))
    ends = [main.last.step if main and len(main) >= _FEWEST_POINTS else None for main in mains]
    furthest = max((end for end in ends if end is not None), default=None)
    # With another batch size, the same number of epochs ends at another step.
    epochs = [end and _last_whole_epoch(curves) for end, curves in zip(ends, starts, strict=True)]
    are_alike = map(operator.or_, _end_alike(ends), _end_alike(epochs))
    waits = list(map(_patience, starts))
    shared = Counter(w for w, end in zip(waits, ends, strict=True) if w and end is not None)
    patience, count = max(shared.items(), key=lambda item: item[::-1], default=(0, 0))
    # Early stopping lets no run wait longer than its patience.
    stop_early = count > 1 and patience >= _LEAST_PATIENCE and patience == max(waits)
    return [
        is_alike or (end is not None and stop_early and (wait == patience or end == furthest))
        for is_alike, end, wait in zip(are_alike, ends, waits, strict=True)
    ]


def _end_alike(ends: Sequence[int | None]) -> list[bool]:
    """Says of each end whether more starts share it than would by chance."""
    counts = Counter(end for end in ends if end is not None)
    furthest = max(counts, default=None)
    return [
        end is not None and counts[end] >= (2 if end == furthest else _NO_CHANCE) for end in ends
    ]


def _last_whole_epoch(curves: Curves) -> int | None:
    """Returns the last of several epochs, if an evaluation has followed all its training."""
    epochs, main = curves.series.get("epoch"), _main(curves)
    if not (epochs and main and epochs.last.value - epochs.first.value >= _FEWEST_POINTS - 1):
        return None
    scores = (one for name, one in curves.series.items() if metrics.is_evaluation(name))
    is_scored = any(one.last.step >= main.last.step for one in scores)
    return int(epochs.last.value) if is_scored and epochs.last.value.is_integer() else None


def _each_has_its_setting(starts: Sequence[Curves]) -> bool:
    if any(len(_main(curves) or ()) < 2 for curves in starts):
        return False
    settings = _settings(starts)
    # A job that failed is often launched again with a lower rate, or a smaller batch.
    kinds = (Kind.OTHER, Kind.LEARNING_RATE) if len(starts) >= _NO_CHANCE else (Kind.OTHER,)
    names = (name for name in settings[0] if metrics.kind(name) in kinds)
    chosen = [name for name in names if _OF_A_LAUNCH.isdisjoint(metrics.words_of(name))]
    return len({tuple(one[name] for name in chosen) for one in settings}) == len(starts)


def may_be_an_epoch(curves: Curves) -> bool:
    """Whether a start has no epochs of its own, and a loss that shows no progress."""
    loss = curves.series.get(roles.main_loss(tuple(curves.series)) or "")
    if loss is None or len(curves.series.get("epoch") or ()) > 1:
        return False
    return not loss.first.value > loss.values[len(loss) // 2 :].max()


def goes_on(new: Series, old: Series) -> bool:
    """Whether a curve begins nearer to another's end than to its start, as a resume does."""
    return abs(new.first.value - old.last.value) < abs(new.first.value - old.first.value) / 4


def main_name(names: tuple[str, ...]) -> str:
    """Returns the metric whose steps tell how far a start went."""
    return main_curve(names) or next(filter(metrics.is_score, names), "")


def _main(curves: Curves) -> Series | None:
    return curves.series.get(main_name(tuple(curves.series)))


def _patience(curves: Curves) -> int:
    """Returns how many evaluations followed that with the lowest loss."""
    losses = curves.series.get(roles.roles_of(curves.series).eval_loss or "")
    if losses is None or (best := losses.extremes.lowest) is None:
        return 0
    return len(losses) - 1 - losses.count_before(best.step)


def _settings(runs: Sequence[Curves]) -> list[dict[str, float]]:
    """Returns each run's values in the columns that change only from one run to the next."""
    found = [dict(_constants(curves)) for curves in runs]
    names = [name for name in found[0] if all(name in one for one in found)]
    varied = [name for name in names if len({one[name] for one in found}) > 1]
    return [{name: one[name] for name in varied} for one in found]


def _constants(curves: Curves) -> Iterator[tuple[str, float]]:
    for name, series in curves.series.items():
        if metrics.kind(name) > Kind.TASK and series.first.value == series.last.value:
            lowest, highest, _ = series.extremes
            if lowest and highest and (value := lowest.value) == highest.value:
                yield name, int(value) if value.is_integer() else value
