import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raytune_xgb.store.target_sketch import TargetSketch


def create_sketch(values, weights=None, partition_count=1):
    return TargetSketch.merge(
        [
            TargetSketch.from_values(values[rows], None if weights is None else weights[rows])
            for rows in np.array_split(np.arange(len(values)), partition_count)
        ]
    )


@given(st.integers(0, 999), st.integers(1, 20), st.sampled_from([0, 3, 30]))
def test_outliers_barely_move_the_mean_and_the_spread(seed, partition_count, outlier_count):
    values = np.random.default_rng(seed).normal(50, 4, 12_000)
    values[:outlier_count] = 1e8
    sketch = create_sketch(values, None, partition_count)
    assert sketch.mean == pytest.approx(50, abs=0.7)
    assert sketch.spread == pytest.approx(4, rel=0.4 if outlier_count else 0.03)


@given(st.integers(0, 999))
def test_weights_act_as_repetition(seed):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=3000), rng.integers(0, 4, 3000)
    values += np.choose(weights, [1e6, 0, 1, 5])
    weighted, repeated = create_sketch(values, weights, 3), create_sketch(values.repeat(weights))
    assert (weighted.mean, weighted.spread) == pytest.approx((repeated.mean, repeated.spread), 0.01)


def test_target_that_is_mostly_zero_keeps_its_mean():
    values = np.where(np.arange(100_000) % 500, 0, 1000.0)
    sketch = create_sketch(values, None, 4)
    assert (sketch.mean, sketch.center) == (pytest.approx(2), 0)
    assert sketch.spread > 10


@pytest.mark.parametrize(("constant", "expected"), [(0, 0), (1e4, 0), (1.7e9, 1.7e9), (-1e7, -1e7)])
def test_center_is_used_only_where_float32_is_too_coarse(constant, expected):
    values = np.random.default_rng(0).normal(constant, 60, 5000)
    assert create_sketch(values).center == pytest.approx(expected, rel=1e-6)
