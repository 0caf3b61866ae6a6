import datetime as dt
import os
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from raytune_xgb import Error
from raytune_xgb.files import Location, locate
from raytune_xgb.job.filters import parse_where
from raytune_xgb.sources import parquet
from raytune_xgb.sources.opening import open_source
from raytune_xgb.sources.where import matches
from tests.sources.reading import read


def folder_of(path, *tables):
    path.mkdir(exist_ok=True)
    for i, table in enumerate(tables):
        pq.write_table(pa.table(table), path / f"{i}.parquet")
    return open_source(path)


def test_a_first_file_with_no_rows_changes_nothing(tmp_path):
    empty = {"n": pa.array([], pa.string()), "other": pa.array([], pa.int8())}
    filled = [{"n": [1, 2]}, {"n": [3]}]
    with_it, without = folder_of(tmp_path / "a", empty, *filled), folder_of(tmp_path / "b", *filled)
    assert read(with_it) == read(without) == pa.table({"n": [1, 2, 3]})


@pytest.mark.parametrize("kind", [pa.null(), pa.int32(), pa.float64(), pa.string()])
def test_files_of_different_types_have_one_schema(tmp_path, kind):
    first = {"city": pa.nulls(1, kind), "n": pa.array([1], pa.int32())}
    second = {"n": [2**40], "city": pa.array(["Oslo"]).dictionary_encode(), "late": [0.5]}
    table = read(folder_of(tmp_path, first, second))
    assert table.schema.types == [pa.large_string(), pa.int64(), pa.float64()]
    assert table.to_pydict() == {"city": [None, "Oslo"], "n": [1, 2**40], "late": [None, 0.5]}


def test_a_column_has_its_type_whichever_file_first_fills_it(tmp_path):
    empty, filled = (
        {"a": pa.nulls(1, pa.int32()), "b": pa.nulls(1, pa.int32())},
        {"a": pa.array([1], pa.int32())},
    )
    tables = [empty, empty, empty | filled, empty, {"a": [2], "b": ["x"]}]
    assert folder_of(tmp_path, *tables).schema.types == [pa.int64(), pa.large_string()]


def test_files_that_are_alike_share_one_schema(tmp_path):
    folder_of(tmp_path, *[{"n": [1]}, {"n": [1]}, {"m": [1]}] * 30)
    footers = parquet.read_footers([locate(path) for path in tmp_path.iterdir()])
    assert len({id(footer.schema) for footer in footers}) == 2


def test_a_large_footer_is_parsed_once_and_a_rewrite_still_named(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "LARGE_FOOTER", 0)
    table, path = pa.table({"x": np.arange(600_000)}), tmp_path / "a.parquet"
    pq.write_table(table, path, row_group_size=100_000)
    source, given, real = open_source(path), [], pq.ParquetFile
    monkeypatch.setattr(
        pq, "ParquetFile", lambda f, **kw: given.append(kw["metadata"] is None) or real(f, **kw)
    )
    assert read(source) == table
    assert given == [True, False, False]
    pq.write_table(table[::-1], path, row_group_size=100_000)
    with pytest.raises(Error, match="was rewritten"):
        read(source)


def failing(monkeypatch, *errors):
    """Make the next attempts to open a file fail."""
    left, real = list(errors), Location.open

    def open_file(self):
        if left:
            raise left.pop()
        return real(self)

    monkeypatch.setattr(Location, "open", open_file)
    return left


def test_throttling_is_waited_out(tmp_path, monkeypatch):
    throttled = OSError("AWS Error SLOW_DOWN during GetObject operation")
    left = failing(monkeypatch, throttled)
    source = folder_of(tmp_path, {"n": [1]})
    assert not left
    left.append(throttled)
    assert (read(source).to_pydict(), left) == ({"n": [1]}, [])


@pytest.mark.parametrize(
    ("cause", "advice"), [("SLOW_DOWN", "limiting requests"), ("ACCESS_DENIED", "access to it")]
)
def test_advice_suits_the_cause(tmp_path, monkeypatch, cause, advice):
    source = folder_of(tmp_path, {"n": [1]})
    monkeypatch.setattr("raytune_xgb.files.retry.PATIENCE", 0)
    failing(monkeypatch, OSError(f"AWS Error {cause} during GetObject operation"))
    with pytest.raises(Error, match=advice) as caught:
        read(source)
    assert "glob" not in str(caught.value)


def test_types_that_clash_are_refused(tmp_path):
    with pytest.raises(Error, match=r"'n' is string in .*1\.parquet, but int64"):
        folder_of(tmp_path, {"n": [1]}, {"n": ["one"]})


