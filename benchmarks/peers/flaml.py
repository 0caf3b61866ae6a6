"""FLAML's AutoML with only its XGBoost learners, given a budget in seconds."""

import json
import time

import numpy as np
from flaml import AutoML, tune
from sklearn.metrics import mean_poisson_deviance

from benchmarks.peers.entry import Entry, limits
from benchmarks.peers.frames import Frames

SPELLING = {"eta": "learning_rate", "alpha": "reg_alpha", "lambda": "reg_lambda"}
# XGBoost's defaults, but for the learning rate, which is FLAML's.
START = {"max_depth": 6, "eta": 0.1, "alpha": 0, "gamma": 0, "max_cat_threshold": 64}


def search(tables, seed, out, given):
    (table,) = tables
    frames = Frames(table)
    is_class = table.metric.endswith("logloss")
    options = {"task": "classification" if is_class else "regression"}
    options["metric"] = {"rmse": "rmse", "poisson-nloglik": poisson}.get(table.metric, "log_loss")
    options |= same_space(frames, seed) if "data" in frames.validation else own_defaults(table)
    x, y = frames.x, frames.y
    if frames.times is not None:
        order = np.argsort(frames.times, kind="stable")
        x, y, options["split_type"] = x.iloc[order].reset_index(drop=True), y[order], "time"
    automl, began, log = AutoML(), time.time(), out / "flaml.log"
    budget = given["deadline"] - began
    automl.fit(
        x,
        y,
        time_budget=budget,
        seed=seed,
        verbose=0,
        log_file_name=str(log),
        **options,
    )
    automl.model.estimator.save_model(out / f"{table.name}.ubj")

    def predict(path):
        x = frames.load(path)[0]
        if not is_class:
            return automl.predict(x)
        chances = automl.predict_proba(x)
        return chances[:, 1] if chances.shape[1] == 2 else chances

    records = [json.loads(line) for line in log.read_text().splitlines()]
    trace = [
        (began + r["wall_clock_time"], r["validation_loss"])
        for r in records
        if "validation_loss" in r
    ]
    return [Entry(predict, trace, {"params": automl.best_config})]


def poisson(x_val, y_val, estimator, *_, **__):
    return mean_poisson_deviance(y_val, estimator.predict(x_val)), {}


def own_defaults(table):
    learners = ["xgboost", "xgb_limitdepth"]
    objective = (
        {"objective": {"domain": table.objective}} if table.objective.startswith("count") else {}
    )
    return {"estimator_list": learners, "custom_hp": dict.fromkeys(learners, objective)}


def same_space(frames, seed):
    _, rounds, patience = limits(frames.table)
    ((_, valid),) = frames.folds(seed)
    space = {name: {"domain": None} for name in ("colsample_bylevel", "colsample_bytree")}
    fixed = {"n_estimators": rounds, "early_stopping_rounds": patience} | frames.params(seed)
    space |= {name: {"domain": value} for name, value in fixed.items() if name != "seed"}
    for name, r in frames.space.searched.items():
        kinds = ((tune.uniform, tune.loguniform), (tune.randint, tune.lograndint))
        domain = kinds[r.integer][r.log](r.low, r.high + r.integer)
        space[SPELLING.get(name, name)] = {
            "domain": domain,
            "init_value": r.nearest(START.get(name, 1)),
        }
    return {
        "estimator_list": ["xgb_limitdepth"],
        "custom_hp": {"xgb_limitdepth": space},
        "X_val": valid[0],
        "y_val": valid[1],
        "skip_transform": True,
        "fit_kwargs_by_estimator": {"xgb_limitdepth": {"eval_set": [valid], "verbose": False}},
    }
