"""Which of the best trials go into the saved model, chosen on their out-of-fold scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

Members = tuple[int, ...]  # places among the candidates, which are ranked

CANDIDATES = 3
MOST_TREES = 5000  # of the merged booster, so that prediction stays quick


@dataclass(frozen=True)
class Mix:
    members: Members
    # For the reported score, each fold has the members that the other folds alone would choose.
    by_fold: list[Members]


def affordable(trees: Sequence[int], folds: int) -> list[Members]:
    """Return the sets of candidates whose fold models are few enough. The winner alone is one."""
    places = range(len(trees))
    sets = (members for size in places for members in combinations(places, size + 1))
    return [m for m in sets if m == (0,) or folds * sum(trees[i] for i in m) <= MOST_TREES]


def choose_mix(losses: Mapping[Members, Sequence[float]]) -> Mix:
    """Choose from each set's loss on each fold."""
    sets, table = list(losses), np.array(list(losses.values()))
    others = table.sum(axis=1, keepdims=True) - table
    return Mix(sets[table.sum(axis=1).argmin()], [sets[i] for i in others.argmin(axis=0)])


def folds_to_keep(trees: int, folds: int) -> int:
    """Return how many folds' models of so many trees are merged. Any two have seen every row."""
    return min(folds, max(2, MOST_TREES // trees))
