"""`Job`: every setting of a search, checked before any data is read."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    PlainValidator,
    PrivateAttr,
    field_validator,
    model_validator,
)

from raytune_xgb.errors import Error
from raytune_xgb.job import units
from raytune_xgb.job.base import Settings, Table
from raytune_xgb.job.filters import Where, parse_where
from raytune_xgb.job.objectives import Metric, find_function, find_objective, parse_metric
from raytune_xgb.job.params import AS_SETTINGS, is_searched, parse_params
from raytune_xgb.job.samplers import parse_sampler
from raytune_xgb.job.tracking import Tracking, parse_tracking
from raytune_xgb.job.validation import DefaultFolds, Validation

MOST_CATEGORIES = 65_000


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str | int) else given


def _metrics(given: Any) -> tuple[Metric, ...]:
    is_pair = isinstance(given, tuple) and len(given) == 2 and callable(given[0])
    several = isinstance(given, list | tuple) and not is_pair
    return tuple(parse_metric(metric) for metric in (given if several else [given]))


def _callbacks(given: Any) -> list[Any]:
    listed = given if isinstance(given, list | tuple) else [given]
    callbacks = [find_function("callback", c)() if isinstance(c, str) else c for c in listed]
    for callback in callbacks:
        if isinstance(callback, type) or not hasattr(callback, "on_trial_result"):
            raise Error(f"`callbacks` cannot hold {callback!r}. Give a `ray.tune.Callback`.")
    return callbacks


Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Folder = Annotated[str, BeforeValidator(str)]


class Cluster(Settings):
    prefix = "cluster."

    address: str | None = None
    """A running Ray cluster's address."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` uses GPUs where there are any, and the CPU for what they cannot hold."""
    memory: ByteSize | None = Field(default=None, gt=0)
    """The most RAM that each worker may use, such as `16GB`."""
    gpu_memory: ByteSize | None = Field(default=None, gt=0)
    """The most memory that a worker may use on its card."""


