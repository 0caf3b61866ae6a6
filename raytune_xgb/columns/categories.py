"""Finding a column's values among known categories, whichever type each side has."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytune_xgb.columns.arrays import labelled
from raytune_xgb.columns.conversion import (
    NUMERIC,
    ColumnType,
    convert,
    convert_each,
    is_blank,
    mismatch,
    type_of,
)
from raytune_xgb.errors import listing

UNKNOWN = -1


class Categories:
    """The categories of the column `name`, as `labelled` writes them.

    With no `expected` type, values match only if they are written alike.
    """

    def __init__(self, name: str, known: Sequence[str], expected: ColumnType | None) -> None:
        self._name, self._expected = name, expected
        self._known = pa.array(known, pa.large_string())
        self._read_as: dict[ColumnType, tuple[np.ndarray, pa.Array]] = {}

    def codes(self, column: pa.ChunkedArray) -> np.ndarray:
        """Return each value's position as float32: `UNKNOWN` where it has none, NaN for nulls."""
        found, expected = type_of(column.type), self._expected
        if expected is None or not len(self._known) or is_blank(column):
            return _positions(column, self._known)
        # Here the column says less than the categories do, so they are converted instead.
        if found and (expected == "text" != found or (expected, found) == ("float64", "float32")):
            return self._codes_as(found, column, expected)
        return _positions(convert(self._name, column, expected), self._known)

    def _codes_as(
        self, found: ColumnType, column: pa.ChunkedArray, expected: ColumnType
    ) -> np.ndarray:
        if found not in self._read_as:
            places, values = convert_each(self._known, found)
            indices, text = labelled(values)
            self._read_as[found] = places, text.take(indices)
        places, keys = self._read_as[found]
        if not len(places):
            kind = "number" if found in NUMERIC[1:] else found
            remedy = f"None of its categories, such as {self._show(range(3))}, is a {kind}."
            raise mismatch(self._name, column.type, expected, f"{remedy} Give it as text.")
        first = _positions(convert(self._name, column, found), keys)
        is_known = first >= 0
        matched = first[is_known].astype(int)
        twins = pc.index_in(keys, value_set=keys).to_numpy()
        if len(shared := matched[np.bincount(twins)[matched] > 1]):
            remedy = f"One value may mean any of {self._show(places[twins == shared[0]])}."
            raise mismatch(self._name, column.type, expected, f"{remedy} Give it as {expected}.")
        first[is_known] = places[matched]
        return first

    def _show(self, places: Sequence[int] | np.ndarray) -> str:
        return listing(self._known[int(i)].as_py() for i in places if i < len(self._known))


def _positions(column: pa.ChunkedArray, known: pa.Array) -> np.ndarray:
    indices, text = labelled(column)
    if len(known) and known[0].as_py().startswith(("(", "[")):
        text, known = _normalize_intervals(text), _normalize_intervals(known)
    found = pc.index_in(text, value_set=known).cast(pa.float32()).fill_null(UNKNOWN).to_numpy()
    return np.append(found, np.float32("nan"))[indices]


def _normalize_intervals(text: pa.Array) -> pa.Array:
    """Write `(0.0, 10.0]` as `(0, 10]`. pandas gives integer bounds decimals beside a null."""
    pattern = r"^([(\[]-?\d+)(?:\.0)?(, -?\d+)(?:\.0)?([)\]])$"
    return pc.replace_substring_regex(text, pattern, r"\1\2\3")