def test_row_tracking_columns_are_never_seen(tmp_path):
    stored = {"n": [1], "_row-id-col-4c2a": [7], "_row-commit-version-col-4c2a": [0]}
    assert read(folder_of(tmp_path / "plain", stored)).to_pydict() == {"n": [1]}
    write_deltalake(tmp_path / "delta", pa.table({"n": [1]}))
    pq.write_table(pa.table(stored), next((tmp_path / "delta").glob("*.parquet")))
    assert read(open_source(tmp_path / "delta")).to_pydict() == {"n": [1]}


def test_a_large_file_is_cut_between_row_groups(tmp_path):
    table = pa.table({"n": np.arange(600_000)})
    pq.write_table(table, tmp_path / "large", row_group_size=100_000)
    source = open_source(tmp_path / "large")
    assert [piece.rows for piece in source.pieces()] == [200_000] * 3
    assert read(source) == table


@pytest.mark.parametrize(
    ("files", "data", "message"),
    [
        ([], "nothing", "no table at"),
        (["_SUCCESS"], "", "no table at"),
        (["a.parquet"], "", r"a\.parquet as Parquet"),
        (["a.parquet", "b.csv"], "", r"both b\.csv and a\.parquet"),
    ],
)
def test_what_is_no_table_is_named(tmp_path, files, data, message):
    for name in files:
        (tmp_path / name).write_text("text")
    with pytest.raises(Error, match=message):
        open_source(tmp_path / data)


@pytest.mark.parametrize(
    ("values", "term", "expected"),
    [
        (pa.array([0.1, 0.2], pa.float32()), ["=", 0.1], [True, False]),
        (pa.array([1, 2], pa.int8()), ["<", 1.5], [True, False]),
        (pa.array([1, 2], pa.int8()), ["in", [2, 1000]], [False, True]),
        ([Decimal("1.50"), Decimal("2.50")], [">", 2], [False, True]),
        ([Decimal("1.50"), Decimal("2.50")], [">", 1000], [False, False]),
        ([None, None], ["!=", 1], [False, False]),
        (["a", None], ["not in", []], [True, False]),
        ([dt.datetime(2026, 1, 1, 9)], [">", dt.date(2026, 1, 1)], [True]),
        ([dt.date(2026, 1, 1)], ["<", dt.datetime(2026, 1, 1, 9)], [True]),
        (pa.array([0], pa.timestamp("s", "Asia/Tokyo")), ["=", "1970-01-01 09:00"], [True]),
    ],
)
def test_where_compares_by_value(values, term, expected):
    assert matches(pa.table({"x": values}), parse_where(["x", *term])).tolist() == expected


def write_plainly(path, values, **options):
    pq.write_table(pa.table({"x": values}), path, compression="none", **options)


def test_the_same_values_in_another_order_are_a_rewrite(tmp_path):
    path = tmp_path / "a.parquet"
    write_plainly(path, [1.0, 2.0, 3.0])
    os.utime(path, (1e9, 1e9))
    source, footer = open_source(tmp_path), pq.read_metadata(path)
    assert read(source) == read(source)
    write_plainly(path, [2.0, 1.0, 3.0])
    assert pq.read_metadata(path).equals(footer)
    with pytest.raises(Error, match=r"a\.parquet was rewritten"):
        read(source)


@pytest.mark.parametrize("values", [[1.0, 2.0, 3.5], [1.0], [1.0] * 9, ["a", "b", "c"], None])
def test_a_rewrite_that_keeps_the_time_is_named(tmp_path, values):
    path = tmp_path / "a.parquet"
    write_plainly(path, [1.0, 2.0, 3.0], row_group_size=2)
    source, before = open_source(path), path.stat()
    if values:
        write_plainly(path, values, row_group_size=2)
    else:
        path.write_bytes(b"PAR1")  # still being written
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(Error, match=r"a\.parquet was rewritten"):
        read(source)


def test_a_rewrite_in_a_bucket_is_named(tmp_path, bucket):
    path = tmp_path / "a.parquet"
    write_plainly(path, [1.0, 2.0, 3.0])
    source = open_source(bucket.upload(path), storage_options=bucket.options)
    assert read(source).to_pydict() == {"x": [1, 2, 3]}
    write_plainly(path, [2.0, 1.0, 3.0])
    bucket.upload(path)
    with pytest.raises(Error, match=r"s3://.*a\.parquet was rewritten"):
        read(source)


def test_the_time_of_a_delta_file_does_not_matter(tmp_path):
    write_deltalake(tmp_path, pa.table({"n": [1]}))
    source = open_source(tmp_path)
    os.utime(next(tmp_path.glob("*.parquet")), (1e9, 1e9))
    assert read(source).to_pydict() == {"n": [1]}
