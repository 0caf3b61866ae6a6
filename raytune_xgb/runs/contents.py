"""What a run's folder holds, and what follows from that."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from raytune_xgb.errors import Error
from raytune_xgb.planning.plan import Plan
from raytune_xgb.runs.folder import RunFolder
from raytune_xgb.runs.notes import failure_notes, winner_notes
from raytune_xgb.runs.records import Manifest, RunSummary, TrialRecord, pareto_ranks, ranked

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from raytune_xgb.model import Model


@dataclass(frozen=True, repr=False)
class RunContents:
    """An unfinished run has no model, and its best is that of the highest rung it has reached."""

    folder: RunFolder
    manifest: Manifest
    plan: Plan
    records: list[TrialRecord]
    summary: RunSummary | None

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        manifest, plan = folder.manifest(), folder.plan()
        if manifest is None or plan is None:
            raise Error(f"There is no run in {folder}. Give the folder that `tune` printed.")
        return cls(folder, manifest, plan, folder.records(), folder.summary())

    @property
    def out(self) -> str:
        return str(self.folder)

    @property
    def finished(self) -> bool:
        return self.summary is not None

    @cached_property
    def leaders(self) -> list[TrialRecord]:
        """Every complete trial, from the highest rung down and best first."""
        rungs = reversed(range(self.manifest.rungs))
        return [r for rung in rungs for r in ranked(self.records, rung, self.manifest.directions)]

    @property
    def winner(self) -> TrialRecord | None:
        return self.leaders[0] if self.leaders else None

    @property
    def best_params(self) -> dict[str, Any]:
        """The winner's parameters, ready for `xgboost.train`. Constraints are by column name."""
        if not self.winner:
            return {}
        return self.manifest.params | self.manifest.named_constraints | self.winner.config.params

    @property
    def best_rounds(self) -> int | None:
        if self.summary:
            return self.summary.rounds
        return self.winner.outcome.best_rounds if self.winner else None

    @property
    def scores(self) -> dict[str, float]:
        """The model's validation scores. These rows chose it, so they flatter it a little."""
        if self.summary and self.summary.scores:
            return dict(self.summary.scores)
        return dict(self.winner.outcome.scores) if self.winner else {}

    @property
    def test_scores(self) -> dict[str, float] | None:
        """The final model's unbiased scores on `test`, if the job had one."""
        return self.summary.test_scores if self.summary else None

    @property
    def rows(self) -> int | None:
        """The rows that the saved model was trained on."""
        return self.summary.rows if self.summary else None

    @property
    def left_out(self) -> list[str]:
        """Every dropped feature, or form of a date such as `month(day)`. The model ignores them."""
        return list(self.summary.left_out) if self.summary else []

    @cached_property
    def notes(self) -> list[str]:
        """Everything to know of this run: what was chosen, left out, cut short or moved."""
        notes = [*self.plan.notes, *(self.summary.notes if self.summary else ())]
        notes += failure_notes(self.records)
        if self.summary and self.winner:
            notes += winner_notes(self.manifest, self.records, self.winner, self.reference)
        return list(dict.fromkeys(notes))

    @cached_property
    def trials(self) -> "pd.DataFrame":
        """A row for each trial on each rung. Scores compare only within a rung."""
        return self._frame(self.records)

    @cached_property
    def pareto(self) -> "pd.DataFrame":
        """The trials on the winner's rung that no other there beats on every metric."""
        metrics = self.manifest.directions
        rung = ranked(self.records, self.winner.rung, metrics) if self.winner else []
        ranks = pareto_ranks(rung, metrics) if self.scores else [0] * len(rung)
        return self._frame([record for record, rank in zip(rung, ranks, strict=True) if not rank])

    @cached_property
    def study(self) -> "optuna.Study":
        """The same for Optuna's plots and dashboard. `user_attrs` has each trial's rung."""
        from raytune_xgb.runs.study import make_study

        return make_study(self.manifest, self.records)

    @cached_property
    def reference(self) -> TrialRecord | None:
        """The reference fit: plain XGBoost on every feature, on one of the rungs."""
        return self.folder.read_reference()

    @cached_property
    def model(self) -> "Model":
        from raytune_xgb.model import Model

        if not self.finished:
            raise _no_model(self.folder)
        return Model.load(self.folder.model)

    def _frame(self, records: list[TrialRecord]) -> "pd.DataFrame":
        import pandas as pd

        rows = [
            {
                "trial": record.config.trial,
                "rung": record.rung,
                "rows": record.rows,
                "state": record.outcome.state,
                "stopped_by": record.outcome.stopped_by,
                "seconds": record.outcome.seconds,
                "best_rounds": record.outcome.best_rounds,
                **record.outcome.scores,
                **record.config.params,
                "parent": record.config.parent,
                "error": record.outcome.error,
            }
            for record in records
        ]
        first = ["trial", "rung", "rows", "state", "stopped_by", "seconds", "best_rounds"]
        columns = [*first, *self.manifest.metrics, *self.manifest.space, "parent", "error"]
        return pd.DataFrame(rows, columns=columns).astype({"parent": "Int64"})


def read_model(folder: RunFolder) -> "Model":
    from raytune_xgb.model import Model

    if (folder.root / "model.json").exists():
        return Model.load(folder.root)
    if folder.manifest() is None:
        raise Error(f"There is no run in {folder}. Give the folder that `tune` printed.")
    # While a finished run is being extended, its model stays in service.
    if not (folder.model / "model.json").exists():
        raise _no_model(folder)
    return Model.load(folder.model)


def _no_model(folder: RunFolder) -> Error:
    return Error(f"The run in {folder} has no model yet. Run the same job again to finish it.")
