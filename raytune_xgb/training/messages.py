"""What the driver and a worker say to each other."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

State = Literal["complete", "pruned", "failed"]
Columns = tuple[int, ...] | None  # places in the matrix, or None for all
Stop = Literal["rounds", "patience", "pruning", "time_limit", "error"]


class Layout(NamedTuple):
    """The shortcuts that a fit's matrices take."""

    columns: Columns = None
    dense: bool = False  # see `dense.py`
    target_encoded: bool = False  # see `target_encoding.py`


@dataclass(frozen=True)
class Incumbent:
    """A finished trial that another must be able to beat, on some metric, to matter."""

    curves: dict[str, list[float]] = field(repr=False)
    eta: float


@dataclass(frozen=True)
class Fit:
    """One set of parameters to train on a rung's folds."""

    id: str
    matrix_key: str  # under which the worker holds the rows
    params: dict[str, Any]
    rounds: int
    patience: int | None = None
    incumbent: Incumbent | None = None
    # Seconds since 1970. At the first it stops if it has a usable model, and at the second anyway.
    soft_deadline: float = math.inf
    deadline: float = math.inf
    keep_model: bool = False  # without which some rounds go unscored
    checkpoint_seconds: float = math.inf
    layout: Layout = field(default_factory=Layout)
    measure_gains: bool = False
    score_blocks: bool = False  # for a paired comparison with another fit


@dataclass(frozen=True)
class Dispatch:
    """Where a trial trains. It is the one entry of its config in Tune that is no parameter."""

    table: str
    trial: int
    rows: int
    fit: Fit = field(repr=False)
    workers: list[str] = field(repr=False)


@dataclass(frozen=True)
class Outcome:
    state: State
    scores: dict[str, float] = field(default_factory=dict)
    fold_scores: list[dict[str, float]] = field(default_factory=list)
    curves: dict[str, list[float]] = field(default_factory=dict, repr=False)  # the folds' mean
    best_rounds: int = 0
    rounds: int = 0
    seconds: float = 0.0
    build_seconds: float = 0.0  # the part of `seconds` spent waiting for the matrices
    built_matrices: bool = False
    peak_bytes: int = 0
    error: str | None = None
    stopped_by: Stop | None = None  # None in format 1
    gains: dict[int, float] = field(default_factory=dict, repr=False)  # each used column's share
    block_scores: dict[str, list[float | None]] = field(default_factory=dict, repr=False)
    threshold: float | None = None  # at which the first metric that picks one was scored


@dataclass(frozen=True)
class DateForms:
    """The matrix columns of the time that orders the rows, which can identify a single date."""

    timestamp: int
    parts: tuple[int, ...]  # the month and the day


@dataclass(frozen=True)
class ResidualTestResult:
    row_count: int
    z_scores: dict[int, float]  # of each dropped column
    untested: tuple[int, ...]  # the dropped columns that are constant in the folds' training rows
    forecast_losses: dict[tuple[int, ...], list[float]]  # by subset of the date forms and origin


@dataclass(frozen=True)
class WorkerFailure:
    """A fit that ended without an outcome."""

    cause: str
    # A process died, memory ran out, a card or the link between cards failed, or our code raised.
    kind: Literal["lost", "memory", "cuda", "nccl", "bug"] = "lost"
    rank: int = 0  # of the worker that it happened on
    card: str | None = None  # that worker's GPU, as its node numbers them


@dataclass(frozen=True)
class Progress:
    rounds: int = 0
    scores: dict[str, float] = field(default_factory=dict)  # at the latest round
    has_checkpoint: bool = False


def describe_error(error: BaseException) -> str:
    """Return an exception's type and message on one line, without XGBoost's stack trace."""
    return f"{type(error).__name__}: {' '.join(str(error).partition('Stack trace')[0].split())}"
