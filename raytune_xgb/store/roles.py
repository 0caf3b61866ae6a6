"""What each column is for, decided from the schema alone."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import pyarrow as pa

from raytune_xgb.columns import kind_of
from raytune_xgb.columns.conversion import NUMERIC, type_of
from raytune_xgb.columns.notation import get_notation
from raytune_xgb.columns.time_names import has_time_name
from raytune_xgb.errors import Error, listing, unknown
from raytune_xgb.job import Job
from raytune_xgb.job.objectives import find_objective
from raytune_xgb.job.validation import Validation
from raytune_xgb.sources.source import Source
from raytune_xgb.sources.where import matches, where_columns

MOST_COLUMNS = 20_000
MOST_CLASSES = 1000
_FEW_VALUES = 20  # enough to tell a pair of classes from amounts


@dataclass(frozen=True)
class Roles:
    target: str
    features: tuple[str, ...]
    categorical: frozenset[str]
    weight: str | None
    time: tuple[str, ...]  # one column, or those of the year, the month and perhaps the day
    group: str | None
    declared: frozenset[str] = frozenset()  # the columns that the job lists as `categorical`
    # The format of the run that is resumed, whose boosters need that format's encoding and folds.
    resumed_format: int | None = None
    most_counted: int = MOST_CLASSES  # a target with more values is not counted by value
    offset: str | None = None

    @property
    def untyped(self) -> bool:
        """Whether the columns have no types and the bins of format 1."""
        return self.resumed_format == 1

    @property
    def predates_format_3(self) -> bool:
        """Whether labels are never centered, and copies of a row are split like any other rows."""
        return self.resumed_format in (1, 2)


def assign_roles(job: Job, source: Source) -> Roles:
    types = dict(zip(source.schema.names, source.schema.types, strict=True))
    named = {
        "target": [job.target],
        "features": job.features or (),
        "drop": job.drop,
        "categorical": job.categorical,
        "monotone": job.monotone,
        "weight": [job.weight],
        "offset": [job.offset],
        "validation": job.axis_columns,
        "where": where_columns(job.where),
    }
    for setting, names in named.items():
        for name in names:
            if name is not None and name not in types:
                raise unknown(f"column in `{setting}`:", name, types)
    # A number that is named like a time can be compared with a date, once its notation is known.
    checked = [
        field
        for field in map(source.schema.field, set(where_columns(job.where)))
        if not (
            get_notation(field) or (type_of(field.type) in NUMERIC and has_time_name(field.name))
        )
    ]
    matches(pa.schema(checked).empty_table(), job.where)

    validation = job.validation or Validation()
    reserved = {job.target, job.weight, job.offset, *validation.non_features, *job.drop}
    reserved.update(source.index_columns)
    features = job.features or tuple(name for name in types if name not in reserved)
    if not features:
        raise Error(f"{source.name} has no column to learn from. Check `drop`.")
    if len(features) > MOST_COLUMNS:
        raise Error(
            f"{len(features):,} features are more than the limit of {MOST_COLUMNS:,}. "
            "Choose some with `features` or `drop`."
        )
    used = [name for name in (job.target, job.weight, *job.axis_columns, *features) if name]
    if odd := [name for name in used if kind_of(types[name]) == "unsupported"]:
        raise Error(
            f"Nested and binary columns cannot be used: {listing(odd)} ({types[odd[0]]}). "
            "Flatten them, or leave them out with `drop`."
        )
    for setting, name in {"weight": job.weight, "offset": job.offset}.items():
        if name and kind_of(types[name]) != "number":
            raise Error(f"The `{setting}` column {name!r} is {types[name]}. Make it numeric.")
    categorical = {n for n in features if n in job.categorical or kind_of(types[n]) == "category"}
    _check_constraints(job, features, categorical)
    time, group = validation.time_columns, validation.group
    declared = frozenset(job.categorical)
    roles = Roles(job.target, features, frozenset(categorical), job.weight, time, group, declared)
    roles = replace(roles, offset=job.offset)
    task = find_objective(job.params.get("objective", "reg:squarederror")).task
    is_amount = kind_of(types[job.target]) == "number" and task == "regression"
    if is_amount and "num_class" not in job.params:
        return replace(roles, most_counted=_FEW_VALUES)
    return roles


def check_companion(source: Source, roles: Roles) -> None:
    """Check that a validation or test table has the columns of `data`."""
    present = set(source.schema.names)
    needed = [name for name in (roles.target, roles.weight, roles.offset, *roles.features) if name]
    if lacking := [name for name in needed if name not in present]:
        raise Error(
            f"{source.name} lacks {listing(lacking)}, which `data` has. Add or `drop` them."
        )


def _check_constraints(job: Job, features: Collection[str], categorical: set[str]) -> None:
    for name in job.monotone:
        if name not in features:
            raise Error(f"`monotone` names {name!r}, which is not a feature. Remove it there.")
        if name in categorical:
            raise Error(f"`monotone` names {name!r}, whose categories have no order. Remove it.")
    for group in job.params.get("interaction_constraints", ()):
        if isinstance(group, str):
            raise Error("`params.interaction_constraints` takes lists of column names.")
        for name in group:
            if name not in features:
                raise unknown("feature in `params.interaction_constraints`:", str(name), features)
