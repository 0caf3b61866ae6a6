"""Training a model on one piece of a table, with no Ray."""

import numpy as np
import xgboost as xgb

from raytune_xgb.job import Job
from raytune_xgb.sources.opening import open_source
from raytune_xgb.store import checks, data_profile
from raytune_xgb.store.encoding import Encoding
from raytune_xgb.store.piece_profile import profile_piece
from raytune_xgb.store.roles import assign_roles
from raytune_xgb.store.selection import Selection
from raytune_xgb.training.assignment import FoldRows
from raytune_xgb.training.decoding import decode


def model_of(data, target="y", rows=slice(None), rounds=20, **settings):
    """The columns are chosen from the whole table, and the trees are grown on `rows` of it."""
    job, source = Job(data=data, target=target, **settings), open_source(data)
    roles, (piece,) = assign_roles(job, source), source.pieces()
    labels, profile = profile_piece(piece, Selection(target), roles, job.max_bin, 1.0)
    columns = tuple(
        data_profile._column(job, source.schema.field(name), found, False)
        for name, found in zip(roles.features, profile.features, strict=True)
    )
    goal, objective = checks.infer_target(job, source.schema.field(target).type, labels)
    encoding, table = Encoding(columns, goal, None, job.max_bin), piece.read(source.schema.names)
    codes = np.column_stack([c.encode(table[c.feature.name]) for c in columns])[rows]
    matrix = xgb.DMatrix(
        codes,
        goal.values(table[target])[rows],
        missing=255,
        feature_types=["c" if is_category else "q" for is_category in encoding.categorical],
        enable_categorical=True,
    )
    params = {"objective": objective.name, "eta": 0.8, "lambda": 0, "nthread": 1} | job.params
    if objective.task == "multiclass":
        params["num_class"] = len(goal.classes)
    untrained = {
        j: np.setdiff1d(np.arange(encoding.bins[j]), codes[:, j])
        for j in np.flatnonzero(encoding.categorical)
    }
    return decode(
        xgb.train(params, matrix, rounds).save_raw(), encoding, FoldRows([], [], untrained)
    )
