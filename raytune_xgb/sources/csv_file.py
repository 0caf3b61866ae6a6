"""One CSV file. DuckDB parses it into a temporary Arrow file that is mapped, not loaded."""

import glob
import io
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from raytune_xgb.columns.text import MISSING, trimmed
from raytune_xgb.errors import Error, listing
from raytune_xgb.files import Location
from raytune_xgb.sources.csv_layout import (
    Layout,
    find_layout,
    is_second_header,
    title_rows,
    without_titles,
)
from raytune_xgb.sources.frames import map_to_disk

# DuckDB only finds the quotes and splits the fields. `columns/` gives them their types.
_READ = """FROM read_csv(
    $path, header = true, comment = '', sample_size = -1, hive_partitioning = false,
    all_varchar = true, delim = $delim)"""
_SPACED_QUOTE = re.compile(r'(?<![^,;\t|])[\xa0\u202f]+(?=")|(?<=")[\xa0\u202f]+(?![^,;\t|\n])')
_ROWS_AT_ONCE = 2**15
_UNREADABLE = (duckdb.Error, OSError, UnicodeDecodeError)


@dataclass(frozen=True)
class Parsed:
    table: pa.Table
    delimiter: str


@dataclass(frozen=True)
class Parser:
    database: duckdb.DuckDBPyConnection
    folder: Path

    def parse(self, file: Location) -> Parsed:
        """Return a file's columns as trimmed text."""
        path = Path(file.path)
        if file.scheme:
            path = self.folder / f"copy{''.join(path.suffixes)}"
            file.attempt(partial(_download, file, path))
        if path.suffix.lower() == ".zip":
            path = _extract_member(file, path, self.folder / "member.csv")
        # Few files need the copy that tidies their lines, and only parsing shows which.
        with suppress(Error, *_UNREADABLE):
            layout = find_layout(self.database, path)
            if not layout.skipped:  # a line of spaces can make all above it pass for a title
                parsed = self._parse(file, path, layout)
                if not any(map(_has_quotes, parsed.table.columns)):
                    return parsed
        try:
            path = _tidy_lines(path, self.folder / "tidy.csv")
            return self._parse(file, path, find_layout(self.database, path))
        except _UNREADABLE as error:
            cause = re.split(r"\n\s*(?:Possible|The search space|file =)", str(error))[0]
            cause = cause.replace(str(self.folder / "tidy.csv"), str(file))
            raise Error(
                f"Cannot read {file} as CSV: {' '.join(cause.split()).rstrip('.'):.400}. It must "
                "be UTF-8, with the same number of fields in every row."
            ) from None

    def _parse(self, file: Location, path: Path, layout: Layout) -> Parsed:
        _check_first_row(file, layout)
        path = without_titles(self.database, path, layout, self.folder / "untitled.csv")
        given = {"path": glob.escape(str(path)), "delim": layout.delimiter}
        batches = self.database.sql(_READ, params=given).to_arrow_reader(_ROWS_AT_ONCE)
        table = map_to_disk(pa.RecordBatchReader.from_batches(batches.schema, map(_trim, batches)))
        return Parsed(_named(file, table), layout.delimiter)


@contextmanager
def open_parser() -> Iterator[Parser]:
    with tempfile.TemporaryDirectory(prefix="raytune-xgb-") as folder:
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        with duckdb.connect(
            config={"memory_limit": "2GB", "temp_directory": folder, **offline}
        ) as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            database.execute("SET arrow_large_buffer_size = true")  # text beyond 2 GB in a batch
            yield Parser(database, Path(folder))


def _download(file: Location, path: Path) -> None:
    with file.open() as stream:
        stream.download(str(path))


def _extract_member(file: Location, path: Path, copy: Path) -> Path:
    """Copy the one file in the ZIP archive at `path`."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [n for n in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX/)|/$", n)]
            if len(names) != 1 or not names[0].lower().endswith((".csv", ".tsv", ".txt")):
                found = listing(names) or "nothing"
                raise Error(f"{file} must hold one CSV file, but holds {found}. Extract it.")
            with archive.open(names[0]) as member, copy.open("wb") as output:
                shutil.copyfileobj(member, output)
    except (zipfile.BadZipFile, RuntimeError) as error:  # the second for a password or a method
        raise Error(f"Cannot read {file} as a ZIP archive: {error}. Extract it.") from None
    return copy


def _tidy_lines(path: Path, copy: Path) -> Path:
    """Copy a file with one kind of line end, and without lines of spaces or spaced quotes.

    DuckDB's `strict_mode = false` would take mixed line ends, but loses the character after a
    lone carriage return, and `null_padding` would take rows that were cut short.
    """
    with (
        io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig") as lines,
        copy.open("w", encoding="utf-8", newline="\n") as tidy,
    ):
        tidy.writelines(
            "\n" if line.isspace() and _is_no_row(line) else _SPACED_QUOTE.sub("", line)
            for line in lines
        )
    return copy


def _has_quotes(column: pa.ChunkedArray) -> bool:
    """Return whether DuckDB left a value's quotes, as it does if a no-break space is beside one."""
    return bool(pc.any(pc.starts_with(column, '"')).as_py())


def _is_no_row(spaces: str) -> bool:
    """Return whether a blank line is only spacing. Tabs alone are a row of empty fields."""
    return "\t" not in spaces or " " in spaces


def _check_first_row(file: Location, layout: Layout) -> None:
    """Refuse a row of units, which would turn columns of numbers into categories."""
    rows = [
        tuple("" if cell in MISSING or "inf" in cell.lower()[:4] else cell for cell in row)
        for row in layout.head[title_rows(layout.head) + 1 :]
    ]
    if rows and is_second_header(rows[0], rows[1:]):
        raise Error(
            f"The row under the header of {file} holds {listing(filter(None, rows[0]))}, above "
            "columns of numbers. Remove it, or any title, so that the header is one row."
        )


def _named(file: Location, table: pa.Table) -> pa.Table:
    """Refuse a first row that is no header, and name headless columns as pandas does."""
    names = [name.strip() for name in table.column_names]
    if _is_badly_split(table):
        raise Error(
            f"The rows of {file} differ in their number of fields, or a quote is never closed. "
            "Remove any notes, and quote values that hold the delimiter."
        )
    blank = [i for i, name in enumerate(names) if re.fullmatch(rf"column0*{i}", name)]
    empty = [i for i in blank if table.column(i).null_count == table.num_rows]
    if max(1, len(names) // 2) < len(blank) - len(empty) < len(names):
        raise Error(
            f"The first row of {file} names few of its columns. Remove what is above the header."
        )
    names = [f"Unnamed: {i}" if i in blank else name for i, name in enumerate(names)]
    return table.rename_columns(names).select([i for i in range(len(names)) if i not in empty])


def _is_badly_split(table: pa.Table) -> bool:
    """Return whether the columns are whole lines, or lines cut at their decimal commas."""
    if table.num_columns != 1:
        return any(re.match(r"\d+[;\t|]", name) for name in table.column_names)
    (name,), values = table.column_names, table[0][:3].drop_null().to_pylist()
    words = [text for text in map(str, values) if not re.fullmatch(r"-?[\d.]*,\d+", text)]
    return bool(re.search(r"[,;\t|]", "".join([name, *words])))


def _trim(batch: pa.RecordBatch) -> pa.RecordBatch:
    return pa.record_batch(list(map(trimmed, batch.columns)), schema=batch.schema)
