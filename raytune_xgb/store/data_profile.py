"""Everything that is known of a job's tables after one read, and before any training."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import cast

import numpy as np
import pyarrow as pa

from raytune_xgb.columns import is_text
from raytune_xgb.columns.conversion import DATED, type_of
from raytune_xgb.columns.notation import get_notation
from raytune_xgb.errors import Error, listing
from raytune_xgb.files import Location
from raytune_xgb.job import Job
from raytune_xgb.job.centering import center_metric, center_objective, supports_centering
from raytune_xgb.job.objectives import Metric, Objective
from raytune_xgb.sources.source import Source
from raytune_xgb.store import checks
from raytune_xgb.store.column_profile import ColumnProfile
from raytune_xgb.store.distributions import Distribution
from raytune_xgb.store.encoding import Column, Encoding, calendar_columns, make_column
from raytune_xgb.store.piece_profile import Labels, PieceProfile
from raytune_xgb.store.reading import Reading, restore_profile, tables_digest
from raytune_xgb.store.roles import Roles, assign_roles, check_companion
from raytune_xgb.store.scanning import Scan, scan_companion, scan_data
from raytune_xgb.store.splits import Split, check_folds, make_split, split_by_time
from raytune_xgb.store.time_axis import TimeAxis


@dataclass(frozen=True)
class DataProfile(Reading):
    encoding: Encoding
    objective: Objective
    metrics: tuple[Metric, ...]
    split: Split

    @classmethod
    def of(cls, job: Job, found: Reading) -> "DataProfile":
        """Settle the objective, the classes and the folds. No row is read."""
        labels, *others = (scan.total for scan in found.scans)
        kind = found.schema.field(job.target).type
        target, objective = checks.infer_target(job, kind, labels, found.roles.untyped)
        metrics = job.metrics or (objective.default_metric,)
        for metric in metrics:
            metric.check_task(objective)
        for scan in filter(None, [*found.scans, found.test]):
            checks.check_labels(job, scan.name, scan.total, target, objective)
        checks.check_offset(job, objective)
        may_center = supports_centering(objective, metrics) and not found.roles.predates_format_3
        if may_center and (center := labels.sketch.center):
            target, objective = replace(target, center=center), center_objective(objective, center)
            metrics = tuple(center_metric(metric, center) for metric in metrics)
        encoding = Encoding(found.columns, target, job.weight, job.max_bin)
        split = found.axis_split or make_split(
            job.validation, class_rows(labels, encoding), [other.rows for other in others]
        )
        check_folds(split)
        read = {field.name: getattr(found, field.name) for field in fields(Reading)}
        return cls(**read, encoding=encoding, objective=objective, metrics=metrics, split=split)

    @property
    def task_bytes(self) -> int:
        """The most memory that a task needs to read a piece of the tables."""
        return max(max(s.task_bytes, default=0) for s in [*self.scans, self.test] if s)

    def without(self, job: Job, labels: Collection[str]) -> "DataProfile":
        """Leave out a date's raw value or some of its parts, which `Feature.label` names."""
        kept = [i for i, column in enumerate(self.columns) if column.feature.label not in labels]
        columns = tuple(self.columns[i] for i in kept)
        return DataProfile.of(job, replace(self, columns=columns, present=self.present[kept]))


def profile_tables(
    job: Job,
    data: Source,
    others: Sequence[Source] = (),
    test: Source | None = None,
    resumed_format: int | None = None,
    saved: Location | None = None,
) -> DataProfile:
    """Read a job's tables, unless `save_profile` wrote the result of that to `saved`.

    `resumed_format` is the format of the run that the job resumes, if any.
    """
    roles = replace(assign_roles(job, data), resumed_format=resumed_format)
    untyped = roles.untyped
    companions = [*others, test] if test else [*others]
    for source in companions:
        check_companion(source, roles)
    if saved and (found := restore_profile(saved, job, roles, [data, *companions], bool(test))):
        return DataProfile.of(job, found)
    scan, merged = scan_data(job, data, roles)
    if not (rows := scan.total.rows):
        raise Error(f"No row of {data.name} has a {job.target!r}. Check the table and `where`.")
    axis = (first := next(merged)).axis
    usable, present, dates = {}, {}, set()
    parts: list[Column] = []
    for name, profile in _usable_features(job, data.schema, roles, chain([first], merged)):
        usable[name] = _column(job, data.schema.field(name), profile, untyped)
        present[name] = profile.summary.rows / rows
        parts += _calendar(job, data.schema.field(name), usable[name], profile)
        dates |= {name} if profile.date_type else set()
    if not (columns := tuple(usable.values())):
        raise Error("Every column only identifies rows. Name those to learn from in `features`.")
    identifiers = [name for name in roles.features if name not in usable]
    roles = replace(roles, features=tuple(usable), categorical=roles.categorical - dates)
    features = [column.feature for column in columns]
    scans = [
        scan,
        *(
            scan_companion(job, source, data.schema, roles, features, i)
            for i, source in enumerate(companions, 1)
        ),
    ]
    split = _split_by_axis(job, data.schema, roles, axis, rows) if axis else None
    undated = split.segment_rows[-1] if split and roles.time else 0
    notes = list(_notes(job, identifiers, columns, scans, undated))
    if untyped:
        notes.append(
            "Release 0.3.0 began this run, so it keeps that release's columns and bins, and its "
            "model converts no types. A new `out` gives the present ones."
        )
    tested = scans.pop() if test else None
    digest, columns = tables_digest([data, *companions]), (*columns, *parts)
    shares = np.array([present[column.feature.name] for column in columns])
    return DataProfile.of(
        job,
        Reading(roles, data.schema, columns, shares, split, scans, tested, notes, digest),
    )


