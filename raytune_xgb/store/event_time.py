"""Finding when each row happened, so that a dated table is validated on later rows by default."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain

import numpy as np
import pyarrow as pa
import ray

from raytune_xgb.columns import is_text, labelled
from raytune_xgb.columns.text import iso_dates
from raytune_xgb.columns.time_names import split_words
from raytune_xgb.errors import Error
from raytune_xgb.job import Job
from raytune_xgb.job.validation import Validation
from raytune_xgb.sources.source import Piece, Source, evenly
from raytune_xgb.store.axis import read_times
from raytune_xgb.store.distributions import Distribution
from raytune_xgb.store.piece_profile import read_weights
from raytune_xgb.store.roles import MOST_CLASSES
from raytune_xgb.store.scanning import Scan
from raytune_xgb.store.selection import Reader, Selection
from raytune_xgb.store.splits import split_by_time
from raytune_xgb.store.time_axis import TimeAxis

Columns = tuple[str, ...]  # one column of times, or those of a year, a month and perhaps a day

_LARGE_ROWS = 2_000_000  # from here one period is score enough, and three cost twice the memory
_FEWEST_ROWS = 20  # on each side of each fold
_LEAST_TRAINING_SHARE = 0.15
_LEAST_DATED_SHARE = 0.9
_FEWEST_TIMES = 4
_LIFETIME = 30 * 365 * 86_400  # dates of unknown meaning that span more are likely of birth

_PLAIN = (
    r"((date|day|time|timestamp|datetime|ts|dt|ds|year|quarter|month|week|hour|period|index|of"
    r"|utc) )+$"
)
_EVENT = (
    r"\b(event|order|trans|txn|sale|sold|purchas|creat|arriv|observ|snapshot|visit|click|book"
    r"|pickup|invoice|report|as ?of|payment|paid|flight|depart|log ?in|session|record|measur|read)"
)
_PERIOD = r"\b(week|month|period|quarter) (end|ending|start|starting) "
_RELATED = (
    r"\b(sign|regist|join|hire|open|start|since|member|first|launch|releas|ship|deliver|updat"
    r"|modif|load|ingest)|\b(account|user|customer|client|profile|product) creat"
)
_PROPERTY = (
    r"birth|geburt|naissance|nacimiento|\b(dob|born|bday|death|expir|due|end|matur|built|founded"
    r"|manufactur|last|prev|next|clos|cancel|churn)"
)


class Likeness(IntEnum):
    """How much a date's name sounds like the time of its row. Less is more alike."""

    EVENT = 0
    UNKNOWN = 1
    RELATED = 2  # such as a sign-up or a shipment, which may be the event or a fact about it
    PROPERTY = 3  # such as a birth or an expiry, which never is

    @classmethod
    def of(cls, columns: Columns) -> "Likeness":
        words = "".join(f"{word} " for word in split_words(columns[0]))
        if re.search(_PERIOD, words):
            return cls.EVENT
        if re.search(_PROPERTY, words):
            return cls.PROPERTY
        if re.search(_RELATED, words):
            return cls.RELATED
        return cls.EVENT if re.match(_PLAIN, words) or re.search(_EVENT, words) else cls.UNKNOWN


@dataclass(frozen=True)
class TimeColumn:
    """The times that some columns give, in a sample of the table."""

    columns: Columns
    rows: int  # with or without a time
    times: Distribution
    by_class: Sequence[Distribution] = ()  # of weighted rows, of which each period needs some


def default_time_folds(job: Job, source: Source) -> Validation | None:
    """Return time folds on the likeliest time of a table's rows, if any can support them."""
    names = [
        n for n in source.schema.names if n not in (job.target, job.weight, job.offset, *job.drop)
    ]
    options = [
        *((n,) for n in names if n not in job.categorical and _may_be_dated(source.schema, n)),
        *date_parts(names),
    ]
    options = [columns for columns in options if Likeness.of(columns) != Likeness.PROPERTY]
    if not options:
        return None
    # Training needs both of two classes, and an AUC needs every class.
    most = MOST_CLASSES if any(m.name in ("auc", "aucpr") for m in job.metrics) else 2
    scan = Scan.of(source, Selection(job.target, job.where), columns=0, share=False)
    sampled = dict.fromkeys(evenly(range(len(source.sizes))), (options, job.weight, most))
    parts = [found for found, _ in scan.map(_read, sampled)]
    candidates = [_merge(c, parts, most) for c in options if all(c in part for part in parts)]
    sample = job.sample or 1
    return choose_time(candidates, min(source.rows, sample) if sample > 1 else source.rows * sample)


