"""Validation as segments: every row falls in one, and every fold is a set of them."""

from dataclasses import dataclass, replace

import numpy as np

from raytune_xgb.errors import Error
from raytune_xgb.job.validation import SPAN_SETTINGS, Validation
from raytune_xgb.store.distributions import Distribution
from raytune_xgb.store.time_axis import TimeAxis


@dataclass(frozen=True)
class Fold:
    train: tuple[int, ...]
    valid: tuple[int, ...] = ()
    description: str = ""


@dataclass(frozen=True)
class Split:
    """`data` fills the first segments. Each further table of the job is one more."""

    segment_rows: tuple[int, ...]
    folds: tuple[Fold, ...]
    data_segments: int = 1
    refit_segments: tuple[int, ...] | None = None  # where a refit takes other rows than `data`
    fraction: float | None = None  # of a random holdout
    boundaries: tuple[float, ...] | None = None  # between segments, in time or in group hashes
    # If above 0, the copies of a row share a segment. `duplicates.py` describes both fields.
    duplicate_fraction: float = 0.0
    rare_classes: tuple[tuple[int, ...], ...] = ()
    time_range: tuple[float, float] | None = None  # outside which a date is a placeholder

    @property
    def is_random(self) -> bool:
        """Whether the rows of `data` are assigned to several segments at random."""
        return self.data_segments > 1 and self.boundaries is None

    @property
    def everything(self) -> Fold:
        return Fold(self.refit_segments or tuple(range(self.data_segments)))

    def rows(self, segments: tuple[int, ...]) -> int:
        return sum(self.segment_rows[segment] for segment in segments)

    def assign(self, ranks: np.ndarray, axis: np.ndarray | None) -> np.ndarray:
        """Return each row's segment, from its rank within its class or its place on the axis."""
        if self.boundaries is not None and axis is not None:
            # A row with no time gets the last segment, which only the final fit uses.
            places = np.searchsorted(self.boundaries, axis, side="right")
            first, last = self.time_range or (-np.inf, np.inf)
            return np.where((axis >= first) & (axis <= last), places, self.data_segments - 1)
        if self.fraction is None:
            return ranks % self.data_segments
        return _held_out(ranks + 1, self.fraction) - _held_out(ranks, self.fraction)


def _held_out(rows: np.ndarray, fraction: float) -> np.ndarray:
    return (rows * fraction + 1e-9).astype(np.int64)


