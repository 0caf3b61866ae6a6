"""A column that arrives with another type than it had in training."""

import tempfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from raytune_xgb import Error, cli, load_model
from raytune_xgb.columns.text import iso_dates
from raytune_xgb.files import locate
from raytune_xgb.model.prediction import write_predictions
from raytune_xgb.model.unknown import UnknownCategoryWarning
from tests.models import model_of

pytestmark = pytest.mark.filterwarnings("error::raytune_xgb.model.unknown.UnknownCategoryWarning")

DAYS = [date(2026, 1, 3), date(2026, 1, 4)]
TIMES = [datetime(2026, 1, 3, 8, 0, 1), datetime(2026, 1, 3, 8, 0, 2)]
IN_UTC = [moment.replace(tzinfo=ZoneInfo("UTC")) for moment in TIMES]
IN_TOKYO = [moment.astimezone(ZoneInfo("Asia/Tokyo")) for moment in IN_UTC]


def learned(values, **settings):
    """A model that predicts the position of a value of `x`, and -1 where it is missing."""
    values = pa.array(values)
    x = pa.concat_arrays([values, pa.nulls(1, values.type)] * 20)
    return model_of(pa.table({"x": x, "y": [*range(len(values)), -1.0] * 20}), **settings)


def positions(model, values):
    return model.predict({"x": values}).round(2).tolist()


def by_command(model, data, folder):
    model.save(locate(folder / "model"))
    write_predictions(load_model(folder / "model"), str(data), str(folder / "scored.parquet"))
    return pq.read_table(folder / "scored.parquet")["prediction"].to_numpy()


@pytest.mark.parametrize("settings", [{}, {"categorical": "x"}], ids=["inferred", "categorical"])
@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (["01234", "A7"], [1234]),
        (["1.10", "2.0", "beta"], [1.1, 2.0]),
        (["False", "True"], [False, True]),
        (["0", "1"], [False, True]),
        ([3, 17], ["3", " 17.0"]),
        ([3, 17], [Decimal("3.00"), Decimal("17.00")]),
        ([2**62, 2**62 + 1], [str(2**62), str(2**62 + 1)]),
        ([0.1, 0.7], ["0.10", "7e-1"]),
        ([0.1, 0.7], np.float32([0.1, 0.7])),
        (np.float32([0.1, 0.7]), np.float32([0.1, 0.7]).astype("f8")),
        ([Decimal("1.15"), Decimal("8.20")], [1.15, 8.2]),
        ([False, True], [0, 1]),
        ([False, True], [0.0, 1.0]),
        ([False, True], ["FALSE", "true"]),
        ([0, 1], [False, True]),
        ([0, 1], ["False", "True"]),
        (DAYS, ["2026-01-03", "2026-01-04"]),
        (DAYS, [datetime(2026, 1, 3, 23, 59, 59), datetime(2026, 1, 4)]),
        (["2026-01-03", "2026-01-04"], DAYS),
        (TIMES, pa.array(TIMES, pa.timestamp("ns"))),
        (TIMES, ["2026-01-03T08:00:01", "2026-01-03 08:00:02.000"]),
        (TIMES, IN_UTC),
        (IN_UTC, TIMES),
        (IN_UTC, IN_TOKYO),
        (IN_TOKYO, ["2026-01-03T08:00:01Z", "2026-01-03T10:00:02+02:00"]),
        (np.float16([0.1, 0.7]), np.float16([0.1, 0.7])),
        ([time(8), time(9, 30)], ["08:00", "09:30:00"]),
        ([timedelta(1), timedelta(2)], ["1 days 00:00:00", "P2D"]),
    ],
)
def test_what_is_unambiguous_is_converted(trained, given, settings):
    model = learned(trained, **settings)
    assert positions(model, given) == list(range(len(given)))
    for kind in (pa.null(), pa.string(), pa.float64(), pa.date32(), pa.list_(pa.int8())):
        assert positions(model, pa.nulls(1, kind)) == [-1]
    assert model.predict(pd.DataFrame({"x": [np.nan]})).round(2).tolist() == [-1]


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        (DAYS, [20260103], "is integer here, but was date"),
        (["2026-01-03", "2026-01-04"], [20260103], "is integer here, but was date"),
        (DAYS, ["2026-01-03", "03/01/2026"], "'03/01/2026', which can be"),
        ([20260103, 20260104], DAYS, "is date here, but was integer"),
        ([20260103, 20260104], np.float32([20260104]), "too few digits"),
        ([2**62, 2**62 + 1], [2.0**62], "too few digits"),
        ([1.5, 2.5], ["1.5", "2,5"], "'2,5' cannot be read"),
        ([False, True], [0, 2], "It holds 2"),
        (["Oslo", "Lima"], [0, 1], "None of its categories"),
        (["01234", "1234"], [1234], "any of '01234', '1234'"),
        (["1.1", "1.10", "beta"], [1.1], "any of '1.1', '1.10'"),
        (TIMES, IN_TOKYO, "remove the zone"),
        (TIMES, ["2026-01-03T08:00:01+09:00"], "remove the zone"),
        (IN_TOKYO, TIMES, "tz_localize"),
        (TIMES, [time(8)], "is time here"),
        ([timedelta(1), timedelta(2)], [86400], "has no unit"),
        (["a", "b"], [["a"]], "is list"),
        ([1, 2], [b"1"], "is binary"),
    ],
)
def test_the_rest_is_refused_by_name(trained, given, message):
    with pytest.raises(Error, match=f"^Column 'x' .*{message}"):
        learned(trained).predict({"x": given})


