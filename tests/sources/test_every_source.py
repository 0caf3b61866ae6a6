"""One table, stored in every way, gives the same rows."""

import datetime as dt
import subprocess
import sys
import uuid
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from raytune_xgb import Error
from raytune_xgb.job.filters import parse_where
from raytune_xgb.sources.opening import open_source
from raytune_xgb.sources.source import Source
from raytune_xgb.sources.where import matches

ROWS = 60
TABLE = pa.table(
    {
        "n": np.arange(ROWS),
        "day": [dt.date(2026, 1, 1 + i % 2) for i in range(ROWS)],
        "city": [("Oslo", "Köln a/R 5%", None)[i % 3] for i in range(ROWS)],
        "a<5": [None if i % 7 == 0 else i / 4 for i in range(ROWS)],
        "promoted": [i % 5 == 0 for i in range(ROWS)],
    }
)
PARTITIONS = ["day", "city"]


def parquet_file(path, table):
    pq.write_table(table, path, row_group_size=16)
    return path


def parquet_folder(path, table):
    path.mkdir()
    for start in range(0, ROWS, 25):
        pq.write_table(table.slice(start, 25), path / f"{start:02}.parquet")
    for name in ("_SUCCESS", ".00.parquet.crc"):
        (path / name).touch()
    return path


def parquet_glob(path, table):
    (parquet_folder(path, table) / "notes.md").touch()
    return path / "*.parquet"


def hive(path, table):
    pq.write_to_dataset(table, path, PARTITIONS)
    return path


def delta(path, table):
    write_deltalake(path, table, partition_by=PARTITIONS)
    return path


def csv_file(path, table):
    pa.csv.write_csv(table, path.with_suffix(".csv"))
    return path.with_suffix(".csv")


def csv_folder(path, table):
    for day in table["day"].unique():
        (folder := path / f"day={day}").mkdir(parents=True)
        csv_file(folder / "part", table.filter(pc.field("day") == day).drop_columns("day"))
    return path


def csv_glob(path, table):
    return csv_folder(path, table) / "*" / "*.csv"


def ray_dataset(table):
    import ray.data

    return ray.data.from_arrow([table.slice(0, 0), table.slice(0, 1), table.slice(1)])


def spark_opener(with_spark, path, table, in_catalog):
    """Return a function that opens a table on the Spark driver, and brings its parts here."""
    path, name = str(parquet_file(path, table)), f"t{uuid.uuid4().hex}"
    if in_catalog:
        with_spark(lambda spark: spark.read.parquet(path).write.saveAsTable(name))

    def opened(spark, where):
        source = open_source(name if in_catalog else spark.read.parquet(path), where)
        return source.name, source.schema, list(source.parts), partial(str, source.fingerprint())

    return lambda where=(): Source(*with_spark(partial(opened, where=where)))


STORED = [parquet_file, parquet_folder, parquet_glob, hive, delta, csv_file, csv_folder, csv_glob]
IN_MEMORY = {
    "arrow": lambda table: table,
    "pandas": lambda table: table.to_pandas(),
    "pandas categories": lambda table: table.to_pandas(strings_to_categorical=True),
    "polars": pl.from_arrow,
    "lazy polars": lambda table: pl.from_arrow(table).lazy(),
    "ray": ray_dataset,
}
WRITERS = {write.__name__: write for write in STORED}
KINDS = [*WRITERS, *IN_MEMORY, "s3 hive", "s3 parquet_glob", "s3 delta", "s3 csv_folder", "shared"]
KINDS += ["spark frame", "spark catalog"]


@pytest.fixture(
    params=[
        pytest.param(k, marks=[pytest.mark.ray] * k.startswith(("ray", "spark"))) for k in KINDS
    ]
)
def opener(request, tmp_path):
    """Stores a table in one way, and returns a function that opens it."""
    kind, paths = request.param, (tmp_path / f"table{i}" for i in range(9))

    def store(table):
        path, options = next(paths), None
        if kind.startswith("spark"):
            with_spark = request.getfixturevalue("with_spark")
            return spark_opener(with_spark, path, table, in_catalog=kind == "spark catalog")
        if kind == "ray":
            request.getfixturevalue("cluster")
        if kind in IN_MEMORY:
            data = IN_MEMORY[kind](table)
        elif kind == "shared":
            data = request.getfixturevalue("share").add(delta(path, table))
        else:
            data = str(WRITERS[kind.removeprefix("s3 ")](path, table))
        if kind.startswith("s3"):
            bucket = request.getfixturevalue("bucket")
            data, options = data.replace(str(path), bucket.upload(path)), bucket.options
        return lambda where=(): open_source(data, where, storage_options=options)

    return store


def rows(source, columns):
    return pa.concat_tables(piece.read(columns) for piece in source.pieces())


def test_schema_rows_and_fingerprint(opener):
    reopen = opener(TABLE)
    source = reopen()
    types = dict(zip(TABLE.column_names, TABLE.schema.types, strict=True))
    assert {f.name: f.type for f in source.schema} == types | {"city": pa.large_string()}
    assert source.rows == ROWS
    assert rows(source, TABLE.column_names).sort_by("n").to_pydict() == TABLE.to_pydict()
    assert rows(source, ["day"])["day"] == rows(reopen(), ["n", "day"])["day"]
    assert source.fingerprint() == reopen().fingerprint()
    other = opener(TABLE.set_column(0, "n", pc.add(TABLE["n"], 1)))()
    assert source.fingerprint() != other.fingerprint()


def test_where(opener):
    reopen = opener(TABLE)
    for given, expected in [
        (["day", ">=", "2026-01-02"], range(1, ROWS, 2)),
        ([["city", "not in", ["Oslo"]], ["a<5", "<", 3]], [1, 4, 10]),
        ([[["city", "=", "Oslo"], ["promoted", "=", True]], [["n", "=", 2]]], [0, 2, 15, 30, 45]),
    ]:
        where = parse_where(given)
        table = rows(reopen(where), TABLE.column_names)
        assert sorted(table.filter(matches(table, where))["n"].to_pylist()) == list(expected)


@pytest.mark.parametrize("opener", ["hive", "delta", "csv_folder", "shared"], indirect=True)
def test_where_prunes_partitions(opener):
    reopen = opener(TABLE)
    assert reopen(parse_where(["day", "=", dt.date(2026, 1, 1)])).rows == ROWS // 2
    with pytest.raises(Error, match=r"compares 'day'.*'Monday'"):
        reopen(parse_where(["day", "=", "Monday"]))


def test_stored_tables_and_the_model_need_no_ray(tmp_path, share):
    paths = [str(write(tmp_path / write.__name__, TABLE)) for write in (hive, delta, csv_file)]
    script = """
import sys, raytune_xgb.model
from raytune_xgb.sources.opening import open_source
print(sum(len(p.read(["n"])) for data in sys.argv[1:] for p in open_source(data).pieces()))
print("ray" in sys.modules)
"""
    command = [sys.executable, "-c", script, *paths, share.add(tmp_path / "delta")]
    assert subprocess.check_output(command, text=True).split() == [str(4 * ROWS), "False"]
