"""What pandas writes into Parquet and Feather files: its index and its periods."""

import json
import re

import pyarrow as pa

from raytune_xgb.columns.conversion import DATED, type_of

INDEX_NAME = "index"  # of an unnamed index, as `reset_index` names it
UNNAMED_LEVEL = re.compile(r"__index_level_\d+__")


def find_time_index(schema: pa.Schema) -> str | None:
    """Return the stored name of an unnamed index of times, unless a column is `INDEX_NAME`."""
    # In `schema`, periods are text.
    levels = (field for field in schema if UNNAMED_LEVEL.match(field.name))
    names = (field.name for field in levels if type_of(field.type) in (*DATED, "text"))
    return None if INDEX_NAME in schema.names else next(names, None)


def get_period_frequency(field: pa.Field) -> str | None:
    """Return the frequency of pandas periods, whether or not their type is registered here."""
    if (metadata := field.metadata) and metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    return getattr(field.type, "freq", None)


def format_periods(table: pa.Table) -> pa.Table:
    """Return `table` with its periods as text, as they are given from a pandas table."""
    for index, field in enumerate(table.schema):
        if frequency := get_period_frequency(field):
            import pandas as pd

            encoded = table.column(index).cast(pa.int64()).combine_chunks().dictionary_encode()
            periods = pd.PeriodIndex.from_ordinals(encoded.dictionary.to_numpy(), freq=frequency)
            text = pa.array(periods.astype(str), pa.large_string()).take(encoded.indices)
            table = table.set_column(index, field.name, text)
    return table
