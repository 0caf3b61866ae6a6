"""What a run tells its user before the first trial."""

from collections import defaultdict
from collections.abc import Iterator

from raytune_xgb.columns.conversion import DATED
from raytune_xgb.columns.notation import NOTATION_EXAMPLES
from raytune_xgb.driver.problem import Problem
from raytune_xgb.errors import listing
from raytune_xgb.job.units import show_values
from raytune_xgb.job.validation import DefaultFolds


def opening_notes(problem: Problem) -> list[str]:
    notes = [
        *problem.profile.notes,
        *_describe_notations(problem),
        *_validation_notes(problem),
        *_idle_params(problem),
    ]
    if problem.profile.objective.function:
        notes.append("To train `best_params` in XGBoost, give it your objective as `obj`.")
    if center := problem.profile.encoding.target.center:
        notes.append(
            f"Subtracted {center:.15g} from the target for training: its standard deviation is "
            f"{problem.profile.scans[0].total.sketch.spread:.3g}, which float32 cannot resolve at "
            "that magnitude. `Model` adds it back in float64, and the bare booster in float32."
        )
    if problem.warm.folder and problem.job.warm_start == "previous":
        notes.append(f"The warm start is from {problem.warm.folder}.")
    if (thinning := problem.thinning) and (classes := problem.profile.encoding.target.by_label):
        notes.append(
            f"Lower rungs keep one row in {thinning.factor} of the common class "
            f"{classes[thinning.common]!r}. The saved model and its scores have every row."
        )
    return notes


def _describe_notations(problem: Problem) -> Iterator[str]:
    notations, names = problem.inferred.get("notations", {}), defaultdict(list)
    for name, stored in notations.items():
        names[NOTATION_EXAMPLES[stored["notation"]]].append(name)
    for example, columns in names.items():
        yield f"Read {listing(columns)} as {example}. `categorical` keeps a column's own values."


def _validation_notes(problem: Problem) -> Iterator[str]:
    job, validation, split = problem.job, problem.job.validation, problem.profile.split
    is_default = isinstance(validation, DefaultFolds)
    chosen = ["unused", "time_feature", "notations", *["validation"] * is_default]
    if taken := {name: v for name, v in problem.inferred.items() if name not in chosen}:
        yield f"Taken from `warm_start`: {show_values(taken.pop('params', {}) | taken)}."
    if validation and validation.time and is_default:
        yield (
            f"Trials are scored on later rows, by {listing(validation.time_columns)}. To "
            'choose otherwise, set `validation` to {"time": COLUMN}, or to {"fraction": 0.2} '
            "for random rows."
        )
    if unused := problem.inferred.get("unused"):
        yield f"A quick fit predicted later rows better without {listing(unused)}."
    dates = list({c.feature.name: c for c in problem.profile.columns if c.feature.type in DATED})
    if dates and validation and not validation.time and (is_default or validation.is_unset):
        yield (
            f"Validation rows are drawn at random, not by {listing(dates)}. If the model is to "
            'predict later times, set `validation` to {"time": COLUMN}.'
        )
    if validation and validation.train_window and job.refit is not False:
        rows = split.rows(split.everything.train)
        yield f"The refit keeps to `train_window`: the latest {rows:,} rows."


def _idle_params(problem: Problem) -> Iterator[str]:
    """Say which parameters this table cannot use. Another table of a batch may."""
    idle = [n for n in problem.job.params if n.startswith("max_cat_")]
    if idle and not problem.profile.encoding.categorical.any():
        yield f"No feature is a category, so there is no use for {listing(idle)}."


def describe_problem(problem: Problem) -> str:
    profile, classes = problem.profile, problem.profile.encoding.target.by_label
    about = ""
    if classes:
        is_binary = profile.objective.task == "binary"
        about = f", positive class {classes[1]!r}" if is_binary else f", {len(classes)} classes"
    metrics = ", ".join(metric.name for metric in profile.metrics)
    fixed = {
        n: v
        for n, v in problem.fixed_params.items()
        if n not in ("objective", "monotone_constraints")
    }
    fixed |= {"rounds": problem.rounds, "patience": problem.job.patience}
    fixed |= {"monotone": problem.job.monotone} if problem.job.monotone else {}
    return (
        f"Predicting {problem.job.target!r} with {profile.objective.name}{about}, by {metrics}\n"
        f"Fixed: {show_values(fixed)}\n"
        f"Searched: {show_values(problem.space.searched) or 'nothing'}"
    )
