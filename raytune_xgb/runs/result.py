"""A run as its user sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raytune_xgb.job import Job
from raytune_xgb.job.units import show_values
from raytune_xgb.runs.contents import RunContents, read_model
from raytune_xgb.runs.versions import find_run

if TYPE_CHECKING:
    import pandas as pd

    from raytune_xgb.model import Model


@dataclass(frozen=True, repr=False)
class Result(RunContents):
    """A run's winner, scores, trials, notes and model, which print and display as a summary."""

    job: Job | None = field(default=None, compare=False)  # of the call that returned it

    def validation_predictions(
        self,
        keep: str | Sequence[str] = (),
        data: Any = None,
        storage_options: Mapping[str, str] | None = None,
    ) -> "pd.DataFrame":
        """Return `fold`, the columns in `keep`, and the predictions of each fold's own model.

        The rows are read again, and the index is their position in the table. A loaded result
        needs `data` if they cannot be found by name: the table, or a list of validation tables.
        """
        from raytune_xgb.runs.validation_predictions import scored_tables, validation_predictions

        tables = self.job.tables if self.job else {}
        if data is not None:
            given = data if isinstance(data, list) else [data]
            tables = dict(zip(scored_tables(self), given, strict=False))
        options = storage_options or (self.job.storage_options if self.job else None)
        names = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
        return validation_predictions(
            self, names, tables, options, self.job.staging if self.job else None
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"job": None}  # which would take the tables along

    def __repr__(self) -> str:
        states = [record.outcome.state for record in self.records]
        counts = ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))
        lines = [f"{'Finished' if self.finished else 'Unfinished'} run in {self.out}"]
        lines.append(f"Fits: {counts or 'none yet'}")
        if self.winner:
            lines.append(f"Best: trial {self.winner.config.trial}, {self.best_rounds} rounds")
            if self.winner.config.params:
                lines.append(f"  {show_values(self.winner.config.params, 4)}")
        if self.winner and self.scores:
            lines.append(
                f"Validation: {show_values(self.scores)} (on {self.winner.rows:,} training rows)"
            )
        if self.test_scores:
            lines.append(f"Test: {show_values(self.test_scores)}")
        if self.summary:
            lines.append(f"The model was trained on {self.summary.rows:,} rows.")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        from raytune_xgb.report.write import result_html

        return result_html(self)


def load_result(out: str | Path, storage_options: Mapping[str, str] | None = None) -> Result:
    """Open a run's folder, finished or not. {version} stands for the latest finished one."""
    return Result.read(find_run(str(out), storage_options))


def load_model(out: str | Path, storage_options: Mapping[str, str] | None = None) -> "Model":
    """Load a finished run's model. This needs no Ray."""
    return read_model(find_run(str(out), storage_options))
