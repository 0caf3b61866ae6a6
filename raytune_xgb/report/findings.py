"""What a run's records have to say to its user."""

import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from raytune_xgb.job.objectives import Metric
from raytune_xgb.planning.plan import Rung
from raytune_xgb.runs.contents import RunContents
from raytune_xgb.runs.notes import compare_with_reference
from raytune_xgb.runs.parameters import Parameter, importances, parameters
from raytune_xgb.runs.records import TrialRecord
from raytune_xgb.training.comparison import PairedDifference


@dataclass(frozen=True)
class Step:
    """A rung of the plan, with what happened on it."""

    number: int
    rung: Rung
    records: list[TrialRecord]
    best: TrialRecord | None

    @property
    def states(self) -> Counter[str]:
        return Counter(record.outcome.state for record in self.records)

    @property
    def placements(self) -> list[str]:
        return sorted({record.placement for record in self.records}) or [self.rung.placement]

    @property
    def planned_bytes(self) -> int:
        return max((record.planned_bytes for record in self.records), default=self.rung.bytes)

    @property
    def peak_bytes(self) -> int:
        return max((record.outcome.peak_bytes for record in self.records), default=0)


@dataclass(frozen=True)
class Findings:
    result: RunContents

    @property
    def metric(self) -> Metric:
        """The one that picks the winner."""
        return self.result.manifest.directions[0]

    @property
    def began(self) -> str:
        return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(self.result.manifest.started))

    @cached_property
    def steps(self) -> list[Step]:
        records, leaders = self.result.records, self.result.leaders
        return [
            Step(
                number,
                rung,
                [record for record in records if record.rung == number],
                next((record for record in leaders if record.rung == number), None),
            )
            for number, rung in enumerate(self.result.plan.rungs)
        ]

    @property
    def reference_step(self) -> Step | None:
        """The rung of the reference fit."""
        return self.steps[self.result.reference.rung] if self.result.reference else None

    @property
    def is_reference_full_size(self) -> bool:
        """Whether the reference fit has the training and validation rows of the saved model."""
        result = self.result
        return bool(result.reference and result.reference.rung == result.manifest.rungs - 1)

    @cached_property
    def comparisons(self) -> list[PairedDifference]:
        """The saved model, or else the best trial on the reference's rung, against that fit."""
        result = self.result
        differences = compare_with_reference(result.manifest, result.records, result.reference)
        if not self.is_reference_full_size:
            return differences
        return [replace(d, score=result.scores[d.metric.name]) for d in differences]

    @cached_property
    def parameters(self) -> list[Parameter]:
        result = self.result
        return parameters(result.manifest, result.records, result.winner) if result.winner else []

    @cached_property
    def importances(self) -> dict[str, float]:
        return importances(self.parameters, self.steps[0].records, self.metric)

    @property
    def seconds(self) -> dict[str, float]:
        """By stage."""
        return self.result.summary.seconds if self.result.summary else {}