class Job(Settings):
    """One search. The names are the same as keywords, as YAML keys and as flags."""

    data: Table
    """The table: a path, glob or URI, a Ray Dataset, or a pandas, Polars or Arrow table."""
    target: str
    """The column to predict. Text, booleans and two-valued numbers are classes."""
    where: Annotated[Where, PlainValidator(parse_where)] = ()
    """Filters on the rows of `data`, such as `[["day", ">=", "2026-01-01"]]`."""
    sample: Annotated[float, BeforeValidator(units.count), Field(gt=0)] | None = None
    """A share below 1, or a count, of the rows of `data`."""
    features: Annotated[Names, Field(min_length=1)] | None = None
    """The columns to use. By default, all but the target, weight, offset and validation ones."""
    drop: Names = ()
    """Columns to leave out."""
    categorical: Names = ()
    """Columns to treat as categories, besides strings and dictionaries."""
    max_categories: int = Field(default=4096, ge=2, le=MOST_CATEGORIES)
    """The most categories of a column. Rarer values are pooled into the last one."""
    monotone: dict[str, Literal[-1, 0, 1]] = Field(default_factory=dict)
    """The direction in which a column may move the prediction, such as `{"price": -1}`."""
    weight: str | None = None
    """A column of row weights, used in training and in scores."""
    offset: str | None = None
    """A column that is added to the margin, such as log exposure. Prediction needs it too."""
    positive: Any = None
    """The positive one of two classes. By default, the later in sorted order."""
    validation: Validation | None = Validation()
    """Which rows score a trial. By default later ones in a dated table, or else random ones."""
    test: Table = None
    """A table that is scored once, by the final model."""
    params: Annotated[dict[str, Any], AfterValidator(parse_params)] = Field(default_factory=dict)
    """XGBoost's parameters. A constant is fixed; a range or a choice is searched."""
    metrics: Annotated[tuple[Metric, ...], PlainValidator(_metrics)] = ()
    """XGBoost's names, or (function, direction) pairs. The first picks the winner."""
    trials: int = Field(default=50, ge=0, le=100_000)
    """The number of settings to try. 0 trains `params` as given."""
    rounds: int = Field(default=1000, ge=1, le=1_000_000)
    """The most boosting rounds."""
    patience: int | None = Field(default=20, ge=1)
    """The rounds without improvement after which a trial stops."""
    fidelity: Literal["ladder", "full"] = "ladder"
    """`ladder` tries most settings on few rows; `full` trains each on every row."""
    sampler: Annotated[Any, AfterValidator(parse_sampler)] = "tpe"
    """An Optuna sampler, or one of `tpe`, `random`, `qmc`, `gp`, `cmaes` and `nsgaii`."""
    callbacks: Annotated[tuple[Any, ...], BeforeValidator(_callbacks)] = ()
    """Ray Tune callbacks, or in YAML their classes as `module:name`."""
    ensemble: bool = True
    """Whether, with random or group folds, the model is a mix of the best trials' fold models."""
    refit: bool | None = None
    """Whether to train the winner again with the validation rows."""
    warm_start: Folder | None = None
    """An earlier run's folder, or `previous`. Its best parameters and its loss carry over."""
    time_limit: Annotated[float, BeforeValidator(units.seconds), Field(gt=0)] | None = None
    """When the final model must be ready, such as `2h`."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """The seed of splits, samples, proposals and XGBoost."""
    cluster: Cluster = Cluster()
    """Where to run, and within what memory."""
    storage_options: dict[str, Annotated[str, BeforeValidator(str)]] = Field(
        default_factory=dict, repr=False
    )
    """Credentials and endpoints for remote tables and folders."""
    staging: Folder | None = None
    """The folder for copies of Spark tables. By default, Spark's `spark.raytune_xgb.staging`."""
    mlflow: Annotated[Tracking | None, BeforeValidator(parse_tracking)] = Tracking()
    """MLflow's `uri`, `experiment` and `register`, or false. On where a server is configured."""
    out: Folder | None = None
    """The run's folder. The same job with the same `out` resumes."""
    verbose: bool = True
    """Whether to print the plan, the progress and the notes."""

    _given: Mapping[str, Any] = PrivateAttr(default_factory=dict)

    def __init__(self, /, **settings: Any) -> None:
        super().__init__(**settings)
        self._given = settings

    @property
    def given(self) -> Mapping[str, Any]:
        """The settings as the user wrote them."""
        return self._given

    @model_validator(mode="before")
    @classmethod
    def _lift_settings_out_of_params(cls, given: Any) -> Any:
        settings = {
            name: value for name, value in given.items() if value is not None or name == "patience"
        }
        if not isinstance(settings.get("params"), Mapping):
            return settings
        params = settings["params"] = dict(settings["params"])
        for key in sorted(AS_SETTINGS.keys() & params.keys()):
            value, setting = params.pop(key), AS_SETTINGS[key]
            if is_searched(value):
                raise Error(f"`params.{key}` cannot be searched. Give it one value.")
            group, _, name = setting.rpartition(".")
            holder = settings
            if group:
                holder = settings[group] = dict(settings.get(group, {}))
                value = {"gpu": "cuda", "cuda:0": "cuda", "gpu:0": "cuda"}.get(value, value)
                if str(value).startswith(("cuda:", "gpu:")):
                    raise Error(
                        f"`params.device` cannot be {value!r}, since a search uses every card. "
                        'Give "cuda", and choose cards with CUDA_VISIBLE_DEVICES.'
                    )
            if _as_list(holder.setdefault(name, value)) != _as_list(value):
                raise Error(
                    f"`params.{key}` is {value!r} but `{setting}` is {holder[name]!r}. Keep one."
                )
        return settings

    @field_validator("validation", mode="before")
    @classmethod
    def _switch(cls, given: Any) -> Any:
        return ({} if given else None) if isinstance(given, bool) else given

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        if self.validation is None and self.trials:
            raise Error("With `validation: false` no trial can be scored. Set `trials` to 0.")
        searched = [name for name, value in self.params.items() if is_searched(value)]
        if searched and not self.trials and not self.warm_start:
            raise Error(f"`trials` is 0, so `params.{searched[0]}` needs one value, not a range.")
        if self.warm_start == "previous" and "{version}" not in (self.out or ""):
            raise Error("`warm_start: previous` needs {version} in `out`, as in runs/v{version}.")
        is_cmaes = self.sampler == "cmaes" or type(self.sampler).__name__ == "CmaEsSampler"
        if is_cmaes and len(self.metrics) > 1:
            raise Error("The sampler cmaes takes one metric. Use tpe or nsgaii for several.")
        if self.offset and "base_score" in self.params:
            raise Error("`params.base_score` has no effect beside `offset`. Add it to that column.")
        if self.sample and self.sample > 1 and not self.sample.is_integer():
            raise Error(f"`sample` is {self.sample}. Give a share below 1, or a whole count.")
        if self.sample == 1:
            raise Error("`sample` of 1 could mean one row or all. For all rows, leave it out.")
        for name, times in Counter(metric.name for metric in self.metrics).items():
            if times > 1:
                raise Error(f"`metrics` names {name!r} twice. Remove or rename one.")
        for metric in self.metrics:
            if self.weight:
                metric.check_weighted()
            if "objective" in self.params:
                metric.check_task(find_objective(self.params["objective"]))
            if metric.name == "quantile" and "quantile_alpha" not in self.params:
                raise Error("The metric 'quantile' needs `params.quantile_alpha`.")
        return self

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        features = self.features or ()
        named = (
            *features,
            *self.drop,
            *self.monotone,
            self.weight,
            self.offset,
            *self.axis_columns,
        )
        if self.target in named:
            raise Error(f"{self.target!r} is the target, so no other setting may name it.")
        for name in set(features) & set(self.drop):
            raise Error(f"{name!r} is in both `features` and `drop`. Keep one.")
        if len(set(features)) < len(features):
            raise Error(f"`features` names {Counter(features).most_common()[0][0]!r} twice.")
        return self

    def with_inferred(self, inferred: Mapping[str, Any]) -> "Job":
        """Return the job with settings that a run chose for it, given as JSON would hold them."""
        changes = {name: value for name, value in inferred.items() if name in Job.model_fields}
        if "params" in changes:
            changes["params"] = changes["params"] | self.params
        if "metrics" in changes:
            changes["metrics"] = _metrics(changes["metrics"])
        if given := changes.get("validation"):
            kind = DefaultFolds if "is_default" in given else Validation
            changes["validation"] = kind(**given)
        lists = {name: tuple(value) for name, value in changes.items() if isinstance(value, list)}
        return self.model_copy(update=changes | lists)

    @property
    def axis_columns(self) -> tuple[str, ...]:
        """The columns that order or group the rows for validation."""
        return self.validation.axis_columns if self.validation else ()

    @property
    def tables(self) -> dict[str, Any]:
        """Every table, by the setting that names it."""
        others = enumerate(self.validation.tables if self.validation else [], 1)
        tables = {"data": self.data} | {f"validation table {i}": table for i, table in others}
        return tables if self.test is None else tables | {"test": self.test}

    @property
    def constrained(self) -> set[str]:
        """The columns that a monotone or an interaction constraint names."""
        return {*self.monotone, *chain(*self.params.get("interaction_constraints", ()))}

    def threshold(self, best: float | None) -> float | None:
        """Return where the first metric that divides two classes does so. `best` is for f1's."""
        for metric in self.metrics:
            name, _, at = metric.name.partition("@")
            if metric.picks_threshold or (name == "error" and not metric.function):
                return best if metric.picks_threshold else float(at or 0.5)
        return None

    @property
    def max_bin(self) -> int:
        return self.params.get("max_bin", 255)
