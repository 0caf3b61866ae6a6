"""The `raytune-xgb` command. Each command imports what it needs, so that `--help` is quick."""

import inspect
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer

from raytune_xgb.errors import Error
from raytune_xgb.job import Job
from raytune_xgb.job.file import merged, parse_yaml, read_job_file

app = typer.Typer(
    help="Hyperparameter search for XGBoost on Ray Tune and Optuna.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JobFile = Annotated[
    str | None, typer.Argument(metavar="[JOB.yaml]", help="Flags override its settings.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_TEXT = {"data", "target", "weight", "offset", "positive", "test", "out", "warm_start", "staging"}
_NAMES = {"features", "drop", "categorical", "metrics", "keep"}
_SIZING = {
    "rows": "Plan from numbers, with no table: its rows, such as 538M.",
    "columns": "Its feature columns.",
    "holes": "The share of its cells that are missing.",
    "classes": "Its classes.",
    "folds": "Time folds. By default, one random holdout.",
    "bins": "max_bin.",
    "depth": "The greatest max_depth.",
    "nodes": "The cluster's nodes.",
    "cores": "Cores per node.",
    "memory": "RAM per node, such as 440GB.",
    "gpus": "GPUs per node.",
    "gpu_memory": "Memory per card, such as 16GB.",
    "device": "auto, cpu or cuda.",
}


def _with_flags(
    flags: dict[str, str | None],
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each name, in place of its `**flags`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        *own, _ = inspect.signature(command).parameters.values()
        for name, text in flags.items():
            kind = list[str] | None if name in _NAMES else str | None
            option = Annotated[kind, typer.Option(help=text, metavar="VALUE", show_default=False)]  # type: ignore[valid-type]
            own.append(
                inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option
                )
            )
        command.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
        return command

    return decorate


_JOB_FLAGS = {name: field.description for name, field in Job.model_fields.items()}


@app.command()
@_with_flags(_JOB_FLAGS)
def tune(job: JobFile = None, **flags: Any) -> None:
    """Search for the best model of a table. Values that are not plain text are YAML or JSON."""
    from raytune_xgb import api

    settings = _settings(job, flags)
    result = api.tune(**settings)
    if settings.get("verbose") is not False:
        print(result)


@app.command()
@_with_flags({name: text for name, text in _JOB_FLAGS.items() if name != "data"})
def batch(jobs: Annotated[str, typer.Argument(metavar="JOBS.yaml")], **flags: Any) -> None:
    """Tune every table under `tables` in a job file. The exit status is 1 if any fails."""
    from raytune_xgb import api

    settings = _settings(jobs, flags)
    data = settings.pop("data")
    results = api.tune_many(settings.pop("tables", data), **settings)
    if settings.get("verbose") is not False or results.failures:
        print(results)
    if results.failures:
        raise typer.Exit(1)


@app.command()
@_with_flags(_JOB_FLAGS | _SIZING)
def plan(job: JobFile = None, json: Json = False, **flags: Any) -> None:
    """Say what will fit, for a real table or for one described by numbers. Nothing is trained."""
    from raytune_xgb import api
    from raytune_xgb.planning.sizing import Sizing
    from raytune_xgb.runs.folder import to_json

    given = {name: value for name, value in flags.items() if value is not None}
    if numbers := given.keys() & _SIZING.keys():
        if job or given.keys() - Sizing.model_fields.keys():
            raise Error(f"--{min(numbers)} is for an imagined table, so it cannot go with a job.")
        planned = Sizing(**given).plan()
    else:
        planned = api.plan(**_settings(job, flags))
    print(to_json(planned).decode() if json else planned)


@app.command()
def show(
    out: str, trials: Annotated[bool, typer.Option("--trials", help="List every trial.")] = False
) -> None:
    """Print a run's result, or how far it has come."""
    from raytune_xgb.runs.result import load_result

    result = load_result(out)
    print(result)
    if trials:
        print(result.trials.to_string(index=False))


@app.command()
def predict(
    out: str,
    data: str,
    dest: str,
    keep: Annotated[
        list[str] | None, typer.Option(help="Columns of DATA to copy, such as keys.")
    ] = None,
    shap: Annotated[bool, typer.Option("--shap", help="Add each feature's contribution.")] = False,
    format: Literal["parquet", "delta"] = "parquet",
    storage_options: Annotated[str | None, typer.Option(help=_JOB_FLAGS["storage_options"])] = None,
    staging: Annotated[str | None, typer.Option(help=_JOB_FLAGS["staging"])] = None,
) -> None:
    """Write the predictions of the run in OUT for the table DATA to DEST.

    With {name} in DEST, and perhaps in DATA, OUT is a batch's folder and each of its models does.
    """
    from raytune_xgb.model.prediction import write_predictions
    from raytune_xgb.model.unknown import UnknownCategoryWarning
    from raytune_xgb.runs.result import load_model
    from raytune_xgb.runs.versions import batch_runs

    names, options = _parse("keep", keep or []), _parse("storage_options", storage_options or "{}")
    runs = batch_runs(out, options) if "{name}" in dest else {"": out}
    if not runs or ("{name}" in data + out and "" in runs):
        raise Error("To predict with a batch, give its folder as OUT and put {name} in DEST.")
    # All are loaded first, so that a missing one stops the command before it writes anything.
    for name, model in {name: load_model(run, options) for name, run in runs.items()}.items():
        source, target = (path.replace("{name}", name) for path in (data, dest))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UnknownCategoryWarning)
            rows = write_predictions(model, source, target, names, shap, format, options, staging)
        print(f"Wrote {rows:,} rows to {target}")
        for warning in caught:
            print(f"Warning: {warning.message}", file=sys.stderr)


def _settings(job: str | None, flags: dict[str, Any]) -> dict[str, Any]:
    given = {name: _parse(name, value) for name, value in flags.items() if value is not None}
    return {"data": None, "target": None} | merged(read_job_file(job) if job else {}, given)


def _parse(name: str, value: Any) -> Any:
    """Read a flag's text. One that takes names may be repeated, or list them with commas."""
    if name not in _NAMES:
        return value if name in _TEXT else parse_yaml(value, f"--{name}")
    lists = [parse_yaml(v, f"--{name}") if v.startswith("[") else v.split(",") for v in value]
    return [item.strip() if isinstance(item, str) else item for items in lists for item in items]


def main() -> None:
    try:
        app()
    except Error as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
