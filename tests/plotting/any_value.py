"""Run by test_chart.py in a process of its own, since plotext can abort."""

import math
import warnings

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from trainwatch._model.series import Series
from trainwatch._plotting import chart
from trainwatch._plotting.downsampling import LEVELS
from trainwatch._plotting.sparkline import Sparklines
from trainwatch._text.spans import width_of

ODD = [
    math.nan,
    math.inf,
    -math.inf,
    1e308,
    -1e308,
    1.7976931348623157e308,
    5e-324,
    -5e-324,
    0.0,
    -1.0,
    1.0,
]
VALUE = st.one_of(st.sampled_from(ODD), st.floats())
STEP = st.integers(-(2**53), 2**53) | st.integers(0, 50)


@st.composite
def curves(draw):
    values = draw(st.lists(VALUE, min_size=1, max_size=12)) * draw(st.sampled_from([1, 1, 9, 200]))
    steps = draw(STEP) + np.arange(len(values)) * draw(st.sampled_from([1, 7, 10**9]))
    series = Series("x", steps, np.array(values))
    return chart.Curve(
        series, "c0", letter=draw(st.sampled_from(["", "A"])), evaluation=draw(st.booleans())
    )


LOOKS = st.builds(
    chart.Look,
    unit=st.sampled_from(["step", "epoch", "time"]),
    smoothing=st.sampled_from(list(LEVELS)),
    log=st.sampled_from([None, True, False]),
    clip=st.booleans(),
    span=st.none() | st.tuples(STEP, STEP).map(sorted).map(tuple),
    cursor=st.none() | STEP,
    focus=st.none()
    | st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=2, unique=True).map(sorted),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=800)
@given(
    st.lists(curves(), min_size=1, max_size=3),
    LOOKS,
    st.tuples(st.integers(2, 120), st.integers(1, 30)),
)
def every_chart_fills_its_box(shown, look, size):
    marks = [chart.Mark(shown[0].series.last.step, "★", "good", 1e308)]
    lines = chart.draw(shown, marks, look, size, [("title", "")]).lines
    assert [width_of(line) for line in lines] == [size[0]] * size[1]
    (sparklines := Sparklines(6)).take({(sketched := shown[0].series): "x"})
    assert 0 < len(sparklines.of(sketched)) <= 6


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    every_chart_fills_its_box()