def make_split(
    validation: Validation | None,
    class_rows: np.ndarray,
    other_rows: list[int],
    axis: Distribution | None = None,
) -> Split:
    """Split `data`, given the rows of each of its classes and of the job's other tables.

    `axis` has the hashes of any groups. Time folds are made by `split_by_time`.
    """
    rows = int(class_rows.sum())
    if validation is None:
        return Split((rows,), (Fold((0,)),))
    if validation.data is not None:
        return Split(
            (rows, *other_rows), (Fold((0,), (1,), "a table of its own"),), refit_segments=(0, 1)
        )
    if validation.splits:
        firsts = range(1, len(other_rows), 2)
        return Split((rows, *other_rows), tuple(Fold((i,), (i + 1,), "given") for i in firsts))
    label = f"groups of {validation.group}" if validation.group else "random"
    count = validation.folds or 2
    fraction = None
    if validation.folds:
        others = [tuple(j for j in range(count) if j != i) for i in range(count)]
        folds = tuple(Fold(train, (i,), label) for i, train in enumerate(others))
        shares = np.arange(1, count) / count
        sizes = [int(((class_rows + count - 1 - i) // count).sum()) for i in range(count)]
    else:
        fraction = validation.holdout(rows)
        folds, shares = (Fold((0,), (1,), label),), np.array([1 - fraction])
        held = int(_held_out(class_rows, fraction).sum())
        sizes = [rows - held, held]
    if axis is None:
        return Split(tuple(sizes), folds, count, fraction=fraction)
    boundaries = _cut_points(axis, shares, f"groups in {validation.group!r}")
    return Split(_rows_between(axis, boundaries), folds, count, boundaries=tuple(boundaries))


def check_folds(split: Split) -> None:
    for number, fold in enumerate(split.folds, 1):
        for side, segments in (("training", fold.train), ("validation", fold.valid)):
            if (segments or side == "training") and not split.rows(segments):
                raise Error(
                    f"Fold {number} ({fold.description}) has no {side} rows. Change `validation` "
                    "so that it has some, or set it to false with `trials: 0`."
                )


def split_by_time(
    validation: Validation, axis: TimeAxis, rows: int, has_placeholders: bool = True
) -> Split:
    """Split `rows` into time folds. Without `has_placeholders`, every date counts as a time."""
    if not len(axis.times.values):
        raise Error(f"The time column {axis.name!r} is empty. Choose another in `validation.time`.")
    valid_range = axis.find_valid_range() if has_placeholders else None
    axis = replace(axis, times=axis.times.select_range(valid_range))
    horizon, gap, window = (
        axis.resolve_span(name, getattr(validation, name) or 0.0) for name in SPAN_SETTINGS
    )
    count, times = validation.periods, axis.times
    if validation.cutoffs:
        starts = sorted(map(axis.parse_cutoff, validation.cutoffs))
        ends = [axis.shift(t, horizon, 1) for t in starts] if horizon else [*starts[1:], np.inf]
    elif horizon:
        moments = [axis.shift(axis.find_end(horizon), horizon, i) for i in range(-count, 1)]
        starts, ends = moments[:-1], moments[1:]
    else:
        shares = 1 - validation.period_share * np.arange(count, 0, -1)
        starts = _cut_points(times, shares, f"times in {axis.name!r}")
        ends = [*starts[1:], np.inf]
    periods = []
    for start, end in zip(starts, ends, strict=True):
        train_end = axis.shift(start, gap, -1)
        periods.append(
            (axis.shift(train_end, window, -1) if window else -np.inf, train_end, start, end)
        )
    # The refit's window ends with the table, as a fold's ends where its training does.
    refit_start = axis.shift(axis.find_end(window), window, -1) if window else -np.inf
    cuts = {float(time) for period in periods for time in (*period, refit_start)}
    boundaries = sorted(cuts - {-np.inf, np.inf})
    edges = [-np.inf, *boundaries, np.inf]

    def segments(start: float, end: float) -> tuple[int, ...]:
        return tuple(range(edges.index(start), edges.index(end)))

    def show(start: float, end: float) -> str:
        inside = times.values[(times.values >= start) & (times.values < end)]
        return (
            " to ".join(map(axis.format_time, inside[[0, -1]] if len(inside) else ())) or "nothing"
        )

    folds = tuple(
        Fold(segments(a, b), segments(c, d), f"trains on {show(a, b)}, scores {show(c, d)}")
        for a, b, c, d in periods
    )
    sizes = (*_rows_between(times, boundaries), rows - times.rows)
    refit = segments(refit_start, np.inf) if window else None
    return Split(
        sizes, folds, len(sizes), refit, boundaries=tuple(boundaries), time_range=valid_range
    )


def _cut_points(axis: Distribution, shares: np.ndarray, what: str) -> list[float]:
    """Cut as near to `shares` of the rows as ties allow, leaving some rows between all cuts."""
    count = len(shares)
    if len(axis.values) <= count:
        raise Error(
            f"There are {len(axis.values)} distinct {what}, too few to cut into {count + 1} parts. "
            "Lower `validation.folds`, or choose another column."
        )
    middles = (np.cumsum(axis.weights) - axis.weights / 2) / axis.weights.sum()
    slack = np.searchsorted(middles, shares) - np.arange(count)
    at = np.maximum.accumulate(slack).clip(1, len(axis.values) - count) + np.arange(count)
    return axis.values[at].tolist()


def _rows_between(axis: Distribution, boundaries: list[float]) -> tuple[int, ...]:
    return tuple(np.diff([0, *map(axis.rows_below, boundaries), axis.rows]).tolist())
