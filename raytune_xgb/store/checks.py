"""What would make a model silently wrong, caught from the profile."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytune_xgb.columns import LARGEST, Target, is_text
from raytune_xgb.columns.conversion import type_of
from raytune_xgb.columns.text import ISO_DATE, trimmed
from raytune_xgb.errors import Error, listing
from raytune_xgb.job import Job
from raytune_xgb.job.objectives import Objective, find_objective
from raytune_xgb.store.column_profile import ColumnProfile, ColumnSummary
from raytune_xgb.store.distributions import Distribution, Frequencies
from raytune_xgb.store.piece_profile import Labels
from raytune_xgb.store.roles import MOST_CLASSES

_NUMBER = r"^\s*[-+]?[$€£]?(\d[\d,. ]*|\.\d+)([eE][-+]?\d+)?\s?[%€]?\s*$"
_UNIT = re.compile(r"\d\s?([^\d\s.,]{1,6})\s*$")
_AFFIRMATIVE = ("1", "1.0", "+", "t", "true", "y", "yes", "pos", "positive")
_ENOUGH_ROWS = 100  # to tell an identifier from a coincidence
_MOST_NUMERIC_CODES = 50


def infer_target(
    job: Job, kind: pa.DataType, labels: Labels, untyped: bool = False
) -> tuple[Target, Objective]:
    """Settle the task. `untyped` is for a run that 0.3.0 began, where `num_class` chose nothing."""
    name, counts = job.target, labels.counts
    num_class = None if untyped else job.params.get("num_class")
    if counts is not None and len(counts) == 1:
        raise Error(
            f"The target {name!r} is {next(iter(counts))!r} in every row, so there is nothing to "
            "learn. Check `target` and `where`."
        )
    is_label = is_text(kind) or pa.types.is_dictionary(kind) or pa.types.is_boolean(kind)
    is_pair = counts is not None and len(counts) == 2 and not pa.types.is_temporal(kind)
    has_classes = is_label or num_class is not None
    guess = (
        "binary:logistic" if is_pair else "multi:softprob" if has_classes else "reg:squarederror"
    )
    objective = find_objective(job.params.get("objective", guess))
    applies = objective.task == "multiclass" or (objective.task, num_class) == ("binary", 2)
    if num_class is not None and not applies and "objective" in job.params:
        raise Error(
            f"`params.num_class` is {num_class}, which does not apply to {objective.name}. Remove "
            "it, or set `params.objective` to multi:softprob."
        )
    if objective.task == "regression":
        if is_text(kind):
            raise Error(
                f"{objective.name} needs numbers, but the target {name!r} is text. Cast it."
            )
        target = Target(name, None, type_of(kind), offset=job.offset)
        return _with_positive(job, target, objective), objective
    if counts is None:
        raise Error(
            f"The target {name!r} has more than {MOST_CLASSES:,} classes, which is the limit. "
            "If it holds amounts, store them as numbers and use a regression objective, without "
            "`num_class`."
        )
    if is_text(kind) and "objective" not in job.params:
        values = pa.array(list(counts))
        if len(counts) > _MOST_NUMERIC_CODES and _looks_numeric(values, np.ones(len(values))):
            raise Error(
                f"The target {name!r} holds numbers stored as text. Cast it to a number or, if "
                "they are classes, set `params.objective` to multi:softprob."
            )
    is_binary = objective.task == "binary"
    expected = (num_class or 2) if is_binary else job.params.get("num_class", len(counts))
    if len(counts) != expected:
        raise Error(
            f"The target {name!r} has {len(counts):,} classes ({listing(sorted(counts))}), but "
            f"`params` asks for {expected}. Remove `objective` and `num_class` there."
        )
    target = Target(name, tuple(sorted(counts)), type_of(kind), offset=job.offset)
    return _with_positive(job, target, objective), objective


def _with_positive(job: Job, target: Target, objective: Objective) -> Target:
    if job.positive is None:
        return target
    if objective.task != "binary" or target.classes is None:
        raise Error(f"`positive` is for two classes, but the objective is {objective.name}.")
    # A job file or a flag may have turned a label into text, or text into a number or a boolean.
    wanted, classes = str(job.positive), target.classes
    found = [c for c in classes if c == job.positive or str(c) == wanted]
    if len(found := found or [c for c in classes if str(c).lower() == wanted.lower()]) != 1:
        raise Error(f"`positive` is {job.positive!r}, but the classes are {listing(classes)}.")
    return replace(target, first_is_positive=found[0] == classes[0])


def check_positive(job: Job, labels: Labels, target: Target, objective: Objective) -> None:
    """Refuse to guess the positive class where that matters, and the guess is likely wrong."""
    if objective.task != "binary" or job.positive is not None or not labels.counts:
        return
    other, guess = target.by_label
    is_conventional = not isinstance(guess, str) or guess.strip().lower() in _AFFIRMATIVE
    needs = [f"the metric {metric.name}" for metric in job.metrics if metric.depends_on_positive]
    needs += ["`params.scale_pos_weight`"] * ("scale_pos_weight" in job.params)
    needs += [f"`{name}`" for name in ("monotone", "offset") if getattr(job, name)]
    if needs and not is_conventional and labels.counts[guess] > labels.counts[other]:
        raise Error(
            f"Which of {other!r} and {guess!r} is the positive class? That decides what {needs[0]} "
            f"means. Set `positive`, most likely to the rarer, {other!r}."
        )


def check_offset(job: Job, objective: Objective) -> None:
    has_several = objective.task == "multiclass" or np.size(job.params.get("quantile_alpha", 0)) > 1
    if job.offset and has_several:
        raise Error("`offset` needs one prediction a row, not several classes or quantiles.")


def check_labels(
    job: Job, table: str, labels: Labels, target: Target, objective: Objective
) -> None:
    if not labels.weight:
        cause = f"a `weight` above 0 in {job.weight!r}" if labels.rows else f"a {job.target!r}"
        raise Error(f"No row of {table} has {cause}. Check the table, `where` and `sample`.")
    if target.classes is not None:
        if labels.counts is None:
            raise Error(f"The target of {table} has classes that `data` lacks. Remove those rows.")
        target.values(pa.chunked_array([list(labels.counts)]))
        return
    lowest, highest = max(objective.lowest, -float(LARGEST)), min(objective.highest, float(LARGEST))
    if labels.low < lowest or labels.high > highest:
        raise Error(
            f"The target {job.target!r} of {table} runs from {labels.low:g} to {labels.high:g}, "
            f"outside what {objective.name} takes. Leave those rows out with `where`, or change "
            "`params.objective`."
        )
    if labels.zeros and any(metric.name == "mape" for metric in job.metrics):
        raise Error(
            f"mape divides by the target, and {job.target!r} is 0 in {labels.zeros:,} rows of "
            f"{table}. Choose other `metrics`, or leave those rows out with `where`."
        )


def check_feature(job: Job, name: str, kind: pa.DataType, summary: ColumnSummary) -> None:
    if not (isinstance(summary, Frequencies) and is_text(kind) and name not in job.categorical):
        return
    values, counts = _without_unit(summary.table["value"]), summary.counts
    if len(summary) > 2 and _looks_numeric(values, counts):
        has_fractions = pc.any(pc.match_substring_regex(values, r"\d[.,]\d")).as_py()
        if len(summary) > _MOST_NUMERIC_CODES or (has_fractions and len(summary) > 10):
            is_number = pc.match_substring_regex(values, _NUMBER)
            odd = values.filter(pc.invert(is_number))[:3].to_pylist()
            raise Error(
                f"Column {name!r} holds numbers stored as text, such as {listing(summary.top(3))}"
                f"{f', and also {listing(odd)}' if odd else ''}. Cast it to a number, or list it "
                "in `categorical` if they are codes, or in `drop`."
            )


def check_dates(job: Job, name: str, summary: ColumnSummary) -> None:
    """Refuse text that is mostly ISO dates, but could not be read as dates."""
    if not isinstance(summary, Frequencies) or name in job.categorical:
        return
    values = trimmed(summary.table["value"]).drop_null()
    is_date = pc.match_substring_regex(values, ISO_DATE)
    if len(values) > 10 and pc.mean(is_date).as_py() >= 0.9:
        odd = values.filter(pc.invert(is_date))[:3].to_pylist()
        fault = f"also {listing(odd)}" if odd else "some that do not exist or that lack a time zone"
        raise Error(
            f"Column {name!r} holds dates as text, and {fault}. Mend those values, or list it in "
            "`categorical` or in `drop`."
        )


def is_identifier(job: Job, name: str, column: ColumnProfile, untyped: bool = False) -> bool:
    """Whether a column that the user did not ask for by name only names its rows.

    `untyped` is for a run that 0.3.0 began, which must keep the columns that it had.
    """
    summary = column.summary
    if job.features or name in job.categorical or name in job.monotone:
        return False
    if summary.rows < _ENOUGH_ROWS or column.date_type:
        return False
    is_unique = column.uniqueness is not None and column.uniqueness.is_unique
    if isinstance(summary, Distribution):
        return column.uniqueness is not None and not summary.repeats if untyped else is_unique
    if untyped:
        is_unique = bool(np.mean(summary.counts == 1) > 0.99) and len(summary) > 90
    # Distinct amounts stored as text are no identifier, and are refused instead.
    values = _without_unit(summary.table["value"][:100])
    has_fractions = pc.match_substring_regex(values, r"^\W*[\d,]+[.,]\d+\W*$")
    return is_unique and pc.mean(has_fractions).as_py() < 0.5


def _without_unit(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove the first value's unit, as in `12 kg`, from all. Codes like 12A and 7B keep theirs."""
    unit = _UNIT.search(values[0].as_py()) if len(values) else None
    return pc.replace_substring_regex(values, rf"{re.escape(unit[1])}\s*$", "") if unit else values


def _looks_numeric(values: pa.Array, counts: np.ndarray) -> bool:
    is_number = np.asarray(pc.match_substring_regex(values, _NUMBER))
    return bool(is_number.mean() >= 0.9 and counts[is_number].sum() >= 0.3 * counts.sum())
