"""Turning a booster that splits on the store's codes into one that splits on raw values."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost as xgb

from raytune_xgb.model import Model
from raytune_xgb.model.booster import standalone_booster
from raytune_xgb.model.merging import add_to_margin, append_constant_round
from raytune_xgb.model.recoding import Document, send_with_missing, set_splits, split_categories
from raytune_xgb.store.encoding import Encoding
from raytune_xgb.training import dense
from raytune_xgb.training.assignment import FoldRows
from raytune_xgb.training.target_encoding import LevelSplits

Untrained = Mapping[int, np.ndarray]  # the categories that no training row had, by column

_FEW_CATEGORIES = 16
_BEYOND = np.finfo(np.float32).max


def decode(trained: bytes, encoding: Encoding, fold: FoldRows, intercept: float = 0) -> Model:
    """Return the model of a booster that was trained on `fold`."""
    return to_model(decoded_trees(trained, encoding, fold, intercept), encoding, fold.untrained)


def decoded_trees(trained: bytes, encoding: Encoding, fold: FoldRows, intercept: float) -> Document:
    """Return a booster's JSON, with splits on raw values."""
    document = json.loads(xgb.Booster(model_file=bytearray(trained)).save_raw("json"))
    learner = document["learner"]
    model = learner["gradient_booster"]["model"]
    middles = dense.missing_bins(encoding).tolist()
    for tree in model["trees"] if encoding.dense else ():
        dense.restore_missing(tree, middles)
    if encoding.bundles or encoding.kept is not None or encoding.leveled:
        learner["learner_model_param"]["num_feature"] = str(len(encoding.columns))
        kinds = np.where(encoding.categorical, "c", "q").tolist()
        learner["feature_types"] = kinds if "c" in kinds else []
        for tree in model["trees"]:
            _restore_columns(tree, encoding)
    bins = encoding.bins.tolist()
    levels = LevelSplits({column: fold.levels[column] for column in encoding.leveled})
    for tree in model["trees"]:
        _shrink_category_sets(tree, bins)
        if encoding.leveled:
            levels.restore(tree)
    _rewrite_thresholds(model["trees"], encoding)
    # In the trees themselves, since those of other folds, which know these codes, may join them.
    codes = {column: set(absent.tolist()) for column, absent in fold.untrained.items()}
    for tree in model["trees"] if codes else ():
        send_with_missing(tree, codes)
    if intercept:
        add_to_margin(model, [intercept])
    return document


def to_model(document: Document, encoding: Encoding, untrained: Untrained) -> Model:
    features = tuple(
        replace(column.feature, untrained=tuple(map(int, untrained.get(i, ()))))
        for i, column in enumerate(encoding.columns)
    )
    if encoding.target.center:
        # Added last, since float32 would round away every leaf that is added after it.
        document = append_constant_round(document, encoding.target.center)
    return Model(standalone_booster(document, features), features, encoding.target)


def _restore_columns(tree: dict[str, Any], encoding: Encoding) -> None:
    """Make each split one on the table's own column, which for a bundle is its category's."""
    firsts = np.array([run.start for run in encoding.matrix_columns])
    is_split = np.array(tree["left_children"]) >= 0
    columns = np.where(
        is_split, firsts.take(tree["split_indices"], mode="clip"), tree["split_indices"]
    )
    if encoding.bundles:  # and so no feature is a category
        for node, category in zip(tree["categories_nodes"], tree["categories"], strict=True):
            if is_split[node]:  # `gamma` can prune one back to a leaf
                columns[node] += category
                tree["split_conditions"][node] = 1.0
        tree["split_type"] = [0] * len(columns)
        tree |= {name: [] for name in tree if name.startswith("categories")}
    tree["split_indices"] = columns.tolist()
    tree["tree_param"]["num_feature"] = str(len(encoding.columns))


def _shrink_category_sets(tree: dict[str, Any], bins: list[int]) -> None:
    """Swap a split's sides where most categories go right, since only those are stored."""
    rights, lefts = dict(zip(tree["categories_nodes"], split_categories(tree), strict=True)), {}
    for node, right in rights.items():
        count = bins[tree["split_indices"][node]] if tree["left_children"][node] >= 0 else 0
        if _FEW_CATEGORIES < count < 2 * len(right):
            lefts[node] = set(range(count)) - right
    if lefts:
        set_splits(tree, rights, lefts)


def _rewrite_thresholds(trees: list[dict[str, Any]], encoding: Encoding) -> None:
    # A split of the missing from the present lies beyond every value, not just those seen.
    edges = (np.zeros(c.bins - 1) if c.edges is None else c.edges for c in encoding.columns)
    thresholds = [np.concatenate([[-_BEYOND], inner, [_BEYOND]]) for inner in edges]
    starts, lookup = np.cumsum([0, *map(len, thresholds)]), np.concatenate(thresholds)
    for tree in trees:
        conditions = np.array(tree["split_conditions"])
        is_numeric = (np.array(tree["left_children"]) >= 0) & (np.array(tree["split_type"]) == 0)
        columns = np.array(tree["split_indices"])[is_numeric]
        codes = np.ceil(conditions[is_numeric]).clip(0, encoding.bins[columns]).astype(int)
        conditions[is_numeric] = lookup[starts[columns] + codes]
        tree["split_conditions"] = conditions.tolist()
