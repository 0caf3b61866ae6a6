"""Judge the defaults with plain XGBoost, on public tables that the suite does not have.

`python -m benchmarks.defaults choices|samplers` prints each variant's test loss, in percent above
the first's. A model is the mean of four folds' boosters.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import optuna
import pandas as pd
import xgboost as xgb

from benchmarks.contestant import loss
from benchmarks.suite import Public, split
from raytune_xgb.job.objectives import Metric
from raytune_xgb.runs.records import TrialConfig, TrialRecord
from raytune_xgb.search.growth import quick_space
from raytune_xgb.search.proposals import Proposer
from raytune_xgb.search.space import Space
from raytune_xgb.training.messages import Outcome
from raytune_xgb.training.scale import Scale

TABLES = [
    Public("modeldata", "attrition", "Attrition"),
    Public("modeldata", "mlc_churn", "churn"),
    Public("modeldata", "lending_club", "Class"),
    Public("modeldata", "Sacramento", "price"),
    Public("modeldata", "stackoverflow", "Salary"),
    Public("modeldata", "taxi", "tip"),
    Public("ISLR", "Wage", "logwage", "wage"),
    Public("lme4", "InstEval", "y", text="s d dept"),
    Public("mlmRev", "Exam", "normexam", "student", text="school"),
    Public("mosaicData", "SaratogaHouses", "price"),
    Public("nlme", "MathAchieve", "MathAch", text="School"),
]
SPACE = Space.of({}, is_search=True, has_categories=True, scale=Scale())
BASE = {"eta": 0.1, "max_depth": 5, "min_child_weight": 4, "subsample": 0.8, "lambda": 10}
BASE |= {"colsample_bynode": 0.5, "max_cat_threshold": 8, "nthread": 1} | SPACE.fixed
CHOICES = {
    "groups of 8": {},
    "groups of 2": {"max_cat_threshold": 2},
    "groups of 64": {"max_cat_threshold": 64},
    "one-hot": {"max_cat_to_onehot": 9999},
    "target encoding": {"encode": True},
    "256 categories": {"max_categories": 256},
    "patience 10": {"patience": 10},
    "patience 50": {"patience": 50},
    "eta 0.03": {"eta": 0.03},
} | {f"first trial {i}": trial for i, trial in enumerate(SPACE.first_trials(), 1)}


class Rows:
    def __init__(self, table):
        train, test = (part[:10_000] for part in split(table))
        self.x = pd.concat([train, test])
        y, place = self.x.pop(table.target), np.arange(len(self.x))
        self.is_binary = y.dtype.kind not in "if"
        self.y = np.asarray(y == y.iloc[0] if self.is_binary else (y - y.mean()) / y.std(), float)
        self.fold = np.where(place < len(train), place % 4, -1)

    def fit(self, fold, params, patience=20, max_categories=4096, encode=False):
        """Return a fold's validation loss, and its predictions of the test rows."""
        valid, test, x = self.fold == fold, self.fold < 0, self.x.copy()
        train = ~valid & ~test
        for name in x.select_dtypes(exclude="number"):
            text = x[name].astype(str)
            common = text.isin(text.value_counts().index[:max_categories])
            x[name] = text.where(common, "other").astype("category")
            if encode and x[name].nunique() > 4:
                x[name] = self.encoded(x[name].cat.codes.to_numpy(), train)
        train, valid, test = (
            xgb.DMatrix(x[rows], self.y[rows], enable_categorical=True, nthread=1)
            for rows in (train, valid, test)
        )
        params = BASE | params | ({"objective": "binary:logistic"} if self.is_binary else {})
        stopping = {"evals": [(valid, "")], "early_stopping_rounds": patience, "verbose_eval": 0}
        booster = xgb.train(params, train, 1000, **stopping)
        return booster.best_score, booster[: booster.best_iteration + 1].predict(test)

    def encoded(self, codes, train):
        """Return each category's smoothed mean target, out of fold for the training rows."""

        def means(rows):
            sums, counts = (np.bincount(codes, rows * each) for each in (self.y, 1))
            return ((sums + 10 * self.y[train].mean()) / (counts + 10))[codes]

        inner, values = np.arange(len(codes)) // 4 % 5, means(train)
        for i in range(5):
            values = np.where(train & (inner == i), means(train & (inner != i)), values)
        return values

    def test_loss(self, variant):
        names = variant.keys() & {"patience", "max_categories", "encode"}
        params = {name: value for name, value in variant.items() if name not in names}
        fits = [self.fit(fold, params, **{n: variant[n] for n in names}) for fold in range(4)]
        predictions = np.mean([predictions for _, predictions in fits], axis=0)
        return loss("logloss" if self.is_binary else "rmse", self.y[self.fold < 0], predictions)

    def search(self, sampler):
        """Return the best of 40 trials on one fold."""
        proposer = Proposer(quick_space(SPACE), [Metric("loss")], 0, SPACE.first_trials(), sampler)
        tried = []
        for number in range(40):
            config = TrialConfig(number, proposer.ask(number))
            tried.append((score := self.fit(0, config.params)[0], number, config.params))
            proposer.tell(TrialRecord(config, 0, 0, Outcome("complete", {"loss": score})))
        return min(tried)[2]


class LocalSteps(optuna.samplers.RandomSampler):
    """A random step from the best trial so far, of a fifth of each range."""

    def sample_independent(self, study, trial, param_name, param_distribution):
        domain = SPACE.searched[param_name]
        forth, back = (np.log, np.exp) if domain.log else (float, float)
        low, high = param_distribution.low, param_distribution.high
        step = self._rng.rng.normal(0, 0.2) * (forth(high) - forth(low))
        value = min(max(back(forth(study.best_params[param_name]) + step), low), high)
        return round(value) if domain.integer else value


def losses(table):
    rows, variants = Rows(table), CHOICES
    if sys.argv[1] == "samplers":
        samplers = {"tpe": "tpe", "random": "random", "local steps": LocalSteps(seed=0)}
        variants = {name: rows.search(sampler) for name, sampler in samplers.items()}
    return pd.Series({name: rows.test_loss(v) for name, v in variants.items()}, name=table.item)


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as threads:
        found = pd.DataFrame(threads.map(losses, TABLES))
    found = 100 * (found.div(found.iloc[:, 0], axis=0) - 1)
    print(pd.concat([found, found.agg(["mean", "median"])]).round(2).to_string())
