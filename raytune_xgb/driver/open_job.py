"""Opening a job's tables, and settling what the job leaves open."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from raytune_xgb.columns import is_text
from raytune_xgb.columns.notation import get_notation
from raytune_xgb.driver.problem import Problem
from raytune_xgb.driver.warm_start import WarmStart
from raytune_xgb.errors import Error
from raytune_xgb.files import Location
from raytune_xgb.job import Job
from raytune_xgb.job.idle_params import check_params_apply
from raytune_xgb.job.validation import DefaultFolds
from raytune_xgb.runs.identity import check_held_out
from raytune_xgb.runs.records import Manifest, TableStamp
from raytune_xgb.sources.notations import Notations, apply_notations, check_pushdown, find_notations
from raytune_xgb.sources.opening import open_source
from raytune_xgb.sources.source import Source, TypeHints
from raytune_xgb.sources.where import where_columns
from raytune_xgb.store.checks import check_positive
from raytune_xgb.store.data_profile import DataProfile, class_rows, profile_tables
from raytune_xgb.store.event_time import Likeness, default_time_folds
from raytune_xgb.store.roles import Roles, assign_roles

_DEFAULT = {"is_default": True}
# On fewer rows one holdout picks its winner by chance, and a mix of fold models gains the most.
_SMALL_ROWS, _SMALL_TABLES_FOLDS = 50_000, 5


@dataclass(frozen=True)
class OpenTables:
    """A job whose tables' metadata has been read, but none of their rows."""

    job: Job  # as its user gave it
    sources: dict[str, Source]  # by the setting that names each
    warm: WarmStart
    earlier: Manifest | None  # of the run that it resumes
    notations: Notations  # of the text and integer columns that `sources` convert

    @classmethod
    def of(
        cls, job: Job, earlier: Manifest | None = None, same_versions: bool = False
    ) -> "OpenTables":
        sources: dict[str, Source] = {}
        is_new_format = earlier is None or earlier.format >= 3
        hints = TypeHints(categorical=job.categorical if is_new_format else ())
        stamps = earlier.tables if earlier and same_versions else {}
        for name, table in job.tables.items():
            where = job.where if name == "data" else ()
            version = stamps[name].version if name in stamps else None
            sources[name] = open_source(
                table, where, version, job.storage_options, hints, job.staging
            )
            if name == "data" and not (earlier and earlier.format == 1):
                hints = _create_hints(sources[name].schema)
        roles = assign_roles(job, sources["data"])
        warm = WarmStart.read(job, sources["data"].version)
        # Spark copies its rows when they are first counted, which must be before Ray has its cores.
        for name, source in sources.items():
            if not source.rows:
                raise Error(f"`{name}`, {source.name}, has no rows. Check the table and `where`.")
        if earlier:
            notations = earlier.inferred.get("notations", {})
        else:
            names = _list_convertible_columns(job, roles, sources["data"], warm)
            notations = find_notations(sources["data"], names, job.target)
            check_pushdown(sources["data"], job.where, notations)
        sources = {name: apply_notations(source, notations) for name, source in sources.items()}
        return cls(job, sources, warm, earlier, notations)

    @property
    def cells(self) -> int:
        return self.sources["data"].rows * len(self.sources["data"].schema)

    @cached_property
    def stamps(self) -> dict[str, TableStamp]:
        return {n: TableStamp(s.name, s.fingerprint(), s.version) for n, s in self.sources.items()}

    @cached_property
    def inherited(self) -> dict[str, Any]:
        """The settings that the job takes from the run that it resumes, or from its warm start."""
        if self.earlier:
            return self.earlier.inferred
        return self.warm.inherited(self.job, self.sources["data"].schema.names)

    def check(self) -> None:
        """Refuse a new job whose scores or parameters would not mean what they say."""
        job = self.job.with_inferred(self.inherited)
        check_params_apply(job.params, job.metrics, job.trials)
        check_held_out(self.job, self.stamps)

    def problem(self, saved: Location | None = None) -> Problem:
        """Profile the tables, unless that is `saved`, and settle what the job leaves open."""
        inferred, data = dict(self.inherited), self.sources["data"]
        inferred |= {"notations": self.notations} if self.notations else {}
        job = self.job.with_inferred(inferred)
        is_open = self.earlier is None and job.validation is not None and job.validation.is_unset
        folds = default_time_folds(job, data) if is_open else None
        if folds:
            inferred["validation"] = folds.model_dump(mode="json", exclude_none=True) | _DEFAULT
            job = self.job.with_inferred(inferred)
        others = [source for name, source in self.sources.items() if name.startswith("validation")]
        resumed_format = self.earlier.format if self.earlier else None
        found = profile_tables(job, data, others, self.sources.get("test"), resumed_format, saved)
        if is_open and not folds and job.trials > 1 and _suits_folds(found):
            inferred["validation"] = {"folds": _SMALL_TABLES_FOLDS} | _DEFAULT
            job = self.job.with_inferred(inferred)
        if not self.earlier:
            check_positive(job, found.scans[0].total, found.encoding.target, found.objective)
            if time := _dated_axis(job, found):
                inferred["time_feature"] = time
        # A run of format 2 removed the dropped forms of a date from its encoding.
        found = found.without(job, inferred.get("unused", ()))
        if (
            "scale_pos_weight" in job.params
            and found.objective.task != "binary"
            and not self.earlier
        ):
            raise Error("`params.scale_pos_weight` is for two classes. Remove it, or use `weight`.")
        return Problem.of(job, found, self.warm, inferred)


def _create_hints(schema: pa.Schema) -> TypeHints:
    """Return the hints that make a CSV table's columns match those of `data`, with `schema`."""
    notations = {field.name: notation for field in schema if (notation := get_notation(field))}
    return TypeHints([field.name for field in schema if is_text(field.type)], (), notations)


def _list_convertible_columns(job: Job, roles: Roles, data: Source, warm: WarmStart) -> set[str]:
    """Return the columns that the job uses, and that may be dates or numbers in a notation."""
    job = job.with_inferred(warm.inherited(job, data.schema.names))
    features = {*(job.features or roles.features), *data.index_columns} - {*job.drop}
    excluded = {*job.categorical, job.target, roles.group}
    return {name for name in (*features, *where_columns(job.where)) if name not in excluded} | {
        *roles.time
    }


def _suits_folds(found: DataProfile) -> bool:
    """Whether a table is small, and of two classes has both in every fold."""
    rows = class_rows(found.scans[0].total, found.encoding)
    return rows.sum() < _SMALL_ROWS and (len(rows) != 2 or rows.min() >= _SMALL_TABLES_FOLDS)


def _dated_axis(job: Job, found: DataProfile) -> str | None:
    """Return the column of time folds, if it is a feature whose forms forecasts can judge.

    A date that may be a fact about its row can help among the known dates, where no fold looks.
    """
    time = job.validation.time if job.validation else None
    if not any(c.feature.name == time and c.feature.part for c in found.columns):
        return None
    is_guessed = isinstance(job.validation, DefaultFolds)
    return None if is_guessed and Likeness.of((str(time),)) >= Likeness.RELATED else str(time)
