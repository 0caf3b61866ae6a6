from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raytune_xgb import Error
from raytune_xgb.job.validation import Validation, needs_refit
from raytune_xgb.store.distributions import Distribution
from raytune_xgb.store.splits import check_folds, make_split, split_by_time
from raytune_xgb.store.time_axis import TimeAxis

DAY = 86_400
spans = st.none() | st.integers(1, 12)


def split_times(times, is_dated=False, notation=None, zone="UTC", **settings):
    axis = Distribution.of(times, 10_000, 10_000, 0.5)
    validation = Validation(time="t", **settings)
    split = split_by_time(validation, TimeAxis("t", axis, is_dated, notation, zone), len(times))
    segments = split.assign(np.arange(len(times)), times)
    assert np.bincount(segments, minlength=split.data_segments).tolist() == list(split.segment_rows)
    return split, [
        (times[np.isin(segments, f.train)], times[np.isin(segments, f.valid)]) for f in split.folds
    ]


@given(st.integers(0, 999), st.integers(1, 5), spans, spans, spans)
def test_no_training_row_is_as_late_as_a_validation_row(seed, folds, horizon, gap, window):
    times = np.random.default_rng(seed).integers(0, 100, 3000).astype(float)
    times[:5] = np.nan
    _, pairs = split_times(times, folds=folds, horizon=horizon, gap=gap, train_window=window)
    assert len(pairs) == folds
    for train, valid in pairs:
        assert valid.min() - train.max() == 1 + (gap or 0)
        assert not horizon or len(np.unique(valid)) == horizon
        assert not window or len(np.unique(train)) <= window
    scored = np.concatenate([valid for _, valid in pairs])
    assert len(scored) == np.sum(times >= scored.min())


def test_cutoffs_begin_the_scored_periods():
    days = np.arange("2026-01-01", "2026-04-01", dtype="datetime64[D]").astype(float) * DAY
    split, _ = split_times(days, True, cutoffs=["2026-03-01", date(2026, 2, 1)])
    assert [fold.description for fold in split.folds] == [
        "trains on 2026-01-01 to 2026-01-31, scores 2026-02-01 to 2026-02-28",
        "trains on 2026-01-01 to 2026-02-28, scores 2026-03-01 to 2026-03-31",
    ]


def get_seconds(dates):
    return pd.DatetimeIndex(dates).as_unit("s").asi8.astype(float)


@given(
    st.sampled_from(["MS", "ME", "15th"]),
    st.integers(0, 60),
    st.integers(1, 4),
    st.integers(0, 2),
    st.integers(1, 14),
    st.sampled_from([None, "Europe/Berlin", "America/New_York"]),
)
def test_month_spans_count_calendar_months(frequency, skipped, horizon, gap, window, zone):
    dates = pd.date_range("2019-01-01", periods=100, freq=frequency.replace("15th", "MS"))
    dates = (dates + pd.Timedelta(days=14 * (frequency == "15th"))).tz_localize(zone)
    times = get_seconds(dates[skipped : skipped + 40])
    spans = {"horizon": f"{horizon}M", "gap": f"{gap} months", "train_window": f"{window}mo"}
    split, pairs = split_times(times, True, zone=zone or "UTC", folds=3, **spans)
    assert split.rows(split.refit_segments) == window
    for train, valid in pairs:
        assert (len(train), len(valid)) == (window, horizon)
        assert np.sum((times > train.max()) & (times < valid.min())) == gap


def test_month_spans_on_daily_rows_and_lowercase_m():
    days = get_seconds(pd.date_range("2024-01-01", "2025-06-30"))
    split, _ = split_times(days, True, folds=2, horizon="3M", train_window="1y")
    assert [fold.description for fold in split.folds] == [
        "trains on 2024-01-01 to 2024-12-31, scores 2025-01-01 to 2025-03-31",
        "trains on 2024-04-01 to 2025-03-31, scores 2025-04-01 to 2025-06-30",
    ]
    for span, minutes in [("3m", 3), ("3min", 3), ("1H30M", 90), (timedelta(minutes=2), 2)]:
        assert len(split_times(np.arange(1000.0) * 60, True, horizon=span)[1][0][1]) == minutes


