"""Keeping apart the values that float32, which XGBoost compares in, would merge."""

import numpy as np
import pyarrow as pa

from raytune_xgb.columns.arrays import LARGEST, floats, numbers, to_float32
from raytune_xgb.columns.conversion import ColumnType
from raytune_xgb.store.distributions import Distribution

_PROBED = 4096  # rows
_NOISE = 1e-13  # the relative gap below which floats differ only by the rounding of arithmetic
_SPARE = 0.02  # the share of its bins that a column with more values than bins can lose


def sortable(column: pa.ChunkedArray) -> np.ndarray:
    """Return a converted column's values in the quickest type to sort that does not blur them."""
    if pa.types.is_integer(column.type):
        values = column.drop_null().to_numpy()
        narrow = np.uint32 if values.dtype.kind == "u" else np.int32
        limits = np.iinfo(narrow)
        fits = limits.min <= int(values.min(initial=0)) and int(values.max(initial=0)) <= limits.max
        return values.astype(narrow, copy=False) if fits else values
    if column.type != pa.float64():
        return floats(column)
    values = numbers(column)
    probe = to_float32(values[:: max(1, len(values) // _PROBED)])
    probe = probe[~np.isnan(probe)]
    is_spread = len(np.unique(probe)) > 0.9 * max(len(probe), _PROBED / 2)
    return to_float32(values) if is_spread else values


def exact_cuts(summary: Distribution, bins: int, kind: ColumnType) -> tuple[float, ...] | None:
    """Return the cuts between a column's bins, or None if float32 keeps those bins apart."""
    values, edges = summary.values, summary.edges(bins)
    cuts = edges
    if len(edges) and values.dtype.kind == "f":
        values, edges = (np.clip(v, -LARGEST, LARGEST, dtype=np.float64) for v in (values, edges))
        below = values[np.maximum(np.searchsorted(values, edges) - 1, 0)]
        widths = np.diff(edges, prepend=values[:1])
        is_real = (widths > _NOISE * np.abs(edges)) | (kind != "float64")
        # Halfway, so that a value keeps its bin if a parser misreads its last digit.
        halfway = below / 2 + edges / 2
        edges, cuts = edges[is_real], np.where(halfway > below, halfway, edges)[is_real]
    starts = to_float32(np.concatenate([values[:1], edges]))
    merged = np.count_nonzero(starts[1:] == starts[:-1])
    spare = _SPARE * len(edges) if len(values) > bins else 0
    return tuple(cuts.tolist()) if merged > spare else None
