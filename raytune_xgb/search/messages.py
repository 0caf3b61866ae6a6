"""The actions that a search asks of the driver, and the events that the driver reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from raytune_xgb.planning.plan import Plan
from raytune_xgb.planning.reservations import Reservation, WorkerState
from raytune_xgb.planning.shape import Shape
from raytune_xgb.runs.records import LayoutDecision, TrialConfig, TrialRecord
from raytune_xgb.training.messages import DateForms, Fit, Outcome, ResidualTestResult, WorkerFailure

Purpose = Literal["reference", "trial", "column check", "refit"]


@dataclass(frozen=True)
class Encode:
    """Build the table's store. `Encoded` follows."""


@dataclass(frozen=True, eq=False)
class StartFit:
    """Train on reserved workers. `FitEnded` follows."""

    purpose: Purpose
    config: TrialConfig
    rung: int
    fit: Fit
    reservation: Reservation


@dataclass(frozen=True)
class Record:
    """Store the fit that has just ended, after its boosters if it is a contender."""

    record: TrialRecord
    purpose: Purpose
    contenders: tuple[int, ...]  # the trials whose boosters may still become the model


@dataclass(frozen=True)
class RunResidualTest:
    """Test the columns that are not `kept`, and any date forms. `ResidualsTested` follows."""

    kept: tuple[int, ...]


@dataclass(frozen=True)
class StoreDecision:
    decision: LayoutDecision


@dataclass(frozen=True)
class Release:
    """Free matrices."""

    matrix_key: str
    workers: list[WorkerState]


@dataclass(frozen=True)
class Say:
    text: str
    is_note: bool = False  # whether it also belongs with the result


@dataclass(frozen=True)
class Save:
    """Write the model and the run's summary. `Saved` follows."""

    candidates: Sequence[TrialRecord]  # the winner, and then any that may be mixed with it
    trials: int  # that were tried on the lowest rung
    was_cut_short: bool  # by the time limit
    notes: Sequence[str] = ()  # the evidence for the winner's layout
    has_spare_time: bool = True  # for a drift correction

    @property
    def winner(self) -> TrialRecord:
        return self.candidates[0]


@dataclass(frozen=True)
class ScoreTest:
    """Score the saved model on the test table. `Tested` follows."""


@dataclass(frozen=True)
class Close:
    """Let go of the table, which is finished unless there is an error."""

    error: Exception | None


Action = (
    Encode
    | StartFit
    | Record
    | RunResidualTest
    | StoreDecision
    | Release
    | Say
    | Save
    | ScoreTest
    | Close
)


@dataclass(frozen=True)
class Encoded:
    plan: Plan  # from the store's exact sizes
    shape: Shape
    column_names: Sequence[Sequence[str]]  # the features behind each column of the matrix
    date_forms: DateForms | None = None


@dataclass(frozen=True)
class Replanned:
    """Workers have come or gone."""

    plan: Plan


@dataclass(frozen=True)
class FitEnded:
    started: StartFit
    end: Outcome | WorkerFailure


@dataclass(frozen=True)
class ResidualsTested:
    result: ResidualTestResult


@dataclass(frozen=True)
class Saved:
    pass


@dataclass(frozen=True)
class Tested:
    pass


@dataclass(frozen=True)
class ActionFailed:
    error: Exception


Event = Encoded | Replanned | FitEnded | ResidualsTested | Saved | Tested | ActionFailed
