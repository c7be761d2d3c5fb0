"""Runs side by side: who leads, and what differs."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from trainwatch._analysis.best import as_judged, direction_of, extreme
from trainwatch._model import metrics, roles
from trainwatch._model.metrics import Direction, Kind
from trainwatch._model.run import Run
from trainwatch._model.series import Point, Series
from trainwatch._text.formatting import percent

# These differ between any two runs, and explain nothing.
_INCIDENTAL = ("output_dir", "logging_dir", "run_name", "save_dir", "hub_model_id")
_NOISE_WINDOW = 20


class Standing(NamedTuple):
    run: Run
    last: Point | None
    best: Point | None


def shared_quantities(runs: Sequence[Run]) -> list[str]:
    """What the runs log, named so that different trainers match. The most useful comes first."""
    counts: dict[str, int] = {}
    for run in runs:
        for quantity in reversed(run.quantities):
            counts[quantity] = counts.get(quantity, 0) + 1

    aims = Counter(roles.quantity(run.objective, run.roles) for run in runs if run.objective)

    def rank(quantity: str) -> tuple[bool, bool, int, int]:
        kind = metrics.kind(quantity)
        return kind > Kind.TASK, counts[quantity] * 2 < len(runs), -aims[quantity], kind

    return sorted(counts, key=rank)


def series_of(run: Run, quantity: str) -> Series | None:
    return run.get(run.quantities.get(quantity)) or run.find(quantity)


def direction_for(runs: Sequence[Run], quantity: str) -> Direction:
    found = ((run, series_of(run, quantity)) for run in runs)
    return next((direction_of(run, series.name) for run, series in found if series), "min")


def standings(runs: Sequence[Run], quantity: str, direction: Direction) -> list[Standing]:
    """The best first; runs without the metric last."""
    table = []
    for run in runs:
        series = series_of(run, quantity)
        best = extreme(as_judged(run, series), direction) if series else None
        table.append(Standing(run, series.last if series else None, best))
    sign = 1 if direction == "min" else -1
    return sorted(table, key=lambda row: sign * row.best.value if row.best else math.inf)


def against_the_rest(
    run: Run, runs: Sequence[Run], quantity: str, direction: Direction
) -> tuple[Run, str] | None:
    """The best of the others at this run's step, and a phrase with `{}` for its name."""
    ours = series_of(run, quantity)
    theirs = [(o, s) for o in runs if o.key != run.key and (s := series_of(o, quantity))]
    if ours is None or not theirs:
        return None
    # A run that is ahead of all the others is compared where the furthest of them is.
    point = ours.latest(max(series.last.step for _, series in theirs))
    if point is None:
        return None
    step, sign = point.step, 1 if direction == "min" else -1
    since = step if metrics.is_evaluation(ours.name) else _window_start(ours, step)
    levels = [(_level(series, since, step), other) for other, series in theirs]
    rivals = [(level, other) for level, other in levels if math.isfinite(level)]
    level = _level(ours, since, step)
    if not rivals or not math.isfinite(level):
        return None
    rival_level, rival = min(rivals, key=lambda found: sign * found[0])
    if level == rival_level:
        return rival, f"level with {{}} at step {step:,}"
    gap = abs(level - rival_level) / abs(rival_level) if rival_level else math.inf
    amount = f"{percent(gap)} " if gap < 10 else "far "
    return rival, f"{amount}{'below' if level < rival_level else 'above'} {{}} at step {step:,}"


def _window_start(series: Series, step: int) -> int:
    count = series.count_before(step + 1)
    return series.point(count - min(max(count // 20, 1), _NOISE_WINDOW)).step


def _level(series: Series, since: int, step: int) -> float:
    """The mean over a window, or the value between the two points around it. NaN outside."""
    if not series.first.step <= step <= series.last.step:
        return math.nan
    inside = series.between(since, step)[-1000:].tolist()
    if inside:
        return float(sum(inside) / len(inside))
    index = series.count_before(step)
    before, after = series.point(index - 1), series.point(index)
    share = (step - before.step) / (after.step - before.step)
    return before.value + (after.value - before.value) * share


def setting_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def differing_settings(runs: Sequence[Run]) -> dict[str, list[str | None]]:
    """None where a run does not record a setting, which is no difference by itself."""
    table = {}
    for name in dict.fromkeys(name for run in runs for name in run.config):
        known = [run.config[name] for run in runs if name in run.config]
        if name not in _INCIDENTAL and any(value != known[0] for value in known):
            table[name] = [setting_text(r.config[name]) if name in r.config else None for r in runs]
    return dict(sorted(table.items(), key=lambda item: (item[1].count(None), item[0])))


def matches(run: Run, query: str) -> bool:
    """Each word is part of the name or status, or is `setting=value`, or a setting's value."""
    return all(_matches_word(run, word) for word in query.lower().split())


def _matches_word(run: Run, word: str) -> bool:
    if word in run.name.lower() or run.status.startswith(word):
        return True
    name, equals, wanted = word.rpartition("=")
    values = [value for key, value in run.config.items() if name in key.lower()]
    if any(setting_text(value).lower() == wanted for value in values):
        return True
    try:
        return bool(equals) and any(float(wanted) == v for v in values if not isinstance(v, bool))
    except ValueError:
        return bool(equals) and any(wanted in setting_text(value).lower() for value in values)


def short_names(names: Sequence[str], longest: int) -> list[str]:
    """Without the words that all of them share, if any is too long."""
    if len(names) < 2 or max(map(len, names)) <= longest:
        return list(names)
    split = [re.findall(r"[-_/,. ]*(?:\d[\d.]*e-\d+|[^-_/, ])*", name)[:-1] for name in names]
    head = tail = 0
    most = min(map(len, split)) - 1
    while head < most and len({words[head] for words in split}) == 1:
        head += 1
    while head + tail < most and len({words[-1 - tail] for words in split}) == 1:
        tail += 1
    kept = [words[head : len(words) - tail] for words in split]
    if len(set(map(len, kept))) == 1:
        varying = [len(set(column)) > 1 for column in zip(*kept, strict=True)]
        kept = [[word for word, keep in zip(words, varying, strict=True) if keep] for words in kept]
    short = ["".join(words).lstrip("-_/,. ") for words in kept]
    return short if all(short) and len(set(short)) == len(set(names)) else list(names)
