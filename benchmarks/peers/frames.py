"""A workload's tables as the pandas frames that the peers train on."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from benchmarks.peers.entry import space


def read(path):
    if (Path(path) / "_delta_log").exists():
        from deltalake import DeltaTable

        return DeltaTable(path).to_pyarrow_table()
    return pq.read_table(path)


class Frames:
    def __init__(self, table):
        self.table, self._categories = table, None
        self.validation = table.settings.get("validation", {})
        self.device = table.settings.get("cluster", {}).get("device", "cpu")
        self.x, self.y, self.times = self.load(table.data)

    def load(self, path):
        frame = read(path).to_pandas(split_blocks=True, self_destruct=True, date_as_object=False)
        y = frame.pop(self.table.target)
        y = (y == "Yes").astype(int) if pd.api.types.is_string_dtype(y) else y
        times = frame.pop(self.validation["time"]).to_numpy() if "time" in self.validation else None
        for name in frame.select_dtypes(["datetime", "datetimetz"]):
            frame[name] = frame[name].dt.as_unit("s").astype("int64")
        if self._categories is None:
            names = [
                *frame.select_dtypes(exclude="number"),
                *self.table.settings.get("categorical", ()),
            ]
            self._categories = {name: pd.Index(frame[name].dropna().unique()) for name in names}
        for name, known in self._categories.items():
            frame[name] = pd.Categorical.from_codes(known.get_indexer(frame[name]), known)
        return frame, y.to_numpy(), times

    @cached_property
    def space(self):
        return space(self.table, bool(self._categories))

    @property
    def needs_refit(self):
        return "data" not in self.validation

    def loss_params(self, seed):
        table = self.table
        params = {"objective": table.objective, "eval_metric": table.metric, "max_bin": 255}
        if table.objective.startswith("multi"):
            params["num_class"] = int(self.y.max()) + 1
        return params | {"seed": seed, "device": self.device}

    def params(self, seed):
        table, params = self.table, self.space.fixed | self.loss_params(seed)
        if monotone := table.settings.get("monotone"):
            params["monotone_constraints"] = tuple(monotone.get(name, 0) for name in self.x)
        return params

    def folds(self, seed):
        """Yield ((x, y), (x, y)) for training and validation, cut where raytune_xgb cuts."""
        if "data" in self.validation:
            yield (self.x, self.y), self.load(self.validation["data"])[:2]
            return
        if self.times is None:
            order, count = np.random.default_rng(seed).permutation(len(self.y)), 1
        else:
            order, count = np.argsort(self.times, kind="stable"), self.validation["folds"]
        step = len(order) // 5
        for end in range(len(order) - count * step, len(order) - step + 1, step):
            yield tuple(
                (self.x.iloc[rows], self.y[rows]) for rows in (order[:end], order[end : end + step])
            )
