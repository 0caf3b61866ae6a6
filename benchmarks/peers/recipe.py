"""The usual Ray recipe: every trial streams Ray Datasets into new matrices, and none is pruned."""

import os
import time

import numpy as np
import ray
import xgboost as xgb
from ray import tune
from ray.tune.search.optuna import OptunaSearch

from benchmarks.peers.entry import Entry, limits, space
from raytune_xgb.cluster.connection import connected

TRIALS_RUN = 2  # the cost is linear in trials, so the time is scaled up from these


class Batches(xgb.DataIter):
    def __init__(self, dataset, target):
        self.dataset, self.target, self.batches = dataset, target, None
        super().__init__()

    def reset(self):
        self.batches = None

    def next(self, input_data):
        self.batches = self.batches or iter(self.dataset.iter_batches(batch_size=250_000))
        batch = next(self.batches, None)
        if batch is not None:
            features = [values for name, values in batch.items() if name != self.target]
            input_data(data=np.stack(features, dtype="f4").T, label=batch[self.target])
        return batch is not None


def search(tables, seed, out, given):
    (table,) = tables
    trials, rounds, patience = limits(table)

    def train(config, train, valid):
        threads = {"nthread": os.cpu_count()}
        xgb.set_config(**threads)  # or Ray's OMP_NUM_THREADS would keep a trial on one core
        matrix = xgb.QuantileDMatrix(Batches(train, table.target), **threads)
        evals = [
            (xgb.QuantileDMatrix(Batches(valid, table.target), ref=matrix, **threads), "valid")
        ]
        booster = xgb.train(
            config | threads,
            matrix,
            rounds,
            evals=evals,
            early_stopping_rounds=patience,
            verbose_eval=False,
        )
        tune.report({"loss": booster.best_score})

    domains = {
        name: tune.randint(r.low, r.high + 1) if r.integer else tune.uniform(r.low, r.high)
        for name, r in space(table, False).searched.items()
    }
    with connected():
        paths = {"train": table.data, "valid": table.settings["validation"]["data"]}
        data = {name: ray.data.read_parquet(path).materialize() for name, path in paths.items()}
        began = time.time()
        searcher = OptunaSearch(metric="loss", mode="min", seed=seed)
        tune.Tuner(
            tune.with_parameters(train, **data),
            param_space=domains,
            tune_config=tune.TuneConfig(
                search_alg=searcher, num_samples=TRIALS_RUN, max_concurrent_trials=1
            ),
            run_config=tune.RunConfig(storage_path=str(out)),
        ).fit()
        projected = began + (time.time() - began) * trials / TRIALS_RUN
    return [Entry(None, details={"scaled_from": TRIALS_RUN}, saved_at=projected)]