def class_rows(labels: Labels, encoding: Encoding) -> np.ndarray:
    """Return the rows of each class. A regression has one."""
    classes = encoding.target.classes
    if classes is None or not labels.counts:
        return np.array([labels.rows] if classes is None else [0] * len(classes))
    positions = encoding.target.values(pa.chunked_array([list(labels.counts)])).astype(int)
    return np.bincount(positions, list(labels.counts.values()), len(classes)).astype(int)


def _split_by_axis(
    job: Job, schema: pa.Schema, roles: Roles, values: Distribution, rows: int
) -> Split:
    if not (job.validation and roles.time):
        return make_split(job.validation, np.array([rows]), [], values)
    field = schema.field(roles.time[0])
    is_dated = len(roles.time) > 1 or pa.types.is_temporal(field.type) or is_text(field.type)
    zone = getattr(field.type, "tz", None) or "UTC"
    axis = TimeAxis(", ".join(roles.time), values, is_dated, get_notation(field), zone)
    return split_by_time(job.validation, axis, rows, not roles.predates_format_3)


def _column(job: Job, field: pa.Field, profile: ColumnProfile, untyped: bool) -> Column:
    kind = None if untyped else profile.date_type or type_of(field.type)
    if kind and not profile.summary.rows:
        kind = "null"  # whatever the schema says, since pandas makes up a type for such a column
    column = make_column(field.name, profile.summary, job.max_bin, job.max_categories, kind)
    if column.edges is not None and not untyped:
        feature, summary = column.feature, cast(Distribution, profile.summary)
        whole_rows = summary.weights[summary.values == np.floor(summary.values)].sum()
        mostly_integers = pa.types.is_floating(field.type) and bool(2 * whole_rows >= summary.rows)
        feature = replace(feature, notation=get_notation(field), mostly_integers=mostly_integers)
        return replace(column, feature=feature)
    values = getattr(field.type, "value_type", field.type)
    if kind and column.edges is None and pa.types.is_integer(values):
        return Column(replace(column.feature, dtype=str(values)))
    return column


def _calendar(job: Job, field: pa.Field, column: Column, profile: ColumnProfile) -> list[Column]:
    """Return the parts of a feature that is a date. They would undo a constraint on it."""
    date, times = column.feature, profile.distribution
    if (
        date.type not in DATED
        or column.edges is None
        or times is None
        or date.name in job.constrained
    ):
        return []
    zone = getattr(field.type, "tz", None) if date.type == "zoned timestamp" else None
    return calendar_columns(date, bool((times.values % 86_400).any()), zone, job.max_bin)


def _usable_features(
    job: Job, schema: pa.Schema, roles: Roles, merged: Iterable[PieceProfile]
) -> Iterator[tuple[str, ColumnProfile]]:
    columns = ((column, part.copies) for part in merged for column in part.features)
    for name, (column, copies) in zip(roles.features, columns, strict=True):
        kind = schema.field(name).type
        if name in copies and not job.features:
            raise Error(f"Column {name!r} is a copy of the target. Leave it out with `drop`.")
        if not roles.untyped:
            checks.check_dates(job, name, column.summary)
        if not checks.is_identifier(job, name, column, roles.untyped):
            checks.check_feature(job, name, kind, column.summary)
            yield name, column


def _notes(
    job: Job,
    identifiers: Sequence[str],
    columns: Sequence[Column],
    scans: Sequence[Scan],
    undated: int,
) -> Iterator[str]:
    for name in identifiers:
        yield f"{name!r} identifies rows, so it is left out. `features` can name it."
    features = [column.feature for column in columns]
    for feature in (feature for feature in features if feature.pooled):
        kept = len(feature.categories or ())
        yield f"{feature.name!r} keeps its {kept:,} most common values; the rest are pooled."
    for scan in scans:
        if scan.total.unlabelled:
            yield f"{scan.total.unlabelled:,} rows of {scan.name} have no target: left out."
    if undated and job.validation:
        fate = "no fit trains" if job.validation.train_window else "only the refit trains"
        yield (
            f"{undated:,} rows have no {listing(job.axis_columns)}: {fate} on them. A placeholder "
            "far from the other dates, such as 9999-12-31, counts as none."
        )
