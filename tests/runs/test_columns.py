"""Columns that share their steps, held against plain lists."""

import random

import numpy as np
import pytest

from trainwatch._model.column import Column


@pytest.mark.parametrize("seed", range(40))
def test_columns_hold_what_lists_would_and_never_change_what_they_showed(seed):
    chance = random.Random(seed)
    pairs, shown = [(Column("x"), []) for _ in range(3)], []
    for _ in range(60):
        column, plain = chance.choice(pairs)
        last, act = plain[-1][0] if plain else 0, chance.random()
        strides = [chance.choices((5, 7), (200, 1))[0] for _ in range(chance.randint(1, 30))]
        new = [(last + int(at), chance.random()) for at in np.cumsum(strides)]
        if act < 0.5:
            column.extend(*map(np.array, zip(*new, strict=True)))
            plain += new
        elif act < 0.7:
            column.put(*new[0])
            plain += new[:1]
        elif act < 0.8:
            column.fork().put(last + 3, -1.0)
        else:
            column.drop_from(cut := chance.choice((0, last // 2)))
            plain[:] = [point for point in plain if point[0] < cut]
        shown.append((column.series(), list(plain)))
    for series, plain in shown:
        assert list(zip(series.steps.tolist(), series.values.tolist(), strict=True)) == plain


def test_evenly_spaced_steps_are_kept_once():
    first, second = Column("a"), Column("b")
    for column in (first, second):
        column.extend(np.arange(10, 1010, 10), np.ones(100))
    assert np.shares_memory(first.series().steps, second.series().steps)
