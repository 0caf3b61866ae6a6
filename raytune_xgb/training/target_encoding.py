"""Giving XGBoost a column of many categories as a number: the level of their mean target.

XGBoost sorts a column's categories at every node, and routes rows through such a split slowly. With
one order for the whole fit, rounds are several times as fast and rare categories overfit less. A
split on a level is a split on a set of categories, so the saved model has only the table's columns.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import ray

from raytune_xgb.model.recoding import Document, set_splits, split_categories
from raytune_xgb.store.encoding import Encoding
from raytune_xgb.store.store import Slice, in_batches

# By column, a table with a row for each part and then one for rows that were not trained on. Each
# has a level for every category, and then one for a missing value.
Levels = Mapping[int, np.ndarray]

# A training row takes its level from the other parts, or trees would fit its own target. Thinning
# takes every few rows, which must not all be of one part, so this is a prime above its factors.
PARTS = 11
_ROWS_A_TASK = 2_000_000


def parts_of(slices: Sequence[Slice]) -> np.ndarray:
    """Return each training row's part. It follows from its place in its block, on any worker."""
    return np.concatenate([np.arange(piece.start, piece.stop) % PARTS for piece in slices])


def fit_levels(slices: Sequence[Slice], encoding: Encoding) -> Levels:
    """Return the levels of `encoding.leveled`, from a fold's training rows."""
    if not encoding.leveled:
        return {}
    shared = ray.put(encoding)
    tasks = [_moments.remote(batch, shared) for batch in in_batches(slices, _ROWS_A_TASK)]
    totals = ray.get(tasks.pop())
    while tasks:
        totals = [a + b for a, b in zip(totals, ray.get(tasks.pop()), strict=True)]
    pairs = zip(encoding.leveled, totals, strict=True)
    return {column: level_table(moments, encoding.levels(column)) for column, moments in pairs}


def level_table(moments: np.ndarray, count: int) -> np.ndarray:
    """Return one column's table of at most `count` levels, given sums by part and category."""
    weights, sums, squares, squared_weights = moments
    own, total = weights.sum(axis=0), weights.sum()
    mean = sums.sum() / total
    variance = squares.sum() / total - mean**2
    if not variance > 0:
        return np.zeros((PARTS + 1, len(own)), np.uint8)
    sums, unit = (sums - mean * weights) / np.sqrt(variance), squared_weights.sum() / total
    # Means are shrunk by the ratio of the variance within categories to that between them.
    between = np.sum(sums.sum(axis=0)[own > 0] ** 2 / own[own > 0] - unit)
    prior = total * unit / max(between, unit)
    others = [np.vstack([each.sum(axis=0) - each, each.sum(axis=0)]) for each in (sums, weights)]
    # Rounded, so that categories with the same rows tie whatever the order of the sums.
    means = (others[0] / (others[1] + prior)).round(9)

    values, inverse = np.unique(means[-1], return_inverse=True)
    below = np.cumsum(np.bincount(inverse, own))[:-1]
    # Midway between categories, so that a common one has the same level in every part.
    edges = (values[:-1] + values[1:]) / 2
    if len(edges) >= count:
        edges = edges[np.unique((below / total * (count - 1)).astype(int), return_index=True)[1]]
    return np.searchsorted(edges[1 - count :], means, "right").astype(np.uint8)


class LevelSplits:
    """Turns the splits on a fold's levels into splits on categories."""

    def __init__(self, levels: Levels) -> None:
        self._missing = {column: table[-1, -1] for column, table in levels.items()}
        self._ordered: dict[int, list[int]] = {}  # the categories by level
        self._starts: dict[int, list[int]] = {}  # of each level, among those
        for column, table in levels.items():
            own = table[-1, :-1]
            self._ordered[column] = np.argsort(own, kind="stable").tolist()
            self._starts[column] = np.searchsorted(np.sort(own), np.arange(257)).tolist()

    def restore(self, tree: Document) -> None:
        """Change a tree's splits.

        Each lists only the categories that can reach it, and only those of its smaller side.
        Otherwise a model would be many times as large.
        """
        sets = dict(zip(tree["categories_nodes"], split_categories(tree), strict=True))
        lefts = {}
        waiting = [(0, {column: (0, len(each)) for column, each in self._ordered.items()})]
        while waiting:
            node, spans = waiting.pop()
            left, right = tree["left_children"][node], tree["right_children"][node]
            if left < 0:
                continue
            if (column := tree["split_indices"][node]) not in spans:
                waiting += [(left, spans), (right, spans)]
                continue
            level, (start, stop) = math.ceil(tree["split_conditions"][node]), spans[column]
            cut = min(max(self._starts[column][min(max(level, 0), 256)], start), stop)
            if cut - start < stop - cut:
                lefts[node] = set(self._ordered[column][start:cut])
            else:
                sets[node] = set(self._ordered[column][cut:stop])
            tree["default_left"][node] = int(self._missing[column] < level)
            tree["split_type"][node] = 1
            waiting += [
                (left, spans | {column: (start, cut)}),
                (right, spans | {column: (cut, stop)}),
            ]
        set_splits(tree, sets, lefts)


@ray.remote
def _moments(slices: list[Slice], encoding: Encoding) -> list[np.ndarray]:
    """Sum each column's weights, weighted targets and squares of those, and squared weights."""
    totals = [np.zeros((4, PARTS, encoding.bins[j] + 1)) for j in encoding.leveled]
    for piece in slices:
        block, parts = piece.fetch(), parts_of([piece])
        columns, labels = block.columns(encoding), block.labels.astype(float)
        weights = block.info.get("weight", np.ones(len(block))).astype(float)
        terms = [weights, weights * labels, weights * labels**2, weights**2]
        for j, moments in zip(encoding.leveled, totals, strict=True):
            size = moments.shape[2]
            cells = parts * size + np.minimum(columns[j], size - 1)
            for moment, term in zip(moments, terms, strict=True):
                moment += np.bincount(cells, term, moment.size).reshape(moment.shape)
    return totals
