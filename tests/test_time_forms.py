"""One table gives the same folds and predictions from every source, however its time is stored."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from raytune_xgb import load_model, tune
from raytune_xgb.model.prediction import write_predictions
from tests.stores import fit_here, profile_of

DAY_FORMS = {
    "date": lambda days: days.dt.date,
    "timestamp": lambda days: days,
    "iso": lambda days: days.dt.strftime("%Y-%m-%d"),
    "month first": lambda days: days.dt.strftime("%m/%d/%Y"),
    "day first": lambda days: days.dt.strftime("%d.%m.%Y"),
    "month name": lambda days: days.dt.strftime("%-d %b %Y"),
    "integer": lambda days: days.dt.strftime("%Y%m%d").astype(int),
    "unix": lambda days: days.dt.as_unit("s").astype(int),
    "period": lambda days: days.dt.to_period("D"),
}
MONTH_FORMS = {
    "timestamp": lambda days: days,
    "text": lambda days: days.dt.strftime("%Y-%m"),
    "month name": lambda days: days.dt.strftime("%b %Y"),
    "integer": lambda days: days.dt.strftime("%Y%m").astype(int),
    "period": lambda days: days.dt.to_period("M"),
}
SETTINGS = {"trials": 2, "rounds": 8}


def generate_table(seed, frequency):
    rng = np.random.default_rng(seed)
    start = pd.Timestamp("2020-01-01") + pd.Timedelta(days=int(rng.integers(1000)))
    days = pd.Series(rng.choice(pd.date_range(start, periods=60, freq=frequency), 600))
    price = rng.uniform(1, 2000, 600).round(2)
    target = (price / 500 + days.dt.month + days.dt.day_of_week + rng.normal(size=600)).round(3)
    return pd.DataFrame({"order_date": days, "price": price, "y": target})


def list_sources(frame, directory):
    """Return the table in each source. Polars and Delta hold what a reader makes of the CSV."""
    directory.mkdir()
    frame.to_csv(directory / "a.csv", index=False)
    frame.to_parquet(directory / "a.parquet")
    sources = {"pandas": frame, "csv": directory / "a.csv", "parquet": directory / "a.parquet"}
    sources["polars"] = pl.read_csv(directory / "a.csv")
    write_deltalake(directory / "delta", pa.table(pd.read_csv(directory / "a.csv")))
    return sources | {"delta": directory / "delta"}


@pytest.mark.parametrize(
    ("seed", "frequency", "forms"),
    [(0, "D", DAY_FORMS), (1, "MS", MONTH_FORMS)],
    ids=["days", "months"],
)
def test_every_form_in_every_source_gives_one_model(cluster, tmp_path, seed, frequency, forms):
    table = generate_table(seed, frequency)
    expected_folds = profile_of(table, "y").split.folds
    expected = fit_here(table, "y", **SETTINGS).predict(table)
    assert expected_folds[0].description.startswith("trains on 20")
    for form, write in forms.items():
        frame = table.assign(order_date=write(table["order_date"]))
        for name, data in list_sources(frame, tmp_path / form).items():
            assert profile_of(data, "y").split.folds == expected_folds, (form, name)
            model = fit_here(data, "y", **SETTINGS)
            assert np.array_equal(model.predict(frame), expected), (form, name)
            assert np.array_equal(model.predict(table), expected), (form, name)


INDEX_FORMS = {
    "unnamed": lambda frame: frame.rename_axis(None),
    "named": lambda frame: frame,
    "periods": lambda frame: frame.to_period("D").rename_axis(None),
    "text": lambda frame: frame.set_axis(frame.index.strftime("%m/%d/%Y")),
    "multi": lambda frame: frame.set_index([np.arange(len(frame)), frame.index]),
}


@pytest.mark.parametrize(
    ("form", "file_format"),
    [
        *((form, None) for form in INDEX_FORMS),
        *product(["unnamed", "periods"], ["parquet", "feather"]),
    ],
)
def test_time_index_gives_time_folds_and_is_no_feature(cluster, tmp_path, form, file_format):
    table = generate_table(2, "D")
    data = INDEX_FORMS[form](table.set_index("order_date"))
    if file_format:
        getattr(data, f"to_{file_format}")(data := tmp_path / f"a.{file_format}")
    profile = profile_of(data, "y")
    assert profile.split.folds == profile_of(table, "y").split.folds
    assert profile.encoding.names == ["price"]


def test_csv_file_and_the_frames_read_from_it_give_one_model(cluster, tmp_path):
    table = generate_table(3, "D").assign(stock=pd.array([1, 2, None] * 200, "Int64"))
    options = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y", "na_rep": "NA"}
    table.to_csv(path := tmp_path / "a.csv", index=False, **options)
    expected = fit_here(table, "y", **SETTINGS).predict(table)
    frames = [pd.read_csv(path, sep=";"), pl.read_csv(path, separator=";")]
    for data in (path, *frames):
        model = fit_here(data, "y", **SETTINGS)
        assert all(np.array_equal(model.predict(frame), expected) for frame in (table, *frames))


def test_notation_lasts_through_a_saved_run(cluster, tmp_path):
    table = generate_table(4, "D")
    frame = table.assign(order_date=table["order_date"].dt.strftime("%d/%m/%Y"))
    is_ambiguous = table["order_date"].dt.day <= 12
    frame[is_ambiguous].to_csv(ambiguous := tmp_path / "ambiguous.csv", index=False)
    result = tune(frame, "y", test=ambiguous, out=tmp_path / "run", **SETTINGS)
    assert sum("'order_date' as dates like 31/01/2026" in note for note in result.notes) == 1
    assert not any("warm_start" in note for note in result.notes)
    expected = result.model.predict(table[is_ambiguous])
    error = np.sqrt(np.mean((expected - table["y"][is_ambiguous]) ** 2))
    assert result.test_scores["rmse"] == pytest.approx(error, rel=1e-4)
    write_predictions(load_model(result.out), str(ambiguous), str(tmp_path / "scored.parquet"))
    assert np.array_equal(pd.read_parquet(tmp_path / "scored.parquet")["prediction"], expected)
    scored = result.validation_predictions(keep="y")
    by_fold = ((scored["y"] - scored["prediction"]) ** 2).groupby(scored["fold"]).mean() ** 0.5
    assert by_fold.mean() == pytest.approx(result.scores["rmse"], rel=1e-4)


def test_train_window_counts_the_months_of_an_integer_period(cluster):
    periods = np.repeat([*range(202401, 202413), *range(202501, 202504)], 10)
    table = {"period": periods, "x": np.arange(150) % 7, "y": np.arange(150.0)}
    validation = {"time": "period", "train_window": 12, "cutoffs": [202502]}
    split = profile_of(table, "y", validation=validation).split
    assert split.rows(split.refit_segments) == 120
    assert split.folds[0].description.startswith("trains on 2024-02-01 to 2025-01-01")
