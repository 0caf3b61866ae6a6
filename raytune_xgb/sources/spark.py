"""Spark DataFrames and catalog tables."""

import re
from pathlib import Path
from typing import Any

from raytune_xgb.cluster.spark_session import check_free_core, first_line, spark_at_hand
from raytune_xgb.errors import Error
from raytune_xgb.job.filters import Where
from raytune_xgb.sources.source import Source
from raytune_xgb.sources.spark_copy import Copy

# Narrow enough that a name can stand in a statement and still be only a name.
_TABLE_NAME = re.compile(r"(\w+|`[^`]+`)(\.(\w+|`[^`]+`)){0,2}")
_FILE_NAME = re.compile(
    r"\.(parquet|pq|csv|tsv|txt|gz|bz2|zst|lz4|zip|feather|orc|jsonl|ndjson)$", re.IGNORECASE
)
_NO_TIME_TRAVEL = re.compile(r"(?i)(?=.*time.travel).*(not.support|unsupported)")


def is_spark_table(data: Any) -> bool:
    if not isinstance(data, str):
        return type(data).__module__.startswith("pyspark")
    is_name = _TABLE_NAME.fullmatch(data) and not _FILE_NAME.search(data)
    return bool(is_name) and not Path(data).exists() and spark_at_hand() is not None


def open_spark(data: Any, where: Where, version: int | None, staging: str | None) -> Source:
    """Open a table, whose rows must first be asked for before Ray takes Spark's cores."""
    if isinstance(data, str):
        name, spark = data, spark_at_hand()
        check_free_core(spark, name)
        frame, version = _read_catalog(spark, name, version)
    else:
        name = "a Spark DataFrame"
        frame = data.to_spark() if data.__module__.startswith("pyspark.pandas") else data
    copy = Copy(name, frame, where, staging)
    return Source(name, copy.schema, copy, copy.fingerprint, version)


def _read_catalog(spark: Any, name: str, version: int | None) -> tuple[Any, int | None]:
    from pyspark.errors import AnalysisException, PySparkException

    def read_table(version: int | None) -> tuple[Any, int | None]:
        reader = spark.read if version is None else spark.read.option("versionAsOf", version)
        frame = reader.table(name)
        frame.schema  # noqa: B018 (Spark Connect looks a table up no sooner)
        return frame, version

    try:
        try:
            return read_table(_latest_version(spark, name) if version is None else version)
        except PySparkException as error:
            if not _NO_TIME_TRAVEL.search(first_line(error)):
                raise
        # A row filter or a column mask leaves a table its history, but no time travel. The
        # fingerprint then shows whether a resumed run has the same rows.
        return read_table(None)
    except PySparkException as error:
        is_missing = isinstance(error, AnalysisException) and "NOT_FOUND" in first_line(error)
        remedy = (
            "Nor is there such a path. Check the name."
            if is_missing
            else "Check your grants. If an unfinished run's version is gone, choose a new `out`."
        )
        raise Error(f"Spark cannot read the table {name}: {first_line(error)}. {remedy}") from error


def _latest_version(spark: Any, name: str) -> int | None:
    from pyspark.errors import AnalysisException, UnsupportedOperationException

    try:
        return spark.sql(f"DESCRIBE HISTORY {name} LIMIT 1").first()["version"]
    except (AnalysisException, UnsupportedOperationException):
        return None  # a view, another format, or a Spark without Delta
