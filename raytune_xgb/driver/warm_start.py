"""What a job takes over from an earlier run."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from raytune_xgb.errors import Error
from raytune_xgb.job import Job
from raytune_xgb.job.objectives import parse_metric
from raytune_xgb.job.params import is_searched
from raytune_xgb.job.validation import Validation
from raytune_xgb.runs.identity import FUNCTION
from raytune_xgb.runs.result import load_result
from raytune_xgb.runs.versions import latest_finished
from raytune_xgb.search.space import Params

_HINTS = 3
_LOSS_PARAMS = ("objective", "num_class", "quantile_alpha", "huber_slope", "tweedie_variance_power")
_MODEL_PARAMS = ("interaction_constraints", "max_bin", "num_parallel_tree")


@dataclass(frozen=True)
class WarmStart:
    hints: Sequence[Params] = ()  # its best parameters, to be tried first
    rounds: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # as its manifest holds them
    objective: str | None = None  # that it trained with, whether given or not
    folder: str | None = None
    threshold: float | None = None  # for a job with no validation, which cannot choose its own

    @classmethod
    def read(cls, job: Job, version: int | None) -> "WarmStart":
        """`version` is that of the job's table, before which `previous` looks."""
        earlier = job.warm_start
        if earlier == "previous":
            folder = latest_finished(job.out or "", job.storage_options, below=version or 0)
            earlier = str(folder) if folder else None
        if earlier is None:
            return cls()
        result = load_result(earlier, job.storage_options)
        leaders, manifest = result.leaders, result.manifest
        chosen = [*leaders[:1], *(record for record in leaders[1:] if record.rung == 0)][:_HINTS]
        hints = [manifest.constants | record.config.params for record in chosen]
        settings = manifest.settings | manifest.inferred
        settings["params"] = manifest.inferred.get("params", {}) | manifest.settings["params"]
        threshold = result.model.threshold if job.validation is None and result.finished else None
        objective = manifest.params["objective"]
        return cls(hints, result.best_rounds, settings, objective, result.out, threshold)

    def inherited(self, job: Job, columns: Collection[str]) -> dict[str, Any]:
        """Return the earlier run's settings that `job` does not give, as far as its table allows.

        A search takes the loss and the constraints, which the hints were good for. With no trials
        the winner is trained again, so everything else that shaped it comes too.
        """
        earlier = self.settings
        if earlier.get("target") != job.target:
            return {}
        given, stored = job.params.get("objective"), earlier["params"].get("objective", "")
        if stored.startswith(FUNCTION) and not given:
            raise Error(
                f"`warm_start` was trained with the {stored}. Give it as `params.objective`."
            )
        same_loss = given in (None, self.objective) and not stored.startswith(FUNCTION)
        params = {
            name: value
            for name, value in earlier["params"].items()
            if name in _LOSS_PARAMS * same_loss + _MODEL_PARAMS and name not in job.params
        }
        found = {
            "metrics": _named(earlier["metrics"]) if same_loss else [],
            "monotone": earlier["monotone"],
            "offset": earlier.get("offset") if same_loss else None,
        }
        if not job.trials:
            found |= _winners_settings(earlier, job)
        found = {name: value for name, value in found.items() if name not in job.model_fields_set}
        found["params"] = {name: v for name, v in params.items() if not is_searched(v)}
        found = {name: v for name, v in _limited_to(columns, found, job).items() if v}
        if job.positive is None and earlier.get("positive") is not None and same_loss:
            found["positive"] = earlier["positive"]
        return found


def _winners_settings(earlier: Mapping[str, Any], job: Job) -> dict[str, Any]:
    found = {name: earlier[name] for name in ("categorical", "weight")}
    if earlier["max_categories"] != job.max_categories:
        found["max_categories"] = earlier["max_categories"]
    validation = earlier["validation"] or {}
    has_tables = "data" in validation or "splits" in validation
    inherits = "validation" not in job.model_fields_set and bool(validation) and not has_tables
    if inherits:
        # Last month's cutoffs would leave the new rows unscored, so only their number carries over.
        periods = {"folds": len(validation["cutoffs"])} if "cutoffs" in validation else {}
        found["validation"] = {n: v for n, v in validation.items() if n != "cutoffs"} | periods
    if job.features or job.drop:
        return found
    found |= {"features": earlier["features"], "drop": earlier["drop"]}
    # Format 2 stored only the outcome of testing that feature's forms, as `unused`.
    tested = validation.get("time") if "unused" in earlier else None
    found["time_feature"] = earlier.get("time_feature", tested)
    axis = validation.get("time") or validation.get("group")
    is_left_out = isinstance(axis, str) and not validation.get("is_default")
    if is_left_out and not (inherits or earlier["features"] or axis in job.axis_columns):
        found["drop"] = [*found["drop"], axis]
    return found


def _named(metrics: Sequence[Any]) -> list[str]:
    """Return the names of XGBoost's own metrics. A function cannot be stored."""
    names = []
    for metric in metrics:
        with suppress(Error):
            names.append(parse_metric(metric if isinstance(metric, str) else metric[0]).name)
    return names


def _limited_to(columns: Collection[str], found: dict[str, Any], job: Job) -> dict[str, Any]:
    """Leave out what names a column that the table lacks, or that is no feature now."""
    present = set(columns)
    features = present.intersection(job.features or present) - {*job.drop, *job.axis_columns}
    lists = {"features": present, "drop": present, "categorical": present - job.monotone.keys()}
    found |= {key: [n for n in found.get(key) or () if n in kept] for key, kept in lists.items()}
    ordered = features - set(job.categorical)
    found["monotone"] = {n: sign for n, sign in found.get("monotone", {}).items() if n in ordered}
    if groups := found["params"].get("interaction_constraints"):
        found["params"]["interaction_constraints"] = [
            [n for n in g if n in features] for g in groups
        ]
    found |= {name: None for name in ("weight", "offset") if found.get(name) not in present}
    if given := found.get("validation"):
        axis = Validation(time=given.get("time"), group=given.get("group")).axis_columns
        found["validation"] = given if present.issuperset(axis) else None
    return found
