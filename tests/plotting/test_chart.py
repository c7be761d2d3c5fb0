import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainwatch._plotting import chart, raster, ticks
from trainwatch._plotting.downsampling import LEVELS, bucket, smooth
from trainwatch._plotting.yaxis import Scale, y_axis
from trainwatch._text.spans import plain

from support.runs import series
from support.terminal import has_chart


def rows(values, letter="", **look):
    curve = chart.Curve(series("x", values), "c0", letter=letter)
    return list(map(plain, chart.draw([curve], [], chart.Look(**look), (80, 12), []).lines))


def test_no_value_crashes_a_chart():
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("any_value.py")], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("letter", ["", "A"], ids=["alone", "overlaid"])
def test_one_spike_in_a_million_points_shows_at_every_zoom_level(letter):
    values = np.random.default_rng(0).normal(1, 0.02, 1_000_000)
    values[612_344], reach = 5, 1_000_000
    while reach:
        shown = rows(values, letter, span=(612_345 - reach, 612_345 + reach), smoothing="heavy")
        [top] = [row for row in shown if row.startswith("│    5┤")]
        assert has_chart(top) or "•" in top
        reach //= 2


def test_one_nan_in_many_points_is_marked():
    assert "×" in rows([1.0] * 5000 + [math.nan] + [2.0] * 5000)[1]


def test_a_gap_is_not_bridged():
    shown = rows({step: 1 + step / 1000 for step in [*range(300), *range(700, 1000)]})
    assert not any(has_chart(row[35:50]) for row in shown)


def test_clipping_marks_what_it_clips_and_so_does_a_log_scale():
    values = [900.0, *np.linspace(2, 1, 200)]
    assert "▲" not in rows(values, log=False)[1]
    clipped = "\n".join(rows(values, log=False, clip=True))
    assert "▲" in clipped and "2┤" in clipped
    assert "▼" in rows([1, 10, -1, 100], log=True)[-2]


def test_zoomed_between_two_points_the_line_still_shows():
    assert has_chart("".join(rows({0: 1.0, 50: 1.5, 1000: 2.0}, span=(40, 60))))


def test_ticks_are_round():
    labels = [
        [text for _, text in found]
        for found in (
            ticks.linear(0, 1040, 6),
            ticks.linear(0, 65_000, 4),
            ticks.linear(0, 3.1e-4, 4),
            ticks.logarithmic(0.02, 15, 4),
            ticks.times(0, 7300, 5),
        )
    ]
    assert [" ".join(found) for found in labels] == [
        "0 200 400 600 800 1000",
        "0 20k 40k 60k",
        "0 1e-4 2e-4 3e-4",
        "0.1 1 10",
        "0 30m 1h 1h30m 2h",
    ]


@pytest.mark.parametrize("level", LEVELS)
def test_smoothing_has_no_bias_at_either_end(level):
    columns = np.arange(200)
    trend = 1 - columns / 200
    noisy = trend + 0.05 * (-1) ** columns
    assert np.abs(smooth(columns, noisy, np.ones(200, int), level) - trend).max() < (
        0.051 if level == "off" else 0.03
    )


def test_by_default_a_clean_curve_is_left_alone():
    heights = np.exp(-np.arange(200) / 20)
    assert smooth(np.arange(200), heights, np.ones(200, int), "auto").tolist() == heights.tolist()


@given(
    st.lists(st.floats(width=32), min_size=1, max_size=80),
    st.lists(st.integers(-5, 90), min_size=2, max_size=12),
)
def test_bucketing_equals_going_point_by_point(values, edges):
    edges, expected = sorted(edges), []
    for column in range(len(edges) - 1):
        inside = [
            x for step, x in enumerate(values, 1) if edges[column] <= step < edges[column + 1]
        ]
        finite = [x for x in inside if math.isfinite(x)]
        if inside:
            expected.append(
                [
                    column,
                    len(inside),
                    min(finite, default=math.nan),
                    max(finite, default=math.nan),
                    len(inside) - len(finite),
                ]
            )
    found = bucket(series("x", values), np.array(edges))
    np.testing.assert_array_equal(
        np.column_stack([*found[:4], found.not_finite]), np.reshape(expected, (-1, 5))
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_growing_line_has_the_dots_of_one_that_is_drawn_whole(seed):
    rng = np.random.default_rng(seed)
    xs, ys = np.arange(120), np.clip(20 + rng.integers(-2, 3, 120).cumsum(), 0, 39)
    given = xs, ys, rng.random(120) < 0.05, 60, 10
    assert np.array_equal(raster.growing_line(*given), raster.line(*given))


@pytest.mark.parametrize("counts", [(0, 0), (1, 0, 2), (30, 15, 1, 30), (30,) * 26])
def test_a_crowd_has_the_dots_that_plotext_gives_its_lines_one_over_another(counts):
    rng, lines = np.random.default_rng(0), []
    expected, on_top = np.zeros((2, 10, 80), int)
    for index, count in enumerate(counts):
        # Odd strides, so that no dot falls half-way between two places.
        xs = rng.choice([1, 3, 5], count).cumsum()
        ys = 2 * rng.integers(0, 20, count) + np.arange(count) % 2
        lines.append((xs, ys, rng.random(count) < 0.2))
        alone = raster.line(*lines[-1], 80, 10)
        expected[alone > 0], on_top[alone > 0] = alone[alone > 0], index
    np.testing.assert_array_equal(raster.crowd(lines, 80, 10), (expected, on_top))


@given(st.floats(-1e6, 1e6), st.floats(1e-4, 1e6), st.integers(3, 40))
def test_each_y_label_is_on_the_row_of_its_value_and_they_are_evenly_spaced(low, span, count):
    scale, labels = y_axis(Scale(low, low + span, False), count)
    assert scale.low <= low and low + span <= scale.high <= scale.low + 3.01 * span
    assert len(set(np.diff(sorted(labels)))) == 1
    for row, text in labels.items():
        value = float(text.replace(",", "").replace("k", "e3").replace("M", "e6"))
        assert scale.height(value) * (4 * count - 1) == pytest.approx(
            4 * (count - 1 - row) + 1.5, abs=0.01
        )


@pytest.mark.parametrize("height", range(5, 20))
def test_a_constant_zero_is_drawn_beside_its_label(height):
    drawn = chart.draw(
        [chart.Curve(series("x", [0.0] * 200), "c0")], [], chart.Look(), (60, height), []
    )
    assert [row[:7] for row in map(plain, drawn.lines) if has_chart(row)] == ["│    0┤"]


@pytest.mark.parametrize("level", ["auto", "strong", "heavy"])
def test_the_smoothed_line_does_not_fall_before_a_cliff(level):
    columns = np.arange(200)
    noisy = np.where(columns < 120, 0.85, 0.15) + np.random.default_rng(0).normal(0, 0.04, 200)
    line = smooth(columns, noisy, np.ones(200, int), level)
    assert line[100:120].min() > 0.78 and line[120:140].max() < 0.22
