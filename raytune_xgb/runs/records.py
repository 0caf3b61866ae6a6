"""The contents of a run folder's files. `docs/run-folder.md` describes them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Annotated, Any

from pydantic import Field

from raytune_xgb.job.objectives import Metric
from raytune_xgb.job.params import SEARCHABLE, Choice, Range, canonical
from raytune_xgb.sources.arrays import are_array_columns
from raytune_xgb.store.splits import Split
from raytune_xgb.training.messages import Columns, Layout, Outcome

FORMAT = 3


@dataclass(frozen=True)
class TrialConfig:
    trial: int
    params: dict[str, Any]  # the searched ones
    parent: int | None = None  # the trial that it grew from


# In place of a trial's number. A trial that goes on from the reference fit has it as its parent.
REFERENCE = -1
COLUMN_CHECK = -2  # a fit that compares layouts


@dataclass(frozen=True)
class TrialRecord:
    """One trial on one rung."""

    config: Annotated[TrialConfig, Field(alias="setting")]
    rung: int
    rows: int
    outcome: Outcome
    placement: str = ""
    planned_bytes: int = 0
    finished: float = 0.0  # seconds since 1970
    time_limit: float | None = None  # of the attempt that ran it
    columns: Columns = None  # that it was trained on
    dense: bool = False  # whether missing values had a bin of their own
    target_encoded: bool = False

    @property
    def layout(self) -> Layout:
        return Layout(self.columns, self.dense, self.target_encoded)

    @property
    def counts_as_trial(self) -> bool:
        """Whether it is one of the job's `trials`, which are on the lowest rung."""
        return self.rung == 0 and self.config.parent != REFERENCE

    def had_as_long(self, time_limit: float | None) -> bool:
        return (self.time_limit or math.inf) >= (time_limit or math.inf)

    def is_unfinished(self, time_limit: float | None) -> bool:
        """Whether it was cut short by a lower limit than this, and so should be trained again."""
        return self.outcome.stopped_by == "time_limit" and not self.had_as_long(time_limit)


@dataclass(frozen=True)
class LayoutDecision:
    """The layout that was chosen before the first trial, and the notes that give the evidence."""

    columns: Columns = None
    dense: bool = False
    target_encoded: bool = False
    notes: tuple[str, ...] = ()

    @property
    def layout(self) -> Layout:
        return Layout(self.columns, self.dense, self.target_encoded)


@dataclass(frozen=True)
class TableStamp:
    name: str
    fingerprint: str
    version: int | None = None


@dataclass(frozen=True)
class Manifest:
    """What was asked. It is written before the first trial."""

    settings: dict[str, Any]
    tables: dict[str, TableStamp]  # by the setting that names each
    metrics: dict[str, bool]  # whether more is better
    params: dict[str, Any]  # the fixed ones
    space: dict[str, dict[str, Any]]
    rungs: int
    started: float
    format: int = FORMAT
    # Settings that the run chose or took from a warm start. It keeps them when it resumes.
    inferred: dict[str, Any] = field(default_factory=dict)
    written: dict[str, Any] = field(default_factory=dict)  # settings as the user spelled them

    @property
    def directions(self) -> list[Metric]:
        return [Metric(name, maximize) for name, maximize in self.metrics.items()]

    @property
    def domains(self) -> dict[str, Range | Choice]:
        return {
            name: Choice(tuple(domain["choices"])) if "choices" in domain else Range(**domain)
            for name, domain in self.space.items()
        }

    @property
    def named_constraints(self) -> dict[str, Any]:
        """The constraints by column name, unless the columns are an array's and have none."""
        params = self.inferred.get("params", {}) | self.settings["params"]
        monotone = self.inferred.get("monotone") or self.settings["monotone"]
        groups = params.get("interaction_constraints") or []
        if are_array_columns([*monotone, *chain(*groups)]):
            return {}
        constraints = {"monotone_constraints": monotone, "interaction_constraints": groups}
        return {name: value for name, value in constraints.items() if value}

    @property
    def constants(self) -> dict[str, Any]:
        """The fixed parameters that could have been searched."""
        return {name: v for name, v in self.params.items() if canonical(name) in SEARCHABLE}


@dataclass(frozen=True)
class RunSummary:
    """The marker of a finished run. It is written last."""

    trials: int  # that were tried on the lowest rung
    winner: int
    rounds: int  # of the winner, as it was saved
    rows: int
    test_scores: dict[str, float] | None = None
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    notes: tuple[str, ...] = ()
    time_limit: float | None = None  # if one cut the run short
    left_out: tuple[str, ...] = ()  # the dropped features, and the dropped forms of a date
    members: tuple[int, ...] = ()  # the trials whose fold models were merged, if any were
    scores: dict[str, float] | None = None  # of that mix, where it was chosen among several


@dataclass(frozen=True)
class FoldLayout:
    """What it takes to find each fold's validation rows in the tables again."""

    split: Split
    folds: tuple[int, ...]  # that have a model, counted from 1
    time: tuple[str, ...]
    group: str | None
    quotas: tuple[int | None, ...]  # of each piece of `data`, under `sample`


def pareto_ranks(records: Sequence[TrialRecord], metrics: Sequence[Metric]) -> list[int]:
    """Return 0 for records that no other beats on every metric, 1 for the next front, and so on."""
    losses = [tuple(m.loss(record.outcome.scores[m.name]) for m in metrics) for record in records]
    ranks = [0] * len(records)
    fronts: list[list[tuple[float, ...]]] = []
    for i in sorted(range(len(records)), key=losses.__getitem__):
        while ranks[i] < len(fronts) and any(_beats(o, losses[i]) for o in fronts[ranks[i]]):
            ranks[i] += 1
        if ranks[i] == len(fronts):
            fronts.append([])
        fronts[ranks[i]].append(losses[i])
    return ranks


def ranked(
    records: Iterable[TrialRecord], rung: int, metrics: Sequence[Metric]
) -> list[TrialRecord]:
    """Return a rung's complete trials by Pareto rank, then by the first metric."""
    complete = [r for r in records if r.rung == rung and r.outcome.state == "complete"]
    first = metrics[0]
    is_front = len(metrics) > 1 and len(complete) > 1
    ranks = pareto_ranks(complete, metrics) if is_front else [0] * len(complete)
    keys = [
        (rank, first.loss(record.outcome.scores.get(first.name, 0)), record.config.trial)
        for rank, record in zip(ranks, complete, strict=True)
    ]
    return [complete[i] for i in sorted(range(len(complete)), key=keys.__getitem__)]


def _beats(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    return one != other and all(a <= b for a, b in zip(one, other, strict=True))


def last_active(manifest: Manifest, records: Iterable[TrialRecord]) -> float:
    """Return when a run's latest fit ended, or else when it began, in seconds since 1970."""
    return max([manifest.started, *(record.finished for record in records)])
