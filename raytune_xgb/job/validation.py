"""Which rows score a trial."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from raytune_xgb.errors import Error, listing
from raytune_xgb.job import spans
from raytune_xgb.job.base import Settings, Table

MOST_FOLDS = 50
_DEFAULT_FRACTION = 0.2
_MOST_DEFAULT_ROWS = 2_000_000
_DEFAULT_PERIODS = 3
_NEGLIGIBLE_FRACTION = 0.02

SPAN_SETTINGS = ("horizon", "gap", "train_window")

Span = Annotated[spans.Span, PlainValidator(spans.parse_span), PlainSerializer(spans.format_span)]


def _time_columns(given: Any) -> Any:
    is_list = isinstance(given, list | tuple)
    if is_list and not 1 <= len(given) <= 3:
        raise ValueError("give one column, or those of the year, the month and perhaps the day")
    return given[0] if is_list and len(given) == 1 else given


class GivenFold(Settings):
    """One ready-made fold."""

    prefix = "validation.splits."

    train: Table
    data: Table


def _parse_splits(given: Any) -> Any:
    if not isinstance(given, list | tuple):
        raise Error("`validation.splits` must be a list like [{train: A, data: B}].")
    for number, entry in enumerate(given, 1):
        is_complete = isinstance(entry, Mapping) and entry.keys() == {"train", "data"}
        if not (is_complete or isinstance(entry, GivenFold)):
            found = (
                f"has {listing(entry)}"
                if isinstance(entry, Mapping)
                else f"is a {type(entry).__name__}"
            )
            raise Error(
                f"Entry {number} of `validation.splits` {found}, but needs the keys 'train' and "
                "'data', each with a table."
            )
    return given


class Validation(Settings):
    prefix = "validation."

    fraction: float | None = Field(default=None, gt=0, lt=1)
    """The share of rows held out at random."""
    folds: int | None = Field(default=None, ge=1, le=MOST_FOLDS)
    """The number of random folds or, with `time`, of periods."""
    group: str | None = None
    """A column whose equal values are never split between training and validation."""
    time: Annotated[str | tuple[str, ...] | None, BeforeValidator(_time_columns)] = None
    """A column of dates, times or numbers, or a list of those of year, month and day."""
    horizon: Span | None = None
    """The length of each scored period."""
    gap: Span | None = None
    """The time left out between training and the scored period."""
    train_window: Span | None = None
    """How far back training reaches, in the refit too."""
    cutoffs: tuple[float | datetime | date | str, ...] | None = Field(
        default=None, min_length=1, max_length=MOST_FOLDS
    )
    """The first moment of each scored period."""
    data: Table = None
    """A validation table of its own."""
    splits: Annotated[tuple[GivenFold, ...], BeforeValidator(_parse_splits)] | None = Field(
        default=None, min_length=1, max_length=MOST_FOLDS
    )
    """Ready-made folds."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = {name for name in Validation.model_fields if getattr(self, name) is not None}
        by_time = {"time", "horizon", "gap", "train_window"}
        if "time" not in given and (orphans := given & (by_time | {"cutoffs"})):
            raise Error(f"`validation.{min(orphans)}` needs `validation.time`, the time column.")
        for name in given & {"horizon", "train_window"}:
            if not getattr(self, name):
                raise Error(f"`validation.{name}` cannot be 0. Give a length, or leave it out.")
        if self.cutoffs and self.folds == len(self.cutoffs):
            given.remove("folds")
        kinds = [{"fraction", "group"}, {"folds", "group"}, {"data"}, {"splits"}]
        if not any(given <= kind for kind in (*kinds, by_time | {"folds"}, by_time | {"cutoffs"})):
            raise Error(f"`validation` cannot combine {' and '.join(sorted(given))}. Keep one.")
        if self.folds == 1 and self.time is None:
            raise Error("`validation.folds` must be at least 2. For one holdout, give `fraction`.")
        return self

    @property
    def is_unset(self) -> bool:
        """Whether the job leaves the choice of folds to the run."""
        return all(value is None for _, value in self)

    @property
    def tables(self) -> list[Table]:
        """The tables besides `data`, each split's training table before its validation table."""
        if self.data is not None:
            return [self.data]
        return [table for split in self.splits or () for table in (split.train, split.data)]

    @property
    def time_columns(self) -> tuple[str, ...]:
        return (self.time,) if isinstance(self.time, str) else self.time or ()

    @property
    def axis_columns(self) -> tuple[str, ...]:
        """The columns that order or group the rows."""
        return (self.group,) if self.group else self.time_columns

    @property
    def non_features(self) -> tuple[str, ...]:
        """The columns that are no features unless `features` names them."""
        return self.axis_columns if len(self.axis_columns) == 1 else ()

    @property
    def is_cross_validation(self) -> bool:
        """Whether every row is trained on by all folds but one."""
        return bool(self.folds) and self.time is None

    @property
    def periods(self) -> int:
        return self.folds or _DEFAULT_PERIODS

    @property
    def period_share(self) -> float:
        """The share of the rows in each scored period, where no horizon or cutoff says."""
        return min(1 / (self.periods + 1), _DEFAULT_FRACTION)

    def holdout(self, rows: int) -> float:
        """Return the share of a table that a random holdout takes."""
        return self.fraction or min(_DEFAULT_FRACTION, _MOST_DEFAULT_ROWS / rows)


class DefaultFolds(Validation):
    """Folds that a run chose by itself. A column of times that they go by stays a feature."""

    is_default: bool = True

    @property
    def non_features(self) -> tuple[str, ...]:
        return ()


def needs_refit(validation: Validation | None, rows: int) -> bool:
    """Whether validation keeps enough rows from training to be worth another fit."""
    if validation is None or validation.data is not None:
        return False
    is_holdout = not (validation.time or validation.folds or validation.splits)
    return not is_holdout or validation.holdout(rows) > _NEGLIGIBLE_FRACTION
