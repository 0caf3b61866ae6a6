"""The first read: what each column holds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytune_xgb.columns import LARGEST, floats, is_text, labelled, numbers
from raytune_xgb.columns.conversion import convert
from raytune_xgb.columns.feature import offsets
from raytune_xgb.errors import Error
from raytune_xgb.sources.source import Piece
from raytune_xgb.store.axis import read_axis
from raytune_xgb.store.column_profile import ColumnProfile
from raytune_xgb.store.distributions import POINTS, Distribution
from raytune_xgb.store.roles import MOST_CLASSES, Roles
from raytune_xgb.store.selection import Reader, Selection
from raytune_xgb.store.target_sketch import TargetSketch


@dataclass(frozen=True)
class Labels:
    """The target and the weights of some rows."""

    rows: int
    unlabelled: int = 0
    counts: Counter[Any] | None = None  # of each value, unless there are too many for classes
    low: float = 0.0
    high: float = 0.0
    zeros: int = 0
    weight: float = 0.0
    mean: float = 0.0  # unweighted, like the next two
    mean_log: float = 0.0  # of the target plus one, where that is above 0
    mean_offset: float = 0.0
    sketch: TargetSketch = field(default=TargetSketch.merge([]), compare=False)

    @classmethod
    def merge(cls, parts: Sequence["Labels"]) -> "Labels":
        counts: Counter[Any] | None = Counter()
        for part in parts:
            if counts is not None and part.counts is not None and len(counts) <= MOST_CLASSES:
                counts.update(part.counts)
            else:
                counts = None
        rows = sum(part.rows for part in parts)
        shares = np.array([part.rows / max(rows, 1) for part in parts])
        return cls(
            rows,
            sum(part.unlabelled for part in parts),
            counts if counts is not None and len(counts) <= MOST_CLASSES else None,
            min((part.low for part in parts), default=np.inf),
            max((part.high for part in parts), default=-np.inf),
            sum(part.zeros for part in parts),
            sum(part.weight for part in parts),
            float(shares @ [part.mean for part in parts]),
            float(shares @ [part.mean_log for part in parts]),
            float(shares @ [part.mean_offset for part in parts]),
            TargetSketch.merge([part.sketch for part in parts]),
        )


@dataclass(frozen=True)
class PieceProfile:
    features: list[ColumnProfile]
    copies: frozenset[str]  # features that equal the target in every row
    axis: Distribution | None

    @classmethod
    def merge(cls, parts: Sequence["PieceProfile"]) -> "PieceProfile":
        columns = zip(*(part.features for part in parts), strict=True)
        axes = [part.axis for part in parts if part.axis]
        return cls(
            [ColumnProfile.merge(column) for column in columns],
            frozenset.intersection(*(part.copies for part in parts)),
            Distribution.merge(axes) if axes else None,
        )


def describe_labels(reader: Reader, roles: Roles) -> Labels:
    target, counts = reader.target, None
    # A look at the first rows spares a regression from hashing every value.
    is_few = len(pc.unique(target[: 4 * MOST_CLASSES])) <= roles.most_counted
    if is_few and len(tally := pc.value_counts(target)) <= roles.most_counted:
        values, rows = tally.flatten()
        if pa.types.is_decimal(values.type):
            values = convert(roles.target, pa.chunked_array([values]), "float64")
            values = values.cast(pa.float64(), safe=False)
        counts = Counter(dict(zip(values.to_pylist(), rows.to_pylist(), strict=True)))
    y = np.empty(0) if is_text(target.type) else numbers(target)
    weights = read_weights(reader, roles.weight)
    total = reader.rows if weights is None else float(weights.sum(dtype=np.float64))
    low, high = y.min(initial=np.inf), y.max(initial=-np.inf)
    zeros = int(np.sum(y == 0))
    # A target beyond float32 is refused later, by its ends.
    y = y.clip(-LARGEST, LARGEST) if len(y) else np.zeros(1)
    means = float(y.mean()), float(np.log1p(y.clip(0)).mean())
    labels = Labels(reader.rows, reader.unlabelled, counts, low, high, zeros, total, *means)
    if reader.rows and not is_text(target.type):
        labels = replace(labels, sketch=TargetSketch.from_values(y, weights))
    if roles.offset and reader.rows:
        mean = offsets(roles.offset, reader.column(roles.offset)).mean(dtype=float)
        return replace(labels, mean_offset=float(mean))
    return labels


def read_weights(reader: Reader, name: str | None) -> np.ndarray | None:
    if name is None:
        return None
    weights = numbers(reader.column(name))
    if len(bad := weights[~(np.isfinite(weights) & (weights >= 0))]):
        raise Error(
            f"The `weight` column {name!r} holds {'a null' if np.isnan(bad[0]) else bad[0]}, but "
            f'weights must be 0 or more. Mend those rows, or add `where` [["{name}", ">=", 0]].'
        )
    return weights.astype(np.float32)


def profile_piece(
    piece: Piece, selection: Selection, roles: Roles, max_bin: int, share: float
) -> tuple[Labels, PieceProfile]:
    """Describe a piece that holds `share` of the table's rows."""
    reader = Reader(piece, selection)
    points, phase = max(4, round(POINTS * share)), selection.random(1).random()
    features, copies = [], set()
    for name, column in zip(roles.features, reader.columns(roles.features), strict=True):
        features.append(ColumnProfile.of(name, column, roles, max_bin, points, phase))
        same = _same_text if name in roles.categorical else _same_numbers
        # The first rows settle it for all but a true copy.
        if not reader.rows or (
            same(column[:64], reader.target[:64]) and same(column, reader.target)
        ):
            copies.add(name)
    values = read_axis(reader, roles, selection.seed[0])
    axis = None if values is None else Distribution.of(values, 4 * POINTS, POINTS, phase)
    return describe_labels(reader, roles), PieceProfile(features, frozenset(copies), axis)


def _same_text(column: pa.ChunkedArray, target: pa.ChunkedArray) -> bool:
    (indices, text), (target_indices, target_text) = labelled(column), labelled(target)
    return text.equals(target_text) and np.array_equal(indices, target_indices)


def _same_numbers(column: pa.ChunkedArray, target: pa.ChunkedArray) -> bool:
    return not is_text(target.type) and np.array_equal(floats(column), floats(target))
