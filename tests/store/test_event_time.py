"""Which column, if any, gives a table time folds by default."""

import numpy as np
import pandas as pd
import pytest

from raytune_xgb import plan, tune
from raytune_xgb.store.distributions import Distribution
from raytune_xgb.store.event_time import TimeColumn, choose_time, date_parts
from tests.stores import profile_of

DAY, YEAR = 86_400, 365 * 86_400
ROWS = 1000


def candidate(name, first=50 * YEAR, span=YEAR, distinct=365, missing=0.0, by_class=()):
    times = first + np.arange(round(ROWS * (1 - missing))) % distinct * (span / distinct)
    return TimeColumn((name,), ROWS, Distribution.of(times, 512, 512, 0.5), by_class)


@pytest.mark.parametrize(
    ("candidates", "expected"),
    [
        ([candidate("birth_date"), candidate("visit")], "visit"),
        ([candidate("signupDate"), candidate("ship_date"), candidate("OrderDate")], "OrderDate"),
        ([candidate("updated_at", 51 * YEAR), candidate("created_at")], "created_at"),
        ([candidate("a", 40 * YEAR, 10 * YEAR), candidate("b")], "b"),
        ([candidate("a", missing=0.05), candidate("b", 49 * YEAR)], "b"),
        ([candidate("date", 0, 50 * YEAR)], "date"),
        ([candidate("signup_date")], "signup_date"),
        ([candidate("account_created", 51 * YEAR), candidate("payment_date")], "payment_date"),
        ([candidate("user_created_at", 51 * YEAR), candidate("seen")], "seen"),
        ([candidate("week_ending")], "week_ending"),
        ([candidate("DOB")], None),
        ([candidate("card_expiry")], None),
        ([candidate("fdn", -30 * YEAR, 60 * YEAR)], None),
        ([candidate("date", missing=0.5)], None),
        ([candidate("date", distinct=2)], None),
        ([candidate("date", by_class=[candidate("").times, candidate("", span=DAY).times])], None),
    ],
)
def test_the_likeliest_time_of_the_event_that_supports_folds_is_chosen(candidates, expected):
    assert getattr(choose_time(candidates, ROWS), "time", None) == expected


def test_a_tiny_table_gets_no_time_folds_and_a_large_one_gets_one_period():
    assert choose_time([candidate("date")], 60) is None
    assert [choose_time([candidate("date")], rows).folds for rows in (1e3, 1e7)] == [3, 1]


def test_year_month_and_day_columns_are_matched_by_their_names():
    names = ["Day", "Month", "Year", "arrival_year", "arrival_month", "arrival_day_of_month"]
    others = ["day_of_year", "day_of_week", "model_year", "fiscalYear", "fiscalMonth"]
    assert list(date_parts(names + others)) == [
        ("Year", "Month", "Day"),
        ("arrival_year", "arrival_month", "arrival_day_of_month"),
        ("fiscalYear", "fiscalMonth"),
    ]


def sales(trend=0.0, daily_noise=0.0):
    rng, days = np.random.default_rng(0), np.arange(4000) % 400
    price = rng.uniform(1, 10, 4000)
    level = trend * days + daily_noise * np.repeat(rng.normal(size=40), 10)[days] * (-1) ** (
        days // 10
    )
    return pd.DataFrame(
        {
            "date": pd.Timestamp("2025-01-01") + pd.to_timedelta(days, "D"),
            "born": pd.Timestamp("1950-01-01") + pd.to_timedelta(rng.integers(0, 9999, 4000), "D"),
            "price": price,
            "y": level - price + rng.normal(0, 0.1, 4000),
        }
    )


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda d: {"date": d},
        lambda d: {"date": d.dt.date},
        lambda d: {"date": d.dt.tz_localize("UTC")},
        lambda d: {"date": d.dt.strftime("%Y-%m-%d")},
        lambda d: {"date": d.dt.strftime("%Y-%m-%dT%H:%M:%S").astype("category")},
        lambda d: {"year": d.dt.year, "month": d.dt.month, "day": d.dt.day},
        lambda d: {"year": d.dt.year * 1.0, "month": d.dt.month_name(), "day": d.dt.day},
    ],
)
def test_every_spelling_of_a_date_gives_the_same_folds_and_says_so(cluster, rewrite):
    table = sales()
    columns = rewrite(table.pop("date"))
    planned = plan(table.assign(**columns), "y")
    assert planned.folds[-1].description == (
        "trains on 2025-01-01 to 2025-11-16, scores 2025-11-17 to 2026-02-04"
    )
    assert f"later rows, by {', '.join(map(repr, columns))}. To choose" in planned.notes[0]


def test_forms_of_the_time_stay_only_if_they_improve_forecasts(cluster, tmp_path):
    def list_dropped(name, table, **settings):
        return tune(table, "y", trials=0, rounds=2, out=tmp_path / name, **settings).left_out

    noisy_table = sales(daily_noise=3)
    assert "seconds(date)" not in list_dropped("trend", sales(trend=0.1))
    dropped = list_dropped("noise", noisy_table)
    assert {"month(date)", "day(date)"} <= set(dropped)
    assert list_dropped("constrained", noisy_table, monotone={"date": 1}) == []
    retrained = list_dropped("warm", noisy_table, warm_start=tmp_path / "noise", validation=False)
    assert retrained == dropped


def test_random_rows_can_be_asked_for_and_a_birth_date_alone_gets_them(cluster):
    asked = plan(sales(), "y", validation={"fraction": 0.2})
    assert ([fold.description for fold in asked.folds], asked.notes) == (["random"], ())
    (note,) = plan(sales(), "y", drop="date").notes
    assert note.startswith("Validation rows are drawn at random, not by 'born'")


def test_no_period_is_left_without_weight_or_without_a_class_that_the_metric_needs(cluster):
    def is_by_time(table, target, **settings):
        return len(profile_of(table, target, **settings).split.folds) == 3

    table = sales().drop(columns="born")
    is_recent = table.date > "2025-09-01"
    assert not is_by_time(table.assign(w=1.0 * is_recent), "y", weight="w")
    assert is_by_time(table.assign(w=1.0 * (table.price > 5)), "y", weight="w")
    kinds = np.where(is_recent & (table.price > 9), "new", np.where(table.price > 5, "a", "b"))
    table = table.drop(columns="y").assign(kind=kinds)
    assert [is_by_time(table, "kind", metrics=m) for m in ("mlogloss", "auc")] == [True, False]
