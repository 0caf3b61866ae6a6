"""What one feature column holds, in a form that merges across pieces."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytune_xgb.columns import floats, labelled
from raytune_xgb.columns.conversion import ColumnType, convert, type_of
from raytune_xgb.columns.text import iso_dates
from raytune_xgb.store.distributions import TEXT_BYTES, Distribution, Frequencies
from raytune_xgb.store.precision import sortable
from raytune_xgb.store.roles import Roles
from raytune_xgb.store.uniqueness import Uniqueness

_ID_NAME = re.compile(r"(^|[_ ])(?i:id|uuid|guid|key|index|idx)$|[a-z](Id|ID)$|^Unnamed: 0$")

# The type of a column of ISO text, by the types of its pieces. No type holds any other mixture.
_DATE_TYPES: dict[ColumnType, set[ColumnType]] = {
    "date": {"date"},
    "timestamp": {"date", "timestamp"},
    "UTC timestamp": {"UTC timestamp"},
    "zoned timestamp": {"UTC timestamp", "zoned timestamp"},
}

ColumnSummary = Distribution | Frequencies


@dataclass(frozen=True)
class ColumnProfile:
    """A column as numbers, as categories, or as both while its text may prove to be dates."""

    types: frozenset[ColumnType]  # that its text was read as, over all pieces
    distribution: Distribution | None = None
    frequencies: Frequencies | None = None
    uniqueness: Uniqueness | None = None  # only of a column that could be an identifier

    @classmethod
    def of(
        cls, name: str, column: pa.ChunkedArray, roles: Roles, bins: int, points: int, phase: float
    ) -> "ColumnProfile":
        def distribution(values: pa.ChunkedArray) -> Distribution:
            if roles.untyped:
                return Distribution.of(floats(values), bins, points, phase)
            return Distribution.from_sample(sortable(_converted(name, values)), bins, points, phase)

        if name not in roles.categorical:
            uniqueness = None
            if pa.types.is_integer(column.type) and _ID_NAME.search(name):
                keys, rows = pc.value_counts(column.drop_null()).flatten()
                uniqueness = Uniqueness.of(keys, rows.to_numpy())
            return cls(frozenset(), distribution(column), None, uniqueness)
        if roles.untyped:
            return cls(frozenset(), frequencies=Frequencies.of(*_distinct(column), math.inf))
        counted = _count(_converted(name, column))
        dates = None if name in roles.declared else iso_dates(column)
        if dates is None:
            return counted
        kind = type_of(dates.type) if dates.null_count < len(dates) else None
        return replace(
            counted, types=frozenset([kind] if kind else []), distribution=distribution(dates)
        )

    @classmethod
    def merge(cls, parts: Sequence["ColumnProfile"]) -> "ColumnProfile":
        distributions = [p.distribution for p in parts if p.distribution is not None]
        frequencies = [p.frequencies for p in parts if p.frequencies is not None]
        uniqueness = [p.uniqueness for p in parts if p.uniqueness is not None]
        return cls(
            frozenset().union(*(part.types for part in parts)),
            Distribution.merge(distributions) if len(distributions) == len(parts) else None,
            Frequencies.merge(frequencies) if frequencies else None,
            Uniqueness.merge(uniqueness) if uniqueness else None,
        )

    @property
    def date_type(self) -> ColumnType | None:
        """The type of a text column whose every value is an ISO date."""
        if self.distribution is None or not self.types:
            return None
        return next((kind for kind, held in _DATE_TYPES.items() if self.types <= held), None)

    @property
    def summary(self) -> ColumnSummary:
        """The description that the column is encoded from."""
        is_numeric = self.frequencies is None or self.date_type
        return cast(ColumnSummary, self.distribution if is_numeric else self.frequencies)


def _converted(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    return convert(name, column, type_of(column.type) or "null")


def _count(column: pa.ChunkedArray) -> ColumnProfile:
    """Count a column's values, a slice at a time where its text is long."""
    if column.nbytes > 2 * TEXT_BYTES and column.nbytes > 64 * len(column) > 64:
        half = len(column) // 2
        return ColumnProfile.merge([_count(column[:half]), _count(column[half:])])
    distinct = _distinct(column)
    return ColumnProfile(frozenset(), None, Frequencies.of(*distinct), Uniqueness.of(*distinct))


def _distinct(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    indices, text = labelled(column)
    return text, np.bincount(indices + 1, minlength=len(text) + 1)[1:]
