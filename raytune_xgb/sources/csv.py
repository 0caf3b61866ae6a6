"""CSV files as one table. Each column's type is decided over all the files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from pyarrow import fs

from raytune_xgb.columns.notation import (
    ParsedColumn,
    merges_values,
    parse_untyped_columns,
    set_notation,
)
from raytune_xgb.errors import Error
from raytune_xgb.files import Location
from raytune_xgb.job.filters import Where
from raytune_xgb.sources.csv_file import open_parser
from raytune_xgb.sources.frames import Rows, map_to_disk, select
from raytune_xgb.sources.listing import Listing
from raytune_xgb.sources.source import Source, TypeHints

_MAX_LOADED_ROWS = 2**12  # a temporary file for each column would cost more than it saves


@dataclass(frozen=True)
class CsvRows(Rows):
    errors: Mapping[str, str]  # raised only for columns that are used, so that `drop` is a remedy

    def read(self, columns: Sequence[str]) -> pa.Table:
        for name in self.errors.keys() & columns:
            raise Error(self.errors[name])
        return select(self.table, columns)


def open_csv(root: Location, files: list[fs.FileInfo], where: Where, hints: TypeHints) -> Source:
    chosen = Listing.of(root, files, where, hints.text)
    with open_parser() as parser:
        tokenized = [parser.parse(file) for file in chosen.files]
    tables = [file.table for file in tokenized]
    _check_headers(root, chosen.files, tables)
    text = pa.concat_tables(filter(len, tables), promote_options="default")
    columns = _parse_columns(text, hints, any(file.delimiter == ";" for file in tokenized))
    origin = chosen.files[0] if len(tables) == 1 else root
    errors = {name: f"In {origin}: {c.error}" for name, c in columns.items() if c.error}
    table = pa.table({name: column.values for name, column in columns.items()})
    source = chosen.create_source(
        root, table, list(map(len, tables)), lambda rows: CsvRows(rows, errors)
    )
    notations = {name: column.notation for name, column in columns.items()}
    fields = (set_notation(field, notations.get(field.name)) for field in source.schema)
    return replace(source, schema=pa.schema(fields))


def _parse_columns(
    text: pa.Table, hints: TypeHints, has_semicolons: bool
) -> dict[str, ParsedColumn]:
    columns = dict(zip(text.column_names, text.columns, strict=True))
    parsed = {name: ParsedColumn(values) for name, values in columns.items()}
    untyped = {
        name: values
        for name, values in columns.items()
        if name not in hints.text and values.null_count < len(values)
    }
    for name, column in parse_untyped_columns(untyped, hints.notations, has_semicolons):
        if name in hints.categorical and (
            column.error or merges_values(columns[name], column.values)
        ):
            continue
        if column.values is not columns[name] and len(text) > _MAX_LOADED_ROWS:
            column = replace(
                column, values=map_to_disk(pa.table({name: column.values}).to_reader())[0]
            )
        parsed[name] = column
    return parsed


def _check_headers(root: Location, files: list[Location], tables: list[pa.Table]) -> None:
    first = next((i for i, table in enumerate(tables) if table.num_rows), None)
    if first is None:
        raise Error(f"{root} has no rows under a header with the same number of fields.")
    for file, table in zip(files, tables, strict=True):
        # DuckDB takes what is above a wider row for a title, and that row for the header.
        if table.num_columns and not set(table.column_names) & set(tables[first].column_names):
            raise Error(
                f"{file} shares no column with {files[first]}. Give each a header, and the same "
                "number of fields in every row."
            )
