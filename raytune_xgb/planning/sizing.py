"""Planning from numbers alone, to size a cluster before it is rented."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, ByteSize, Field

from raytune_xgb.errors import Error
from raytune_xgb.job import units
from raytune_xgb.job.base import Settings
from raytune_xgb.job.params import MOST_BINS
from raytune_xgb.job.validation import MOST_FOLDS, Validation, needs_refit
from raytune_xgb.planning.hardware import Hardware, rented
from raytune_xgb.planning.plan import Plan, make_plan
from raytune_xgb.planning.shape import Demand, FoldSize, Shape

Count = Annotated[int, BeforeValidator(units.count), Field(ge=1)]


class Sizing(Settings):
    """A table and a cluster. Cores, memory and GPUs are per node, and GPU memory per card."""

    rows: Count = Field(ge=100)
    columns: Count = Field(le=20_000)
    cores: Count
    memory: ByteSize = Field(gt=0)
    nodes: Count = Field(default=1, le=10_000)
    gpus: int = Field(default=0, ge=0, le=64)
    gpu_memory: ByteSize = ByteSize(0)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    folds: int = Field(default=1, ge=1, le=MOST_FOLDS)
    classes: int = Field(default=1, ge=1)
    bins: int = Field(default=255, ge=2, le=MOST_BINS)
    depth: int = Field(default=10, ge=1, le=31)
    holes: float = Field(default=0, ge=0, lt=1)
    trials: int = Field(default=50, ge=0)
    rounds: int = Field(default=1000, ge=1)

    def plan(self) -> Plan:
        if self.gpus and not self.gpu_memory:
            raise Error("With `gpus`, give `gpu_memory` too: that of one card, such as 16GB.")
        ones = np.ones(self.columns, int)
        outputs = self.classes if self.classes > 2 else 1
        shape = Shape(self.bins * ones, (1 - self.holes) * ones, ones < 0, self.depth, outputs)
        if self.folds == 1:
            valid = round(self.rows * Validation().holdout(self.rows))
            folds: tuple[FoldSize, ...] = (FoldSize(self.rows - valid, valid, "random"),)
        else:
            valid = int(self.rows * Validation(time="time", folds=self.folds).period_share)
            ends = range(self.folds, 0, -1)
            folds = tuple(FoldSize(self.rows - i * valid, valid, "in time") for i in ends)
        refit = self.folds > 1 or needs_refit(Validation(), self.rows)
        demand = Demand(shape, folds, self.rows, self.rows, self.trials, self.rounds, refit)
        demand = replace(demand, in_time=self.folds > 1, may_cut=True)
        nodes = rented(self.nodes, self.cores, self.memory, self.gpus, self.gpu_memory)
        return make_plan(demand, Hardware(nodes, self.device))