@pytest.mark.parametrize(
    ("notation", "frequency"), [("day", "D"), ("week", "W-MON"), ("month", "MS"), ("quarter", "QS")]
)
def test_span_without_a_unit_counts_the_columns_periods(notation, frequency):
    times = get_seconds(pd.date_range("2020-01-01", periods=30, freq=frequency))
    split, _ = split_times(times, True, notation, train_window=12)
    assert split.rows(split.refit_segments) == 12


@pytest.mark.parametrize(
    ("times", "is_dated", "span", "message"),
    [
        (np.arange(90.0) * DAY, True, 28, "28 with no unit, but 't' holds dates"),
        (np.arange(90.0), False, "3M", "3M, but 't' holds numbers"),
        (np.r_[202401:202414, 202501:202504.0], False, 12, "'t' holds a year and a period"),
    ],
)
def test_span_with_no_clear_meaning_is_rejected(times, is_dated, span, message):
    with pytest.raises(Error, match=message):
        split_times(times, is_dated, train_window=span)


@pytest.mark.parametrize("settings", [{}, {"horizon": "28d"}, {"train_window": "3M"}])
def test_placeholder_dates_define_no_period(settings):
    days = get_seconds(pd.date_range("2025-01-01", "2025-12-31"))
    placeholders = np.array(["1900-01-01", "1970-01-01", "2049-12-31", "9999-12-31"], "M8[s]")
    expected, _ = split_times(days, True, **settings)
    split, _ = split_times(np.append(days, placeholders.astype(float).repeat(3)), True, **settings)
    assert split.folds == expected.folds
    assert split.segment_rows == (*expected.segment_rows[:-1], 12)


def test_many_dates_in_the_year_9999_are_placeholders_and_a_span_cannot_reach_that_far():
    days = get_seconds(pd.date_range("2025-01-01", "2025-12-31"))
    times = np.append(days, np.full(200, np.datetime64("9999-12-31", "s").astype(float)))
    assert split_times(times, True, horizon="1M")[0].segment_rows[-1] == 200
    with pytest.raises(Error, match="reaches too far"):
        split_times(days, True, train_window="9999y")


def test_an_empty_fold_is_refused():
    split, _ = split_times(np.arange(10.0), cutoffs=[5, 50])
    with pytest.raises(Error, match=r"Fold 2 .* has no validation rows"):
        check_folds(split)
    with pytest.raises(Error, match="2 distinct times"):
        split_times(np.array([1.0, 1, 2]), folds=3)


@given(
    st.lists(st.integers(1, 500), min_size=1, max_size=5), st.floats(0.01, 0.9), st.integers(2, 7)
)
def test_random_splits_are_stratified_and_counted_exactly(class_rows, fraction, folds):
    for validation, share in [
        (Validation(fraction=fraction), fraction),
        (Validation(folds=folds), 1 / folds),
    ]:
        split = make_split(validation, np.array(class_rows), [])
        assigned = [split.assign(np.arange(rows), None) for rows in class_rows]
        counted = np.bincount(np.concatenate(assigned), minlength=split.data_segments)
        assert counted.tolist() == list(split.segment_rows)
        assert all(abs(np.sum(segments == 1) - share * len(segments)) <= 1 for segments in assigned)


def test_the_default_holdout_is_a_fifth_up_to_two_million_and_a_small_one_needs_no_refit():
    assert make_split(Validation(), np.array([1000]), []).segment_rows == (800, 200)
    assert make_split(Validation(), np.array([500_000_000]), []).segment_rows[1] == 2_000_000
    assert needs_refit(Validation(), 50_000_000)
    assert not needs_refit(Validation(), 100_000_000)