def test_a_column_that_was_empty_in_training_takes_anything():
    model = model_of(pd.DataFrame({"x": np.nan, "z": [0, 1] * 9, "y": [0.0, 1.0, 2.0] * 6}))
    assert len(set(model.predict({"x": ["a", "b"], "z": [1, 1]}))) == 1


def test_tomorrow_as_iso_text_is_a_later_date():
    model = learned(["2026-01-03", "2026-01-04"])
    assert model.predict(pd.DataFrame({"x": ["2026-01-05"]})).round(2).tolist() == [1]


def test_iso_dates_are_told_from_other_text():
    assert iso_dates(pa.chunked_array([["2026-01-03", None, "", "2026-01-03 08:00"]]))
    assert iso_dates(pa.chunked_array([["2026-01-03T08:00:00Z"]]).dictionary_encode())
    for other in (["2026-13-01"], ["20260103"], ["2026-01-03"] * 99 + ["x"], DAYS):
        assert iso_dates(pa.chunked_array([other])) is None


@pytest.mark.parametrize("has_null", [False, True], ids=["at prediction", "in training"])
def test_pandas_bands_match_with_and_without_a_missing_value(has_null):
    complete, with_null = (pd.cut([5, 15, last], [0, 10, 20]) for last in (15, np.nan))
    trained, given = (with_null, complete) if has_null else (complete, with_null)
    model = model_of(pd.DataFrame({"x": trained.repeat(20), "y": np.repeat([0, 1, 1.0001], 20)}))
    assert model.predict(pd.DataFrame({"x": given}))[:2].round(2).tolist() == [0, 1]


def test_a_csv_file_that_lacks_the_one_word_predicts_as_the_whole_file(tmp_path):
    lines = ["1.10,0", "2.0,1", "1.1,2", "beta,3"]
    (tmp_path / "all.csv").write_text("\n".join(["x,y", *lines * 20]))
    (tmp_path / "new.csv").write_text("\n".join(["x,y", *lines[:3]]))
    found = by_command(model_of(tmp_path / "all.csv"), tmp_path / "new.csv", tmp_path)
    assert found.round(2).tolist() == [0, 1, 2]


def test_offsets_in_a_csv_file_are_not_taken_for_clock_times(tmp_path):
    (tmp_path / "new.csv").write_text("x,z\n2026-01-03 08:00:01+09:00,1\n")
    with pytest.raises(Error, match="remove the zone"):
        by_command(learned(TIMES), tmp_path / "new.csv", tmp_path)


def test_the_model_and_the_command_count_unknown_categories(tmp_path):
    model, new = learned(["Oslo", "Lima"]), pa.table({"x": ["Rome", "Oslo", None, "Bonn"]})
    said = r"Of 4 rows, some have an unknown category: 2 in 'x' \(taken as missing\)"
    for method in (model.predict, model.predict_table, model.contributions, model.matrix):
        with pytest.warns(UnknownCategoryWarning, match=said) as caught:
            method(new)
        assert [warning.filename for warning in caught] == [__file__]
    model.save(locate(tmp_path / "model"))
    pq.write_table(new, tmp_path / "new")
    paths = [str(tmp_path / name) for name in ("model", "new", "scored")]
    output = CliRunner().invoke(cli.app, ["predict", *paths, "--shap"]).output
    assert output.count("2 in 'x'") == 1