def choose_time(candidates: Sequence[TimeColumn], rows: float) -> Validation | None:
    folds = 1 if rows >= _LARGE_ROWS else 3

    def order(candidate: TimeColumn) -> tuple[float, ...]:
        # An event always has a time, and it comes after most other dates of its row.
        dated, median = candidate.times.rows / candidate.rows, candidate.times.quantiles(np.r_[0.5])
        return Likeness.of(candidate.columns), len(candidate.columns), -round(dated, 2), -median[0]

    usable = [candidate for candidate in candidates if _supports(candidate, folds, rows)]
    return Validation(time=min(usable, key=order).columns, folds=folds) if usable else None


def date_parts(names: Sequence[str]) -> Iterator[Columns]:
    """Yield the columns of a year, month and day whose names differ only in those words."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        words = " ".join(split_words(name)).replace("day of month", "day").split()
        if len(parts := [word for word in words if word in ("year", "month", "day")]) == 1:
            groups[" ".join(word for word in words if word != parts[0])][parts[0]] = name
    for group in groups.values():
        if "year" in group and "month" in group:
            if "day" in group:
                yield group["year"], group["month"], group["day"]
            else:
                yield group["year"], group["month"]


def _may_be_dated(schema: pa.Schema, name: str) -> bool:
    kind = getattr(kind := schema.field(name).type, "value_type", kind)
    return pa.types.is_date(kind) or pa.types.is_timestamp(kind) or is_text(kind)


def _supports(candidate: TimeColumn, folds: int, rows: float) -> bool:
    times, likeness = candidate.times, Likeness.of(candidate.columns)
    times = times.select_range(TimeAxis("time", times).find_valid_range())
    if times.rows < _LEAST_DATED_SHARE * candidate.rows or len(times.values) < _FEWEST_TIMES:
        return False
    span = np.ptp(times.quantiles(np.array([0.01, 0.99])))
    if likeness == Likeness.PROPERTY or (likeness == Likeness.UNKNOWN and span > _LIFETIME):
        return False
    axis = TimeAxis("time", times)
    split = split_by_time(Validation(time="time", folds=folds), axis, times.rows)
    shares = np.array(split.segment_rows[:-1]) / times.rows
    if shares[0] < _LEAST_TRAINING_SHARE or shares.min() * min(rows, candidate.rows) < _FEWEST_ROWS:
        return False
    edges = [-np.inf, *(split.boundaries or ()), np.inf]
    return all(np.histogram(each.values, edges)[0].all() for each in candidate.by_class)


# A piece's rows, their times, and those of the rows that have weight: by class, or else under None.
Found = tuple[int, Distribution, dict[str | None, Distribution]]


@ray.remote
def _read(
    piece: Piece, selection: Selection, options: list[Columns], weight: str | None, most: int
) -> dict[Columns, Found]:
    reader, found = Reader(piece, selection), {}
    weights = read_weights(reader, weight)
    counts = np.ones(reader.rows, bool) if weights is None else weights > 0
    indices, values = labelled(reader.target)
    classes: dict[str | None, np.ndarray] = {None: counts}
    if 0 < len(values) <= most:
        classes = {value: counts & (indices == i) for i, value in enumerate(values.to_pylist())}
    for columns in options:
        with suppress(Error):  # such columns hold no times
            first = reader.column(columns[0])
            is_text_column = is_text(getattr(first.type, "value_type", first.type))
            if len(columns) > 1 or not is_text_column or iso_dates(first) is not None:
                times = read_times(reader, columns)
                by_class = {c: _distribution(times[at]) for c, at in classes.items()}
                found[columns] = reader.rows, _distribution(times), by_class
    return found


def _distribution(times: np.ndarray) -> Distribution:
    return Distribution.of(times, 512, 512, 0.5)


def _merge(columns: Columns, pieces: Sequence[dict[Columns, Found]], most: int) -> TimeColumn:
    rows, times, classes = zip(*(piece[columns] for piece in pieces), strict=True)
    grouped = defaultdict(list)
    for value, part in chain.from_iterable(each.items() for each in classes):
        grouped[value].append(part)
    by_class = [Distribution.merge(parts) for parts in grouped.values()]
    if len(grouped) > most or None in grouped:
        by_class = [Distribution.merge(by_class)]
    return TimeColumn(columns, sum(rows), Distribution.merge(times), by_class)
