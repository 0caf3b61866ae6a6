"""A Parquet copy of a Spark DataFrame, written by the executors for Ray's tasks to read."""

import atexit
import hashlib
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import Any

from raytune_xgb.cluster.spark_session import (
    check_free_core,
    first_line,
    is_single_machine,
    large_disk,
    on_databricks,
)
from raytune_xgb.columns import kind_of
from raytune_xgb.errors import Error
from raytune_xgb.files import locate
from raytune_xgb.job.filters import Where
from raytune_xgb.sources.listing import data_files
from raytune_xgb.sources.parquet import Footer, RowGroups, read_footers, split_file
from raytune_xgb.sources.source import piece_rows, unify
from raytune_xgb.sources.spark_columns import column, condition

STAGING = "spark.raytune_xgb.staging"

_BUCKETS = 64  # samples depend on it, so the cluster must not
_HASH, _BUCKET = "__raytune_xgb_hash", "raytune_xgb_bucket"

_removals: ContextVar[ExitStack | None] = ContextVar("removals", default=None)


@contextmanager
def copies_removed() -> Iterator[None]:
    """Remove the block's copies at its end. Any others last as long as the process."""
    with ExitStack() as stack:
        stack.callback(_removals.reset, _removals.set(stack))
        yield


class Copy(Sequence[RowGroups]):
    """The parts of a DataFrame. It runs once, when they are first needed and not before."""

    def __init__(self, name: str, frame: Any, where: Where, staging: str | None) -> None:
        self._name, self._frame, self._where = name, frame, where
        self._folder = locate(_new_path(frame.sparkSession, staging))
        stack = _removals.get()
        (stack.callback if stack else atexit.register)(self._folder.delete)
        # Writing no rows shows that the folder is shared, and what the types are in Parquet.
        with self._copying():
            frame.limit(0).write.parquet(self._for_spark("schema"))
        if not (footers := self._footers("schema")):
            raise Error(
                f"What Spark wrote to {self._folder} is not there for the driver. "
                "Set `staging` to a folder that every machine shares."
            )
        self.schema = unify([(name, footers[0].schema)])

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, index: Any) -> Any:
        return self._parts[index]

    def fingerprint(self) -> str:
        from pyspark.sql import functions as F

        rows = sum(part.rows for part in self)
        with self._copying():
            copied = self._frame.sparkSession.read.parquet(self._for_spark("rows"))
            hashes = F.col(_HASH).cast("decimal(38,0)")
            count, total = copied.select(F.count(hashes), F.sum(hashes)).first()
        if count != rows:
            raise Error(
                f"Spark wrote {count:,} rows of {self._name} to {self._folder}, but the driver "
                f"finds {rows:,}. Set `staging` to a folder that every machine shares."
            )
        columns = self._frame.schema.simpleString()
        return hashlib.sha256(f"{columns} {rows} {total}".encode()).hexdigest()

    @cached_property
    def _parts(self) -> list[RowGroups]:
        from pyspark.sql import functions as F

        usable = [column(f.name) for f in self.schema if kind_of(f.type) != "unsupported"]
        # Spark's hash skips nulls, so that (null, 1) would equal (1, null).
        hashed = F.xxhash64(*usable, *(values.isNull() for values in usable))
        step = piece_rows(self.schema)
        # Spark returns rows in any order, but splits and samples go by position. Ordered by their
        # hashes, the same rows make the same files on any cluster.
        with self._copying():
            (
                self._frame.where(condition(self._where, self._frame.schema, self.schema))
                .withColumn(_HASH, hashed)
                .withColumn(_BUCKET, F.pmod(_HASH, F.lit(_BUCKETS)))
                .repartition(_BUCKET)
                .sortWithinPartitions(_BUCKET, _HASH)
                .write.partitionBy(_BUCKET)
                .option("maxRecordsPerFile", step)
                .parquet(self._for_spark("rows"))
            )
        if not (footers := self._footers("rows")):
            lack = "no row that passes `where`" if self._where else "no rows"
            raise Error(f"There is nothing to read: {self._name} has {lack}.")
        return [part for footer in footers for part in split_file(footer, step)]

    def _for_spark(self, name: str) -> str:
        # Spark would look for a bare path in its default file system, such as DBFS.
        path = str(self._folder / name)
        return path if self._folder.scheme or path.startswith("/Volumes/") else f"file:{path}"

    def _footers(self, name: str) -> list[Footer]:
        files = data_files(self._folder, (self._folder / name).children(recursive=True))
        return read_footers([replace(self._folder, path=info.path) for info in files])

    @contextmanager
    def _copying(self) -> Iterator[None]:
        from py4j.protocol import Py4JError
        from pyspark.errors import PySparkException

        check_free_core(self._frame.sparkSession, self._name)
        try:
            yield
        except (PySparkException, Py4JError) as error:
            raise Error(
                f"Spark could not copy {self._name} to {self._folder.parent}: "
                f"{first_line(error)}. Check the table, and that `staging` names a folder that "
                "you may write to."
            ) from error


def _new_path(spark: Any, folder: str | None) -> str:
    from pyspark.errors import PySparkException

    with suppress(PySparkException):  # serverless compute refuses to be asked, default or not
        folder = folder or spark.conf.get(STAGING, None)
    if folder:
        return f"{folder.rstrip('/')}/raytune-xgb-{uuid.uuid4().hex}"
    if is_single_machine(spark):
        return tempfile.mkdtemp(prefix="raytune-xgb-", dir=large_disk())
    # No default would do: the one folder that Databricks always shares, all its users can read.
    example = "/Volumes/CATALOG/SCHEMA/VOLUME" if on_databricks() else "/mnt/shared"
    raise Error(
        "Spark hands its tables to Ray through a folder that every machine shares. Set `staging`, "
        f"or Spark's {STAGING}, to one such as {example}."
    )
