"""Finding a CSV file's delimiter and header, in the two cases where DuckDB alone gets them wrong.

It takes decimal commas for delimiters, and a title that is padded with delimiters for the header.
"""

import glob
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb

Row = tuple[str, ...]

_HEAD_ROWS = 100
_MOST_TITLE_ROWS = 30
_OPTIONS = "$path, header = false, all_varchar = true, comment = '', hive_partitioning = false"
_NUMERIC = re.compile(r"[-+]?\d[-\d.,/: ]*")  # dates too
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]*,\d+")


@dataclass(frozen=True)
class Layout:
    """How the top of a file reads."""

    delimiter: str
    skipped: int  # lines that DuckDB leaves out, since they have fewer fields
    head: list[Row]


def find_layout(database: duckdb.DuckDBPyConnection, path: Path) -> Layout:
    """Prefer to the comma a delimiter that leaves decimal commas whole and skips no more lines."""
    found = _layout(database, path)
    if found.delimiter != "," or not found.head:
        return found
    top = "".join(cell for row in found.head[:_MOST_TITLE_ROWS] for cell in row)
    # A table of one column shows no delimiter, and its header seems to be a title.
    is_one_column = found.skipped and all(
        _DECIMAL_COMMA.fullmatch(",".join(row)) for row in found.head
    )
    for delimiter in ";" if is_one_column else [mark for mark in ";\t|" if mark in top]:
        with suppress(duckdb.InvalidInputException):  # the rows do not fit this delimiter
            other = _layout(database, path, delim=delimiter)
            has_commas = any(_DECIMAL_COMMA.fullmatch(cell) for row in other.head for cell in row)
            if has_commas and other.skipped <= found.skipped:
                return other
    return found


def without_titles(
    database: duckdb.DuckDBPyConnection, path: Path, layout: Layout, copy: Path
) -> Path:
    """Return a file that begins with the header: `path`, or `copy` if titles are in the way."""
    if not (titles := title_rows(layout.head)):
        return path
    # With `skip`, DuckDB's sniffer and its reader count empty lines and quoted line ends apart.
    query = f"FROM read_csv({_OPTIONS}, delim = $delim, sample_size = -1) OFFSET {titles}"
    given = {"path": glob.escape(str(path)), "delim": layout.delimiter}
    database.sql(query, params=given).write_csv(str(copy), sep=layout.delimiter, header=False)
    return copy


def title_rows(rows: Sequence[Row]) -> int:
    """Return how many of a file's first rows are above its header.

    The header is the first row that names every column with values, except perhaps an index.
    It must show two of three signs, since a real header can leave some columns unnamed too.
    """
    for i, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        columns = [[cell for cell in column if cell] for column in zip(*rows[i + 1 :], strict=True)]
        if not columns or any(v and not name for name, v in zip(row[1:], columns[1:], strict=True)):
            continue
        words = [not _NUMERIC.fullmatch(name) for name in row]
        heads_numbers = any(
            name and is_word and 2 * sum(bool(_NUMERIC.fullmatch(v)) for v in values) > len(values)
            for name, is_word, values in zip(row, words, columns, strict=True)
        )
        is_under_sparse_rows = all(2 * sum(map(bool, above)) <= len(row) for above in rows[:i])
        return i if all(words) + heads_numbers + is_under_sparse_rows >= 2 else 0
    return 0


def is_second_header(row: Row, below: Sequence[Row]) -> bool:
    """Return whether a row holds no number, and stands above several columns of numbers."""
    columns = [[cell for cell in column if cell] for column in zip(*below, strict=True)]
    above_numbers = [
        cell
        for cell, values in zip(row, columns, strict=False)
        if cell and len(values) > 1 and all(map(_NUMERIC.fullmatch, values))
    ]
    return len(above_numbers) > 1 and not any(re.search(r"^\W*\d", cell) for cell in row)


def _layout(database: duckdb.DuckDBPyConnection, path: Path, **given: str) -> Layout:
    options = f"{_OPTIONS}, sample_size = 2048" + "".join(f", {name} = ${name}" for name in given)
    given["path"] = glob.escape(str(path))
    sniffed = database.execute(f"SELECT Delimiter, SkipRows FROM sniff_csv({options})", given)
    ((delimiter, skipped),) = sniffed.fetchall()
    rows = database.execute(f"FROM read_csv({options}) LIMIT {_HEAD_ROWS}", given).fetchall()
    return Layout(delimiter, skipped, [tuple((cell or "").strip() for cell in r) for r in rows])
