"""The geometry of a chart, which a template draws as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

WIDTH, HEIGHT = 520, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, WIDTH - 14, 22, HEIGHT - 38
_MARGIN = 0.05
_MOST_TICKS = 6


class Point(NamedTuple):
    x: float
    y: float
    tip: str = ""


@dataclass(frozen=True)
class Series:
    label: str  # for the legend, which leaves out a series with none
    style: str  # CSS classes
    points: Sequence[Point]
    is_line: bool = False


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float

    @classmethod
    def over(cls, label: str, values: Sequence[float]) -> "Axis":
        low, high = min(values), max(values)
        margin = _MARGIN * (high - low or abs(high) or 1)
        return cls(label, low - margin, high + margin)

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Round values, each with its text."""
        least = (self.high - self.low) / _MOST_TICKS
        power = 10 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
        decimals = max(0, -math.floor(math.log10(step) + 1e-9))
        numbers = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(n * step, f"{n * step:,.{decimals}f}") for n in numbers]


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    series: Sequence[Series]

    size = WIDTH, HEIGHT
    frame = _LEFT, _RIGHT, _TOP, _BOTTOM

    def across(self, x: float) -> float:
        return round(_LEFT + self.x.share(x) * (_RIGHT - _LEFT), 1)

    def down(self, y: float) -> float:
        return round(_BOTTOM - self.y.share(y) * (_BOTTOM - _TOP), 1)

    def shows(self, point: Point) -> bool:
        return self.x.holds(point.x) and self.y.holds(point.y)

    @property
    def hidden(self) -> int:
        """How many dots lie outside the frame."""
        return sum(not self.shows(p) for s in self.series if not s.is_line for p in s.points)
