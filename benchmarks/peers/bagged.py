"""Three fixed settings on five folds, mixed by out-of-fold loss."""

from itertools import combinations_with_replacement

import numpy as np
import xgboost as xgb

from benchmarks.contestant import loss
from benchmarks.peers.entry import Entry
from benchmarks.peers.frames import Frames

SHARED = {"eta": 0.05, "subsample": 0.8, "colsample_bynode": 0.5, "max_cat_to_onehot": 4}
SETTINGS = (
    {"max_depth": 4, "min_child_weight": 8, "lambda": 30, "max_cat_threshold": 4},
    {"max_depth": 6, "min_child_weight": 2, "lambda": 3, "max_cat_threshold": 16},
    {"max_depth": 8, "min_child_weight": 30, "lambda": 30, "max_cat_threshold": 8},
)


def search(tables, seed, out, given):
    (table,) = tables
    frames = Frames(table)
    whole = xgb.DMatrix(frames.x, frames.y, enable_categorical=True)
    held = np.array_split(np.random.default_rng(seed).permutation(len(frames.y)), 5)
    folds = [(whole.slice(np.setdiff1d(np.arange(len(frames.y)), h)), whole.slice(h)) for h in held]
    stop = {"verbose_eval": False, "early_stopping_rounds": 20}
    boosters, out_of_fold = [], []
    for setting in SETTINGS:
        params = frames.loss_params(seed) | SHARED | setting
        fits = [
            xgb.train(params, train, 1000, evals=[(valid, "")], **stop) for train, valid in folds
        ]
        boosters.append([fit[: fit.best_iteration + 1] for fit in fits])
        pairs = zip(boosters[-1], folds, strict=True)
        out_of_fold.append(np.concatenate([fit.predict(valid) for fit, (_, valid) in pairs]))
    y, out_of_fold = frames.y[np.concatenate(held)], np.array(out_of_fold)
    mixes = map(list, combinations_with_replacement(range(len(SETTINGS)), 6))
    mix = min(mixes, key=lambda mix: loss(table.metric, y, out_of_fold[mix].mean(axis=0)))

    def predict(path):
        x = frames.load(path)[0]
        each = np.array([[fit.inplace_predict(x) for fit in fits] for fits in boosters])
        return each[mix].mean(axis=(0, 1))

    return [Entry(predict)]
