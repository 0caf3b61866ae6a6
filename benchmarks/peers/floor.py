"""No search: read the table, build the matrix, and fit raytune_xgb's winner once."""

import xgboost as xgb

from benchmarks.peers.entry import Entry
from benchmarks.peers.expert import matrix, predictor
from benchmarks.peers.frames import Frames


def search(tables, seed, out, given):
    entries = []
    for table, winner in zip(tables, given["winners"], strict=True):
        frames = Frames(table)
        booster = xgb.train(winner["params"], matrix(frames.x, frames.y), winner["rounds"])
        booster.save_model(out / f"{table.name}.ubj")
        entries.append(Entry(predictor(frames, booster)))
    return entries
