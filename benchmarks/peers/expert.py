"""A specialist's script: one process, matrices built once, TPE with successive halving."""

import time

import numpy as np
import optuna
import xgboost as xgb

from benchmarks.peers.entry import Entry, limits
from benchmarks.peers.frames import Frames


def search(tables, seed, out, given):
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return [search_one(table, seed, out) for table in tables]


def matrix(x, y, ref=None, device="cpu"):
    if device == "cuda":
        import cupy

        x = cupy.asarray(x.to_numpy(np.float32))
    return xgb.QuantileDMatrix(x, y, ref=ref, max_bin=255, enable_categorical=True)


def validation(x, y, train, device):
    """A CPU scores a plain matrix three times as fast, but that is too large for many rows."""
    if device == "cpu" and len(y) <= 250_000:
        return xgb.DMatrix(x, y, enable_categorical=True)
    return matrix(x, y, train, device)


def predictor(frames, booster):
    return lambda path: booster.inplace_predict(frames.load(path)[0])


def search_one(table, seed, out):
    frames, (trials, rounds, patience) = Frames(table), limits(table)
    device = frames.device
    folds = [
        (train := matrix(*a, None, device), validation(*b, train, device))
        for a, b in frames.folds(seed)
    ]
    space, best, trace = frames.space.searched, {"loss": np.inf}, []

    def objective(trial):
        params = frames.params(seed)
        for name, r in space.items():
            suggest = trial.suggest_int if r.integer else trial.suggest_float
            params[name] = suggest(name, r.low, r.high, log=r.log)
        boosters, curve = [xgb.Booster(params, fold) for fold in folds], []
        for done in range(1, rounds + 1):
            losses = []
            for booster, (train, valid) in zip(boosters, folds, strict=True):
                booster.update(train, done - 1)
                losses.append(float(booster.eval(valid).rpartition(":")[2]))
            curve.append(np.mean(losses))
            if done - np.argmin(curve) > patience:
                break
            if done % 5 == 0:
                trial.report(curve[-1], done)
                if trial.should_prune():
                    raise optuna.TrialPruned
        trace.append((time.time(), min(curve)))
        if min(curve) < best["loss"]:
            kept = int(np.argmin(curve)) + 1
            best.update(loss=min(curve), params=params, rounds=kept, booster=boosters[-1][:kept])
        return min(curve)

    pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=5, reduction_factor=3)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    study.optimize(objective, trials)
    booster = best.pop("booster")
    if frames.needs_refit:
        booster = xgb.train(best["params"], matrix(frames.x, frames.y), best["rounds"])
    booster.save_model(out / f"{table.name}.ubj")
    return Entry(predictor(frames, booster), trace, best)
