"""Every kind of table works in every setting that takes one."""

import uuid
from functools import partial

import numpy as np
import polars as pl
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import ray.data
from deltalake import write_deltalake

from raytune_xgb import plan, tune
from tests.tables import shop

TABLES = [
    shop(rows, seed).select(["day", "price", "stock", "demand"])
    for seed, rows in enumerate([300, 80, 90, 100])
]
WRITERS = {
    "parquet": lambda table, path: pq.write_table(table, path),
    "csv": lambda table, path: pyarrow.csv.write_csv(table, path),
    "feather": lambda table, path: pyarrow.feather.write_feather(table, path),
    "delta": lambda table, path: write_deltalake(path, table),
}
CONVERTERS = {
    "arrow": lambda table: table,
    "dict": lambda table: table.to_pydict(),
    "pandas": lambda table: table.to_pandas(),
    "polars": pl.from_arrow,
    "lazy polars": lambda table: pl.from_arrow(table).lazy(),
    "numpy": lambda table: table.to_pandas().to_records(index=False),
    "ray": ray.data.from_arrow,
}


def compute_rmse(predictions, table):
    return np.sqrt(np.mean((predictions - table["demand"].to_numpy()) ** 2))


def check_every_setting(create_table, directory, **settings):
    data, valid, test, train = map(create_table, TABLES)
    settings |= {"target": "demand", "trials": 0, "rounds": 5, "verbose": False}
    result = tune(data, validation={"data": valid}, test=test, out=directory / "run", **settings)
    for scores, table in [(result.scores, TABLES[1]), (result.test_scores, TABLES[2])]:
        assert scores["rmse"] == pytest.approx(
            compute_rmse(result.model.predict(table), table), rel=1e-5
        )
    predictions = result.validation_predictions(data=valid)["prediction"]
    assert np.allclose(np.sort(predictions), np.sort(result.model.predict(TABLES[1])))
    (fold,) = plan(data, validation={"splits": [{"train": train, "data": valid}]}, **settings).folds
    assert (fold.train, fold.valid) == (100, 80)


@pytest.mark.parametrize("kind", [*WRITERS, *CONVERTERS, "s3", "shared"])
def test_table_works_in_every_setting(cluster, tmp_path, request, kind):
    def write_table(table, file_format):
        WRITERS[file_format](
            table, path := tmp_path / f"t{len(table)}.{file_format}".removesuffix(".delta")
        )
        return path

    if kind == "s3":
        bucket = request.getfixturevalue("bucket")
        check_every_setting(
            lambda table: bucket.upload(write_table(table, "delta")),
            tmp_path,
            storage_options=bucket.options,
        )
    elif kind == "shared":
        share = request.getfixturevalue("share")
        check_every_setting(lambda table: share.add(write_table(table, "delta")), tmp_path)
    else:
        check_every_setting(CONVERTERS.get(kind, partial(write_table, file_format=kind)), tmp_path)


def test_spark_tables_work_in_every_setting(with_spark, tmp_path):
    def check(spark):
        def create_table(table):
            pq.write_table(table, path := tmp_path / f"{len(table)}.parquet")
            frame = spark.read.parquet(str(path))
            if len(table) % 20:  # `test` is a catalog table, and the others are DataFrames
                frame.write.saveAsTable(frame := f"t{uuid.uuid4().hex}")
            return frame

        check_every_setting(create_table, tmp_path, cluster={"address": "local"})

    with_spark(check)
