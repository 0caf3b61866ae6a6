"""Predictions for a stored table, streamed to Parquet or Delta."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from raytune_xgb.errors import Error, unknown
from raytune_xgb.files import Location, locate
from raytune_xgb.files.buckets import delta_options
from raytune_xgb.model import Model
from raytune_xgb.model.tables import open_like
from raytune_xgb.model.unknown import warn_of_unknown
from raytune_xgb.sources.opening import open_source
from raytune_xgb.sources.source import Piece, Source
from raytune_xgb.sources.spark_copy import copies_removed

ROWS_WITHOUT_RAY = 5_000_000  # for fewer, starting Ray takes longer than it saves
_SHAP_COST = 100  # predictions
_TALLY = "raytune_xgb: unknown categories"  # the column in which Ray Data carries their counts


@dataclass(frozen=True)
class Predictor:
    model: Model
    keep: Sequence[str]
    contributions: bool

    def __call__(self, piece: Piece, tally: Counter[str]) -> pa.Table:
        return self.on(piece.read([*self.keep, *self.model.columns]), tally)

    def on(self, table: pa.Table, tally: Counter[str]) -> pa.Table:
        """Predict, and add to `tally` each column's rows with an unknown category."""
        parts = [table.select(self.keep), self.model.predict_table(table, tally=tally)]
        if self.contributions:
            parts.append(self.model.contributions(table, tally=Counter()))
        names = [name for part in parts for name in part.column_names]
        for name in set(self.keep) & set(names[len(self.keep) :]):
            raise Error(f"`keep` names {name!r}, which the predictions need. Rename that column.")
        return pa.table([column for part in parts for column in part.columns], names=names)


def check_kept(keep: Sequence[str], source: Source) -> None:
    for name in set(keep) - set(source.schema.names):
        raise unknown("column in `keep`:", name, source.schema.names)


def write_predictions(
    model: Model,
    data: Any,
    dest: str,
    keep: Sequence[str] = (),
    contributions: bool = False,
    format: Literal["parquet", "delta"] = "parquet",
    storage_options: Mapping[str, str] | None = None,
    staging: str | None = None,
) -> int:
    """Write a model's predictions for `data`, and return how many there are."""
    target = locate(dest, storage_options)
    tally = Counter[str]()
    predictor = Predictor(model, list(dict.fromkeys(keep)), contributions)
    with copies_removed(), ExitStack() as stack:
        opener = partial(open_source, data, storage_options=storage_options, staging=staging)
        source = open_like(opener, model.inputs)
        _check_destination(target, source)
        check_kept(keep, source)
        # An empty table shows whether the columns are there, and what comes out.
        schema = predictor.on(source.schema.empty_table(), tally).schema
        is_large = source.rows * (_SHAP_COST if contributions else 1) > ROWS_WITHOUT_RAY

        def write() -> None:
            """An upload that breaks cannot be resumed, so each try predicts anew."""
            tally.clear()
            if is_large:
                tables = _on_ray(predictor, source, stack, tally)
            else:
                tables = (predictor(piece, tally) for piece in source.pieces())
            (_write_delta if format == "delta" else _write_parquet)(target, schema, tables)

        try:
            target.attempt(write, "write")
        except OSError as error:
            raise Error(f"Cannot write {target}: {error}") from None
        warn_of_unknown(tally, source.rows, model.inputs)
        return source.rows


def _on_ray(
    predictor: Predictor, source: Source, stack: ExitStack, tally: Counter[str]
) -> Iterator[pa.Table]:
    import ray

    from raytune_xgb.cluster.connection import connected

    stack.enter_context(connected())
    shared, pieces = ray.put(predictor), [ray.put(piece) for piece in source.pieces()]

    def predict(batch: pa.Table) -> pa.Table:
        numbers, counts = batch["id"].to_pylist(), Counter[str]()
        try:
            table = pa.concat_tables(ray.get(shared)(ray.get(pieces[n]), counts) for n in numbers)
        except Error as error:  # Ray Data would bury it in tracebacks
            return pa.table({"complaint": [str(error)]})
        in_first_row = [[json.dumps(counts)], pa.nulls(len(table) - 1, pa.string())]
        return table.append_column(_TALLY, pa.chunked_array(in_first_row))

    dataset = ray.data.range(len(pieces), override_num_blocks=len(pieces))
    dataset.context.execution_options.preserve_order = True
    dataset.context.enable_progress_bars = False
    predicted = dataset.map_batches(predict, batch_size=None, batch_format="pyarrow")
    batches = predicted.iter_batches(batch_size=None, batch_format="pyarrow")
    return (_received(table, tally) for table in batches)


def _received(table: pa.Table, tally: Counter[str]) -> pa.Table:
    if table.column_names == ["complaint"]:
        raise Error(table["complaint"][0].as_py())
    for counts in table[_TALLY].drop_null().to_pylist():
        tally.update(json.loads(counts))
    return table.drop_columns(_TALLY)


def _check_destination(target: Location, source: Source) -> None:
    if target.exists():
        raise Error(f"{target} exists already. Remove it, or name another destination.")
    if str(target).startswith(f"{source.name}/"):
        raise Error(f"{target} would become part of the table {source.name}. Put it elsewhere.")
    if target.path.lower().endswith((".csv", ".tsv", ".json")):
        raise Error(f"Predictions are written as Parquet or Delta, so {target} needs another name.")


def _write_parquet(target: Location, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    with target.replacing() as stream, pq.ParquetWriter(stream, schema) as writer:
        for table in tables:
            writer.write_table(table)


def _write_delta(target: Location, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    from deltalake import write_deltalake

    refusals: list[Error] = []

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            yield from (batch for table in tables for batch in table.to_batches())
        except Error as error:
            refusals.append(error)
            raise

    rows = pa.RecordBatchReader.from_batches(schema, batches())
    options = delta_options(str(target), target.options)
    if not target.scheme:
        # A Volume has no hard links. They only guard against a second writer, and the table is new.
        options["allow_unsafe_rename"] = "true"
    try:
        write_deltalake(target.uri, rows, storage_options=options)
    except BaseException as error:  # deltalake raises plain ones, also for a fault in the batches
        if not (target / "_delta_log" / f"{0:020}.json").exists():
            target.delete()
        if not isinstance(error, Exception):
            raise
        if refusals:
            raise refusals[0] from None
        raise OSError(str(error).partition("Traceback")[0]) from None
