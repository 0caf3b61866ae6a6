"""What the store makes of a column, however the table is typed or cut into files."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from raytune_xgb import Error, Job
from raytune_xgb.sources.frames import Rows
from raytune_xgb.sources.source import Source
from raytune_xgb.store.column_profile import ColumnProfile
from raytune_xgb.store.data_profile import profile_tables
from raytune_xgb.store.distributions import TEXT_BYTES
from raytune_xgb.store.roles import Roles
from raytune_xgb.store.store import build_store
from tests.stores import profile_of, rows_of, store_of

pytestmark = pytest.mark.usefixtures("cluster")

DAYS = np.datetime64("2026-01-01") + (np.arange(400) % 40).astype("m8[D]")
ISO = DAYS.astype(str)


def with_target(**columns):
    rows = len(next(iter(columns.values())))
    return pa.table(columns | {"other": np.arange(rows) % 3, "y": np.arange(rows) + 0.5})


def in_pieces(monkeypatch, table, pieces, resumed_format=None, **settings):
    """DataProfile a table that is read as so many pieces."""
    monkeypatch.setattr("raytune_xgb.sources.source.piece_rows", lambda schema: 1)
    step = -(-len(table) // pieces)
    parts = [Rows(table.slice(start, step)) for start in range(0, len(table), step)]
    job = Job(data=table, target="y", **settings)
    return profile_tables(
        job, Source("cut", table.schema, parts, str), resumed_format=resumed_format
    )


@pytest.mark.parametrize("as_text", [False, True])
def test_a_key_that_recurs_in_every_file_is_kept(tmp_path, as_text):
    items = np.arange(140_000)
    for day in range(2):
        keys = np.char.add("item", items.astype(str)) if as_text else items
        pq.write_table(with_target(item_id=keys), tmp_path / f"{day}.parquet")
    assert "item_id" in profile_of(tmp_path, "y").encoding.names


@pytest.mark.parametrize("pieces", [1, 4, 20])
def test_uniqueness_is_judged_by_rows_however_the_table_is_cut(monkeypatch, pieces):
    row = np.arange(20_000)
    keys = {
        "row_id": row + 2**60,
        "once_twice_id": np.append(row[1:], 5),
        "twice_id": row % 10_000,
        "guest_id": np.where(row % 2, row, -1),
    }
    texts = {f"text {name}": np.char.add("k", v.astype(str)) for name, v in keys.items()}
    found = in_pieces(monkeypatch, with_target(**keys, **texts), pieces)
    kept = ["twice_id", "guest_id", "text twice_id", "text guest_id", "other"]
    assert found.encoding.names == kept
    assert found.encoding.columns[3].feature.categories == ("k-1",)


STEPS = np.arange(12)


@pytest.mark.parametrize("pieces", [1, 12])
def test_values_that_float32_would_merge_get_a_bin_each(monkeypatch, pieces):
    distinct = {
        "day": 20260103 + STEPS,
        "above_2_24": 2**24 + STEPS,
        "above_2_53": 2**62 + STEPS,
        "unsigned": np.uint64(2**64 - 20) + STEPS.astype("u8"),
        "sentinels": np.array([-1, 0, *(20260103 + STEPS[:9]), 99991231]),
        "clusters": STEPS // 4 * 10**12 + STEPS,
        "seconds": np.datetime64("2026-01-01T00:00:00") + STEPS.astype("m8[s]"),
        "micros": np.datetime64("2026-01-01T00:00:00.000000") + STEPS.astype("m8[us]"),
        "spread": 1e9 + STEPS / 1000,
        "tiny": STEPS * 1e-60,
    }
    table = with_target(**{name: np.repeat(values, 20) for name, values in distinct.items()})
    for column in in_pieces(monkeypatch, table, pieces).encoding.columns[: len(distinct)]:
        name = column.feature.name
        assert column.encode(table[name]).tolist() == np.repeat(STEPS, 20).tolist(), name


def test_only_columns_that_need_it_are_given_to_the_booster_as_bins():
    rng, row = np.random.default_rng(0), np.arange(10_000)
    table = with_target(
        narrow=1e9 + rng.random(10_000),
        normal=rng.normal(size=10_000),
        sums=np.where(row % 2, 0.1 + 0.2, 0.3) + row % 5,
        wide=rng.integers(0, 2**50, 10_000),
        day=np.datetime64("2026-01-01") + (row % 200).astype("m8[D]"),
        hour=np.datetime64("2026-01-01T00:00:00") + row.astype("m8[h]"),
    )
    narrow, *others = profile_of(table, "y").encoding.columns
    assert len(set(narrow.encode(table["narrow"]))) == 255
    assert [column.feature.name for column in others if column.feature.cuts] == []


def test_free_text_is_left_out_and_its_profile_stays_small():
    text = pa.chunked_array([[f"{i:09} words" + "x" * 1000 for i in range(40_000)]])
    roles = Roles("y", ("text",), frozenset(["text"]), None, None, None)
    profile = ColumnProfile.of("text", text, roles, 255, 100, 0.5)
    assert ColumnProfile.merge([profile] * 2).frequencies.table.nbytes < 1.1 * TEXT_BYTES
    found = profile_of(with_target(text=text), "y")
    assert found.encoding.names == ["other"]
    assert "'text' identifies rows, so it is left out" in found.notes[0]


@pytest.mark.parametrize("source", ["pandas", "categorical", "parquet", "delta", "csv"])
def test_iso_text_is_dates_in_every_source(source, tmp_path):
    stamps = (np.datetime64("2026-01-01T00:00:00") + np.arange(400).astype("m8[h]")).astype(str)
    table = with_target(day=ISO, at=stamps, zoned=np.char.add(stamps, "Z"))
    pq.write_table(table.set_column(0, "day", table["day"].dictionary_encode()), tmp_path / "p")
    write_deltalake(tmp_path / "delta", table)
    pyarrow.csv.write_csv(table, tmp_path / "t.csv")
    data = {
        "pandas": table.to_pandas(),
        "categorical": table.to_pandas(strings_to_categorical=True),
        "parquet": tmp_path / "p",
        "delta": tmp_path / "delta",
        "csv": tmp_path / "t.csv",
    }[source]
    columns = profile_of(data, "y").encoding.columns
    assert [c.feature.type for c in columns[:3]] == ["date", "timestamp", "UTC timestamp"]
    assert columns[0].encode(pa.chunked_array([["2026-01-02", "2027-01-01"]])).tolist() == [1, 39]
    assert columns[0].encode(pa.chunked_array([[date(2026, 1, 3)]])).tolist() == [2]


def test_iso_text_stays_categories_if_listed_and_is_refused_if_spoilt(monkeypatch):
    assert profile_of(with_target(day=ISO), "y", categorical="day").encoding.categorical[0]
    blank = in_pieces(monkeypatch, with_target(day=[None] * 100 + [*ISO[101:], "NA"]), 4)
    assert blank.encoding.columns[0].feature.type == "date"
    with pytest.raises(Error, match="'day' holds dates as text, and also 'soon'"):
        in_pieces(monkeypatch, with_target(day=[*ISO[1:], "soon"]), 4)


def test_validation_and_test_tables_are_converted_or_refused_before_training(tmp_path):
    row = np.arange(400)
    data = pa.table(
        {
            "version": np.array(["1.10", "2.0", "beta", "1.1"])[row % 4],
            "day": DAYS,
            "n": row % 7,
            "w": row + 1.0,
            "y": row % 2 == 0,
        }
    )
    valid = data.filter(row % 4 != 2)
    as_text = valid.cast(pa.schema((name, pa.string()) for name in valid.column_names))
    pyarrow.csv.write_csv(valid, tmp_path / "valid.csv")
    expected, *others = (
        rows_of(store_of(data, "y", weight="w", validation={"data": table}), [1])
        for table in (valid, as_text, tmp_path / "valid.csv")
    )
    for block in others:
        assert np.array_equal(block.narrow, expected.narrow)
        assert np.array_equal(block.labels, expected.labels)
        assert np.array_equal(block.info["weight"], expected.info["weight"])
    with pytest.raises(Error, match="'day' is integer here, but was date"):
        profile_of(data, "y", test=data.set_column(1, "day", [20260101 + row]))


def test_num_class_makes_classes_of_numbers_or_is_refused():
    table = pa.table({"x": np.arange(90) % 9, "y": [2, 5, 11] * 30})
    found = profile_of(table, "y", params={"num_class": 3})
    assert (found.objective.name, found.encoding.target.classes) == ("multi:softprob", (2, 5, 11))
    pair = table.filter(np.arange(90) % 3 > 0)
    assert profile_of(pair, "y", params={"num_class": 2}).objective.task == "binary"
    for data, params, message in [
        (table, {"num_class": 12}, "has 3 classes"),
        (pair, {"num_class": 3}, "has 2 classes"),
        (table, {"num_class": 3, "objective": "reg:squarederror"}, "does not apply"),
        (pair, {"num_class": 3, "objective": "binary:logistic"}, "does not apply"),
    ]:
        with pytest.raises(Error, match=message):
            profile_of(data, "y", params=params)


def test_a_run_that_the_first_release_began_keeps_its_columns_and_bins(monkeypatch):
    row = np.arange(400)
    table = with_target(item_id=row % 200, day=ISO, stamp=20260103 + row % 3)
    found = in_pieces(monkeypatch, table, 2, resumed_format=1)
    assert found.encoding.names == ["day", "stamp", "other"]
    assert build_store(found).encoding.bins.tolist() == [40, 1, 3]


def test_a_categorical_of_integers_keeps_its_width():
    frame = pd.DataFrame({"c": pd.Categorical(np.int32([3, 5] * 50)), "y": np.arange(100.0)})
    assert profile_of(frame, "y").encoding.columns[0].feature.dtype == "int32"
