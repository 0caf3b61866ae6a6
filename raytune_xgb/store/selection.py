"""Which rows of a piece a job uses, and reading them a few columns at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytune_xgb.columns.conversion import ColumnType, convert
from raytune_xgb.columns.notation import is_converted
from raytune_xgb.job.filters import Where
from raytune_xgb.sources.source import Piece
from raytune_xgb.sources.where import matches, where_columns

_CELLS_AT_ONCE = 2**24


@dataclass(frozen=True)
class Selection:
    """The rows that pass `where`, have a target, and fall in the sample."""

    target: str
    where: Where = ()
    quota: int | None = None
    seed: tuple[int, ...] = (0,)  # the job's seed and the piece's place, never the worker's
    # A numeric target and weight that this table holds in other types than `data` does.
    conversions: Mapping[str, ColumnType] = field(default_factory=dict)

    def random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, purpose])


class Reader:
    def __init__(self, piece: Piece, selection: Selection) -> None:
        self._piece, self._conversions = piece, selection.conversions
        self._first = piece.read([selection.target, *where_columns(selection.where)])
        is_stored = not any(map(is_converted, self._first.schema))
        passed = matches(
            self._first if is_stored else piece.read_stored(self._first.column_names),
            selection.where,
        )
        target = self._converted(selection.target, self._first)
        if pa.types.is_dictionary(target.type):
            target = target.cast(target.type.value_type)
        kept = np.flatnonzero(passed & ~pc.is_null(target, nan_is_null=True).to_numpy())
        self.unlabelled = int(passed.sum()) - len(kept)
        if selection.quota is not None:
            kept = np.sort(selection.random(0).choice(kept, selection.quota, replace=False))
        self.rows = len(kept)
        self._kept = None if self.rows == piece.rows else kept
        self.target = self._keep(target)

    @property
    def positions(self) -> np.ndarray:
        """Of its rows, in the piece."""
        return np.arange(self.rows) if self._kept is None else self._kept

    def columns(self, names: Sequence[str]) -> Iterator[pa.ChunkedArray]:
        """Yield each column, holding only a few at once: one row group can be many gigabytes."""
        step = max(1, _CELLS_AT_ONCE // self._piece.rows)
        held = set(self._first.column_names)
        for start in range(0, len(names), step):
            chunk = names[start : start + step]
            table = self._piece.read([name for name in dict.fromkeys(chunk) if name not in held])
            for name in chunk:
                yield self._keep(self._converted(name, self._first if name in held else table))

    def column(self, name: str) -> pa.ChunkedArray:
        return next(self.columns([name]))

    def _converted(self, name: str, table: pa.Table) -> pa.ChunkedArray:
        kind = self._conversions.get(name)
        return convert(name, table[name], kind) if kind else table[name]

    def _keep(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        return column if self._kept is None else column.take(self._kept)


def spread(total: float, sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    """Share `total` out in whole numbers, in proportion to `sizes` and never above them."""
    reached = np.cumsum([0, *sizes])
    share = min(1.0, total / max(reached[-1], 1))
    return np.diff(np.floor(reached * share + 0.5)).astype(int)