@cache
def mixed(seed):
    """A table with a column of each type, and a model in which every column matters."""
    rng = np.random.default_rng(seed)
    start = np.datetime64("2026-03-01T00:00:00.000")
    options = {
        "count": np.arange(9),
        "yyyymmdd": 20260101 + np.arange(9),
        "price": rng.integers(1, 9999, 9) / 100,
        "narrow": 1e9 + rng.random(9),
        "single": rng.normal(size=9).astype("f4"),
        "flag": np.array([False, True]),
        "day": np.datetime64("2026-01-01") + np.arange(9).astype("m8[D]"),
        "at": start + rng.integers(0, 60_000, 9).astype("m8[ms]"),
        "zoned": pa.array(
            start + rng.integers(0, 10**10, 9).astype("m8[ms]"), pa.timestamp("ms", "Europe/Oslo")
        ),
        "zip": np.array(["01234", "00501", "10001", "1.10"]),
        "city": np.array(["Köln", "東京", "a,b", 'say "hi"']),
        "shelf": np.array([3, 17, 41_000_000]),
        "size": np.array([0.1, 2.5, 1e-7]),
    }
    columns, y = {}, 0
    for name, values in options.items():
        picks = rng.integers(0, len(values), 300)
        columns[name] = pa.array(values).take(pa.array(picks, mask=rng.random(300) < 0.1))
        y = y + rng.normal(size=len(values))[picks]
    table = pa.table(columns | {"y": y})
    model = model_of(table, categorical=["shelf", "size"])
    assert min(model.importances.values()) > 0
    return table, model


TEXT = [pa.string(), pa.large_string(), pa.string_view()]
LOSSLESS = {
    "count": [pa.int8(), pa.uint64(), pa.float32(), pa.decimal128(25, 2), *TEXT],
    "yyyymmdd": [pa.int32(), pa.uint64(), pa.float64(), pa.decimal128(20, 0), *TEXT],
    "price": [pa.decimal128(9, 2), *TEXT],
    "narrow": TEXT,
    "single": [pa.float64(), *TEXT],
    "flag": [pa.int8(), pa.float64(), *TEXT],
    "day": [pa.date64(), pa.timestamp("ns"), pa.timestamp("s", "UTC"), *TEXT[:2]],
    "at": [pa.timestamp("us"), pa.timestamp("ns"), *TEXT[:2]],
    "zoned": [pa.timestamp("ns", "UTC"), pa.timestamp("us", "Asia/Tokyo"), *TEXT[:2]],
    "zip": [pa.float64(), *TEXT],
    "city": TEXT,
    "shelf": [pa.int32(), pa.float64(), pa.decimal128(25, 3), *TEXT],
    "size": [pa.float32(), pa.decimal128(12, 8), *TEXT],
}


@given(
    st.integers(0, 2),
    st.fixed_dictionaries({name: st.sampled_from(kinds) for name, kinds in LOSSLESS.items()}),
    st.sets(st.sampled_from(["count", "day", "zip", "city", "shelf"])),
    st.sampled_from([pa.table, pa.Table.to_pandas, pl.from_arrow]),
)
def test_predictions_do_not_change_with_a_lossless_change_of_type(seed, kinds, encoded, library):
    table, model = mixed(seed)
    columns = {name: table[name].cast(kind) for name, kind in kinds.items()}
    for name in encoded:
        if kinds[name] != pa.string_view() and library is not pl.from_arrow:
            columns[name] = columns[name].dictionary_encode()
    assert np.array_equal(model.predict(library(pa.table(columns))), model.predict(table))


@settings(max_examples=12)
@given(st.integers(0, 2), st.integers(0, 290), st.integers(1, 100), st.booleans())
def test_predictions_do_not_change_with_a_trip_through_csv(seed, start, rows, by_pandas):
    table, model = mixed(seed)
    table = table.slice(start, rows)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "new.csv")
        if by_pandas:
            table.to_pandas().to_csv(file, index=False)
        else:
            pyarrow.csv.write_csv(table, file)
        assert np.array_equal(by_command(model, file, Path(folder)), model.predict(table))
        assert np.array_equal(model.predict(pd.read_csv(file)), model.predict(table))
