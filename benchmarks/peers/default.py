"""XGBoost's defaults, for 100 rounds."""

import xgboost as xgb

from benchmarks.peers.entry import Entry
from benchmarks.peers.expert import matrix, predictor
from benchmarks.peers.frames import Frames


def search(tables, seed, out, given):
    frames = Frames(*tables)
    booster = xgb.train(frames.loss_params(seed), matrix(frames.x, frames.y), 100)
    return [Entry(predictor(frames, booster))]
