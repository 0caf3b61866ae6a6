"""A model's inputs and its target, and the numbers that the booster is given for them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from raytune_xgb.columns.arrays import (
    LARGEST,
    floats,
    is_text,
    kind_of,
    labelled,
    numbers,
    to_float32,
)
from raytune_xgb.columns.calendar import Part, calendar_part
from raytune_xgb.columns.categories import UNKNOWN, Categories
from raytune_xgb.columns.conversion import (
    ColumnType,
    convert,
    is_blank,
    mismatch,
    parse_written,
    type_of,
)
from raytune_xgb.errors import Error


@dataclass(frozen=True)
class Feature:
    """One input of the model. A category's code is its position in `categories`."""

    name: str
    categories: tuple[str, ...] | None = None
    pooled: bool = False  # values outside `categories` share the next code, and are not missing
    untrained: tuple[int, ...] = ()  # codes that no training row had, which count as missing
    type: ColumnType | None = None  # in training. Format 1 has none, and converts nothing
    # Where float32 would merge its values, the booster is given how many of these a value reaches.
    cuts: tuple[float, ...] | None = None
    dtype: str | None = None  # of integer categories, which plain XGBoost takes only in that width
    part: Part | None = None  # of the column's dates, which the booster is given in their place
    zone: str | None = None  # in which that part is read
    notation: str | None = None  # in which the training table wrote its dates or numbers
    mostly_integers: bool = False  # of floats, which pandas may therefore hold as int64 later

    @property
    def label(self) -> str:
        return f"{self.part}({self.name})" if self.part else self.name

    def values(self, column: pa.ChunkedArray) -> np.ndarray:
        """Return the column as the booster takes it: float32, with NaN where missing."""
        return self.values_and_unknown(column)[0]

    def values_and_unknown(self, column: pa.ChunkedArray) -> tuple[np.ndarray, int]:
        """Return `values`, and the number of rows whose category the model does not know."""
        if self.type is None:
            self._check_untyped(column)
        if self.categories is not None:
            return self._codes(column)
        if self.type is None:
            return floats(column), 0
        converted = convert(self.name, self.parse(column), self.type)
        if self.part:
            return calendar_part(numbers(converted), self.part, self.zone), 0
        return floats(converted) if self.cuts is None else self._bins(converted, self.type), 0

    def parse(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """Return text or integers that stand for this feature's dates or numbers as those."""
        if self.type is None or self.categories is not None:
            return column
        return parse_written(self.name, column, self.type, self.notation)

    @cached_property
    def _categories(self) -> Categories:
        return Categories(self.name, self.categories or (), self.type)

    def _codes(self, column: pa.ChunkedArray) -> tuple[np.ndarray, int]:
        codes = self._categories.codes(column)
        is_unknown = codes == UNKNOWN
        codes[is_unknown] = len(self.categories or ()) if self.pooled else np.nan
        if self.untrained:
            is_untrained = np.isin(codes, self.untrained)
            codes[is_untrained] = np.nan
            is_unknown |= is_untrained
        return codes, int(np.count_nonzero(is_unknown))

    def _bins(self, column: pa.ChunkedArray, expected: ColumnType) -> np.ndarray:
        cuts = self.cuts or ()
        is_whole = isinstance(cuts[0], int)
        if is_whole and pa.types.is_integer(column.type):
            values = column.fill_null(0).to_numpy()
            # NumPy would compare int64 with uint64 as floats.
            limits = np.iinfo(values.dtype)
            within = np.array([c for c in cuts if limits.min <= c <= limits.max], values.dtype)
            bins = np.searchsorted(within, values, "right") + sum(c < limits.min for c in cuts)
            return np.where(column.is_null().to_numpy(), np.nan, bins).astype(np.float32)
        values = numbers(column)
        is_rounded = is_whole and (np.abs(values) > 2.0**53).any()
        if is_rounded or (type_of(column.type) == "float32" and not is_blank(column)):
            remedy = "That type has too few digits to tell its values apart. Give the original."
            raise mismatch(self.name, column.type, expected, remedy)
        bins = np.searchsorted(np.array(cuts, np.float64), values, "right")
        return np.where(np.isnan(values), np.nan, bins).astype(np.float32)

    def _check_untyped(self, column: pa.ChunkedArray) -> None:
        has_text = is_text(column.type) and not 0 < len(column) == column.null_count
        if kind_of(column.type) == "unsupported" or (self.categories is None and has_text):
            raise Error(
                f"Column {self.name!r} is {column.type} here, unlike in the training table. "
                "Cast it to the type that it has there."
            )


@dataclass(frozen=True)
class Target:
    """The column to predict. `classes` are as the user wrote them; None for a regression."""

    name: str
    classes: tuple[Any, ...] | None = None
    type: ColumnType | None = None  # in training. Format 1 has none
    first_is_positive: bool = False  # of two classes
    offset: str | None = None  # the column that is added to the margin
    center: float = 0.0  # subtracted from the labels, where float32 could not resolve them

    @property
    def by_label(self) -> tuple[Any, ...]:
        """The classes in the order of XGBoost's labels, so that of two the positive one is last."""
        return (self.classes or ())[:: -1 if self.first_is_positive else 1]

    def class_numbers(self, labels: np.ndarray) -> np.ndarray:
        """Return each row's stratum. A regression has one."""
        return labels.astype(np.int16) if self.classes else np.zeros(len(labels), np.int16)

    def values(self, column: pa.ChunkedArray) -> np.ndarray:
        """Return float32 labels, which for classes are their positions in `by_label`."""
        if self.center:
            exact = numbers(convert(self.name, column, self.type or "float64"))
            return to_float32(exact - self.center)
        if self.classes is None:
            return Feature(self.name, type=self.type).values(column)
        classes = pa.chunked_array([self.by_label])
        expected = self.type or type_of(classes.type) or "text"
        indices, text = labelled(convert(self.name, classes, expected))
        labels = Categories(self.name, text.take(indices).to_pylist(), expected).codes(column)
        if len(new := np.flatnonzero(labels == UNKNOWN)):
            raise Error(
                f"Target {self.name!r} is {column[int(new[0])].as_py()!r} in a validation or test "
                "table, but never in `data`. Remove those rows, or add that class to `data`."
            )
        return labels


def offsets(name: str, column: pa.ChunkedArray) -> np.ndarray:
    """Return an `offset` column as float32. XGBoost would turn a missing one into no prediction."""
    values = numbers(convert(name, column, "float64"))
    if len(bad := values[~(np.abs(values) < LARGEST)]):
        raise Error(
            f"The `offset` column {name!r} holds {'a null' if np.isnan(bad[0]) else bad[0]}, but "
            "needs a finite number in every row. For the log of an exposure, leave out those of 0."
        )
    return values.astype(np.float32)
