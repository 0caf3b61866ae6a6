"""Calendar arithmetic on the values of a time column, and the range of its real dates."""

from dataclasses import dataclass
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa

from raytune_xgb.columns import numbers
from raytune_xgb.columns.date_text import EPOCH_NOTATIONS, infer_period_notation
from raytune_xgb.columns.notation import parse_column
from raytune_xgb.errors import Error
from raytune_xgb.job.spans import Duration, Span
from raytune_xgb.store.axis import parse_time
from raytune_xgb.store.distributions import Distribution

_DAY = 86_400
# What a span of 1 means, by the column's notation.
_UNITS = {
    "day": Duration(seconds=_DAY),
    "week": Duration(seconds=7 * _DAY),
    "month": Duration(months=1),
    "quarter": Duration(months=3),
} | {notation: Duration(seconds=unit) for notation, (unit, _) in EPOCH_NOTATIONS.items()}
_MAX_PLACEHOLDER_FRACTION = 0.1  # of the rows, at each end
_MIN_PLACEHOLDER_GAP = 5 * 365 * _DAY
_MIN_GAP_STEPS = 10  # median steps between dates
_YEAR_2200 = 7_258_118_400


@dataclass(frozen=True)
class TimeAxis:
    """A time column. If it `is_dated`, its `times` are seconds since 1970."""

    name: str
    times: Distribution
    is_dated: bool = True
    notation: str | None = None
    zone: str = "UTC"  # whose calendar months are counted

    def find_valid_range(self) -> tuple[float, float] | None:
        """Return the range outside which a date is a placeholder, such as 9999-12-31.

        Placeholders are after the year 2200, or are few and beyond a long gap from the other dates.
        """
        times = self.times.select_range((-np.inf, _YEAR_2200))
        if not (self.is_dated and len(values := times.values) > 1):
            return None
        low, high = times.quantiles(
            np.array([_MAX_PLACEHOLDER_FRACTION, 1 - _MAX_PLACEHOLDER_FRACTION])
        )
        steps = np.diff(values)
        max_gap = max(_MIN_GAP_STEPS * np.median(steps), _MIN_PLACEHOLDER_GAP)
        first = values[1:][(steps > max_gap) & (values[1:] <= low)].max(initial=values[0])
        last = values[:-1][(steps > max_gap) & (values[:-1] >= high)].min(initial=values[-1])
        return float(first - max_gap), float(min(last + max_gap, _YEAR_2200))

    def resolve_span(self, setting: str, span: Span) -> Duration:
        """Return a span of `validation` in months, or else in the unit of `times`.

        Raises:
            Error: The span has no clear meaning for this column.
        """
        values, prefix = self.times.values, f"`validation.{setting}` is"
        if not self.is_dated:
            if isinstance(span, Duration) and span.months:
                raise Error(f"{prefix} {span}, but {self.name!r} holds numbers. Make it a date.")
            if span and _has_years_and_periods(values):
                raise Error(
                    f"{prefix} {span}, but {self.name!r} holds a year and a period, such as "
                    f"{values[-1]:.0f}, which skip numbers between years. Make it a date."
                )
        if isinstance(span, Duration):
            return span
        unit = _UNITS.get(self.notation or "", Duration(seconds=1))
        is_daily = self.is_dated and len(values) > 1 and np.diff(values).min() >= _DAY - 3600
        if (unit.months and span % 1) or (is_daily and 0 < span * unit.seconds < _DAY):
            raise Error(
                f"{prefix} {span:g} with no unit, but {self.name!r} holds dates. Write it like "
                f"{span:g}d for days, or {span:.0f}M for months."
            )
        return Duration(int(span * unit.months), span * unit.seconds)

    def find_end(self, span: Duration) -> float:
        """Return the end of the last moment, so that a `span` that ends there includes it."""
        last, step = self.times.values[-1], np.diff(self.times.values).min(initial=np.inf)
        if not span.months:
            return last + min(step, span.seconds)
        if step < 28 * _DAY - 3600:
            return last + step
        day = self._localize(last).normalize()
        return self.shift(day.replace(day=1).timestamp(), Duration(months=1), 1)

    def shift(self, time: float, span: Duration, count: int) -> float:
        """Return `time` plus `count` times `span`. A day that a month lacks becomes its last."""
        if not span.months:
            return time + count * span.seconds
        try:
            clock = self._localize(time).tz_localize(None) + pd.DateOffset(
                months=count * span.months
            )
            return clock.tz_localize(self.zone, True, "shift_forward").timestamp()
        except (ValueError, OverflowError):
            raise Error(
                f"A span of {span} reaches too far from {self.name!r}. Shorten it."
            ) from None

    def _localize(self, time: float) -> pd.Timestamp:
        return pd.Timestamp(datetime.fromtimestamp(time, UTC)).tz_convert(self.zone)

    def parse_cutoff(self, cutoff: float | date | str) -> float:
        text = f"{cutoff:.0f}" if self.is_dated and isinstance(cutoff, float) else str(cutoff)
        if not self.is_dated:
            try:
                return float(text)
            except ValueError:
                raise Error(
                    f"{self.name!r} holds numbers, so the cutoff {cutoff} must be a number."
                ) from None
        column = pa.chunked_array([[text]])
        if notation := self.notation or infer_period_notation(self.name, column):
            return numbers(parse_column(self.name, column, notation))[0]
        return parse_time(self.name, text)

    def format_time(self, time: float) -> str:
        if not self.is_dated:
            return f"{time:.12g}"
        return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _has_years_and_periods(values: np.ndarray) -> bool:
    """Return whether numbers are like 202413, a fiscal period, in more than one year."""
    years, periods = np.divmod(values, 100)
    is_year = (years >= 1900) & (years < 2200)
    return bool(np.all(is_year & np.isin(periods, range(54))) and np.ptp(years) > 0)
