"""Building a store and its matrices without a search."""

from itertools import repeat

import numpy as np

from raytune_xgb.driver.open_job import OpenTables
from raytune_xgb.job import Job
from raytune_xgb.store.blocks import Block
from raytune_xgb.store.store import build_store
from raytune_xgb.training.assignment import Assignment, FoldRows
from raytune_xgb.training.boosting import Boosting
from raytune_xgb.training.decoding import decode
from raytune_xgb.training.matrices import build_matrices
from raytune_xgb.training.messages import Fit


def problem_of(data, target, **settings):
    return OpenTables.of(Job(data=data, target=target, **settings)).problem()


def profile_of(data, target, **settings):
    return problem_of(data, target, **settings).profile


def store_of(data, target, bundle=False, **settings):
    return build_store(profile_of(data, target, **settings), bundle)


def rows_of(store, segments, share=1.0):
    return Block.join([piece.fetch() for piece in store.slices(segments, share)])


def ids(block):
    """The rows of a table whose target is its row number."""
    return np.sort(block.labels).astype(int).tolist()


def fit_here(data, target, trial=0, **settings):
    """Train one of a job's first trials on its first fold, in this process."""
    problem = problem_of(data, target, **settings)
    store, job = build_store(problem.profile), problem.job
    fold = store.split.folds[0]
    rows = FoldRows(store.slices(fold.train), store.slices(fold.valid))
    assignment = Assignment(
        store.encoding,
        problem.profile.metrics,
        [rows],
        job.max_bin,
        10**6,
        scale=problem.space.scale,
    )
    params = problem.fixed_params | problem.space.first_trials()[trial]
    fit = Fit("fit", "matrices", params, job.rounds, job.patience)
    boosting = Boosting(fit, assignment, build_matrices(assignment, "cpu", 1), params)
    for _ in boosting.run(repeat(1)):
        pass
    return decode(boosting.boosters()[0], store.encoding, rows)
