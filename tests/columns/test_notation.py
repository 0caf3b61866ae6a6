"""Text and integers become dates and numbers, and codes remain what they are. No Ray."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from hypothesis import given
from hypothesis import strategies as st

from raytune_xgb import Error, Job
from raytune_xgb.columns import Feature, numbers
from raytune_xgb.driver.open_job import OpenTables
from raytune_xgb.sources.opening import open_source
from raytune_xgb.sources.source import TypeHints
from raytune_xgb.store.selection import Reader, Selection
from tests.sources.reading import read


def open_data(data, **settings):
    return OpenTables.of(Job(data=data, target="y", **settings)).sources["data"]


def convert_values(values, name="x", **settings):
    table = pa.table({name: values, "y": np.arange(len(values))})
    return read(open_data(table, **settings))[name]


@given(
    st.lists(st.datetimes(datetime(1990, 1, 2), datetime(2039, 1, 1)), max_size=20),
    st.sampled_from(["%m/%d/%Y", "%-d/%-m/%Y", "%d.%m.%y", "%Y/%-m/%-d", "%a, %d %B %Y", "%d%b%Y"]),
    st.sampled_from(["", " %H:%M", " %-I:%M:%S %p", "T%H:%M:%S.%f", " %H:%M:%S UTC"]),
)
def test_formatted_times_are_read_back(times, day_format, time_format):
    pattern = day_format + time_format * (day_format != "%d%b%Y")
    text = [time.strftime(pattern) for time in [*times, datetime(2025, 1, 31)]]
    expected = [datetime.strptime(value, pattern.replace("%-", "%")) for value in text]
    assert numbers(convert_values(text)).tolist() == numbers(pa.chunked_array([expected])).tolist()


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("order_date", [20250131, 0, 99991231], [date(2025, 1, 31), None, date(9999, 12, 31)]),
        ("orderDate", [20250131.0, np.nan], [date(2025, 1, 31), None]),
        ("dt", ["20250131", ""], [date(2025, 1, 31), None]),
        ("x", range(20250101, 20251001, 100), [date(2025, month, 1) for month in range(1, 10)]),
        ("period", [202412, 202501], [date(2024, 12, 1), date(2025, 1, 1)]),
        ("year_week", [202452, 202502], [date(2024, 12, 23), date(2025, 1, 6)]),
        ("quarter", [20244], [date(2024, 10, 1)]),
        ("hour", [2025013109], [datetime(2025, 1, 31, 9)]),
        ("created_at", [1738314000, -1], [datetime(2025, 1, 31, 9), None]),
        ("ts", [1738314000_001], [datetime(2025, 1, 31, 9, 0, 0, 1000)]),
        ("order_date", [45688, 45688.375], [datetime(2025, 1, 31), datetime(2025, 1, 31, 9)]),
        ("ts", [1738314000.5], [datetime(2025, 1, 31, 9, 0, 0, 500_000)]),
        ("ts", [1738314000 * 10**9], [datetime(2025, 1, 31, 9)]),
        (
            "x",
            ["2025-01", "2025/2", "03/2025", "Apr 2025"],
            [date(2025, m, 1) for m in range(1, 5)],
        ),
        ("x", ["2025Q2", "2025-Q2", "Q2 2025"], [date(2025, 4, 1)] * 3),
        ("x", ["2025-W02", "2025-01-06/2025-01-12"], [date(2025, 1, 6)] * 2),
        ("x", ["31.01.2025", "00.00.0000", "NA"], [datetime(2025, 1, 31), None, None]),
        ("x", ["1,5", "1.234,5"], [1.5, 1234.5]),
        ("x", ["1,234.5", "2"], [1234.5, 2]),
        ("x", ["12", "NA"], [12, None]),
        ("x", [f"{i}.5" for i in range(20)], [i + 0.5 for i in range(20)]),
    ],
)
def test_notation_is_converted(name, values, expected):
    assert convert_values(pa.array(values), name).to_pylist() == expected


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("product", [200101, 200102, 200103]),
        ("id", list(range(20250101, 20250140))),
        ("revenue", [1738314000, 1738314001]),
        ("candidate_id", [1738314000, 1738314001]),
        ("candidate_salary", [35_000, 45_000]),
        ("sales_to_date", [35_000.5, 45_000]),
        ("weekly_sales", [1738314000, 1738314001]),
        ("response_time_ns", [1738314000, 1738314001]),
        ("store_id", list(range(200001, 200013))),
        ("hash_day", [2**63 + 1, 5]),
        ("sort_code", ["20-45-77", "40-11-62", "10-11-12"]),
        ("version", ["1.1", "1.10", "N/A"]),
        ("run_time", [45688, 45689]),
        ("day", [1, 2, 31]),
        ("time", [0, -1, -5]),
        ("period", [202412, 202413]),
        ("season", ["2011-12", "2012-13"]),
        ("store", ["12", "13", ""]),
        ("zip", ["01234", "NA"]),
        ("version", ["1.1", "1.10", "2.0"]),
        ("version", [f"1.{minor}" for minor in range(30)]),
        ("band", ["1,000", "2,000"]),
    ],
)
def test_codes_and_amounts_are_unchanged(name, values):
    assert (
        convert_values(pa.array(values, pa.uint64() if "hash" in name else None), name).to_pylist()
        == values
    )


def test_ambiguous_dates_are_rejected_unless_unused_or_categorical():
    values = ["01/02/2025", "01/03/2025"]
    with pytest.raises(Error, match=r"'x' .*'01/02/2025', which can be .*`categorical`"):
        convert_values(values)
    assert convert_values(values, categorical="x").to_pylist() == values
    assert open_data({"x": values, "z": [1, 2], "y": [1, 2]}, drop="x").rows == 2


def test_invalid_value_among_integer_dates_is_named():
    with pytest.raises(Error, match=r"'order_date' .*'20250230'"):
        convert_values([*range(20250101, 20250120), 20250230], "order_date")


def test_later_partitions_decide_the_order_of_day_and_month(tmp_path, monkeypatch):
    monkeypatch.setattr("raytune_xgb.sources.source.piece_rows", lambda schema: 1)
    for index, value in enumerate([None, "01/02/2025", "01/31/2025"]):
        table = pa.table({"day": pa.array([value], pa.string()), "y": [index]})
        pq.write_table(table, tmp_path / f"{index}.parquet")
    expected = [None, datetime(2025, 1, 2), datetime(2025, 1, 31)]
    assert read(open_data(tmp_path))["day"].to_pylist() == expected


def test_text_target_is_converted_only_if_it_holds_amounts():
    amounts, classes = [f"{i},5" for i in range(60)], ["2025-01", "2025-02"] * 30
    assert read(open_data({"x": range(60), "y": amounts}))["y"][1].as_py() == 1.5
    assert read(open_data({"x": range(60), "y": classes}))["y"].to_pylist() == classes


@pytest.mark.parametrize(
    ("values", "bound"),
    [
        ([20241231, 20250131], 20250101),
        (["12/31/2024", "01/31/2025"], "2025-01-01"),
        (["12/31/2024", "01/31/2025"], "01/01/2025"),
        (["2024-12", "2025-01"], "2025-01"),
        (["2024-12", "2025-01"], "2025"),
        ([20241231, 20250131], date(2025, 1, 1)),
        ([20241231, 20250131], 20250000),
        ([0, 20250131], 1),
        ([20241231, 99999999], 20250101),
        ([1700000000, 1738314000], "2025-01-01"),
    ],
)
def test_where_compares_dates(values, bound):
    job = Job(data={"day": values, "y": [0, 1]}, target="y", where=[["day", ">=", bound]])
    (piece,) = OpenTables.of(job).sources["data"].pieces()
    assert Reader(piece, Selection("y", job.where)).target.to_pylist() == [1]


@pytest.mark.parametrize("days", [["31.12.2024", "15.01.2025"], [20241231, 20250115]])
@pytest.mark.parametrize("term", [[">=", "2025-01-01"], ["in", ["2025-01-15"]]])
def test_partitions_are_compared_as_dates(tmp_path, days, term):
    write_deltalake(tmp_path, pa.table({"day": days, "y": [0, 1]}), partition_by="day")
    assert read(open_data(tmp_path, where=[["day", *term]]))["y"].to_pylist() == [1]


def test_dotted_dates_whose_year_is_first_are_rejected():
    with pytest.raises(Error, match="year may be first"):
        convert_values(pd.date_range("2024-01-01", periods=60).strftime("%y.%m.%d").tolist())


def test_csv_file_is_read_in_the_training_tables_number_notation(tmp_path):
    (tmp_path / "a.csv").write_text("x,z\n1.234,1\n12,2\n")
    source = open_source(tmp_path / "a.csv", hints=TypeHints(notations={"x": "decimal_comma"}))
    assert read(source)["x"].to_pylist() == [1234, 12]


def test_prediction_reads_a_date_in_the_training_tables_order_or_rejects_it():
    def read_month(notation, value):
        feature = Feature("day", type="timestamp", part="month", notation=notation)
        return feature.values(pa.chunked_array([[value]]))[0]

    assert [read_month(order, "01/02/2025") for order in ("dmy", "mdy")] == [2, 1]
    assert read_month("dmy", "2025-03-01") == read_month(None, "03/31/2025") == 3
    assert read_month("day", pd.Timestamp("2025-04-01")) == read_month("day", 20250401) == 4
    for notation, value in [
        ("dmy", "01/31/2025"),
        (None, "01/02/2025"),
        ("day", 20250231),
        ("unix_s", 1738314000_000),
        ("unix_ms", 1738314000),
    ]:
        with pytest.raises(Error, match=f"'day' .*{value}"):
            read_month(notation, value)
