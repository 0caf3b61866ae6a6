"""Giving missing values a bin of their own, in the middle, so that a CPU matrix stays dense.

One missing value anywhere makes XGBoost's CPU matrix twice as large and its rounds slower. The
price is that a numeric split can no longer choose the side of the missing values: they go with the
median. Lower rungs pay it, and the top rung only where a check finds that it costs no loss.
"""

from typing import Any

import numpy as np

from raytune_xgb.model.recoding import set_categories, split_categories
from raytune_xgb.store.encoding import Encoding


def missing_bins(encoding: Encoding) -> np.ndarray:
    """Return the bin that missing values take, in each of the matrix's columns."""
    return encoding.matrix_bins // 2


def filled(codes: np.ndarray, encoding: Encoding) -> np.ndarray:
    """Return a matrix's codes, by column, with the upper half moved up to make room for that."""
    middle = missing_bins(encoding).astype(codes.dtype)[:, None]
    moved = codes + (codes >= middle)
    np.copyto(moved, middle, where=codes == np.iinfo(codes.dtype).max)
    return moved


def restore_missing(tree: dict[str, Any], middles: list[int]) -> None:
    """Make a tree that was trained on filled codes take the store's own, and missing values."""
    for node, child in enumerate(tree["left_children"]):
        if child >= 0 and not tree["split_type"][node]:
            goes_left = middles[tree["split_indices"][node]] < tree["split_conditions"][node]
            tree["default_left"][node] = int(goes_left)
            tree["split_conditions"][node] -= goes_left
    sets = []
    for node, right in zip(tree["categories_nodes"], split_categories(tree), strict=True):
        is_split = tree["left_children"][node] >= 0  # `gamma` can prune one back to a leaf
        middle = middles[tree["split_indices"][node]] if is_split else 0
        tree["default_left"][node] = int(middle not in right)
        sets.append({code - (code > middle) for code in right - {middle}})
    set_categories(tree, sets)
