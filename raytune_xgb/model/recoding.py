"""Storing categories in a booster, so that plain XGBoost re-codes a table's own to match them."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost as xgb

from raytune_xgb.columns import Feature

Document = dict[str, Any]  # a booster's JSON, or a part of it

_PARTS_KEPT = 256  # of `cats`, which every fold's model needs again
_MOST_GUARD_CODES = 4_000_000  # of one feature over all splits, at four bytes each in the file
_BY_NODE = (
    *("left_children", "right_children", "parents", "default_left", "split_indices"),
    *("split_conditions", "split_type", "base_weights", "loss_changes", "sum_hessian"),
)


def store_categories(model: Document, features: Sequence[Feature]) -> list[bool]:
    """Change a booster's `model`, and return which features XGBoost will now re-code."""
    missing_right = Counter(
        tree["split_indices"][node]
        for tree in model["trees"]
        for node in tree["categories_nodes"]
        if not tree["default_left"][node]
    )
    stored = [_stored(feature, missing_right[j]) for j, feature in enumerate(features)]
    like_missing = {}
    for j, (feature, values) in enumerate(zip(features, stored, strict=True)):
        guards = range(len(feature.categories or ()), 0 if values is None else len(values))
        if feature.untrained or guards:
            like_missing[j] = {*feature.untrained, *guards}
    if like_missing:
        for tree in model["trees"]:
            send_with_missing(tree, like_missing)
    if any(values is not None for values in stored):
        model["cats"] = _container(stored)
    return [values is not None for values in stored]


def _stored(feature: Feature, missing_right: int) -> pa.Array | None:
    """Return what to store: the categories and any guards, or None if XGBoost could mismatch."""
    names = feature.categories
    if not names or feature.type not in (None, "text", "integer") or "\0" in "".join(names):
        return None
    is_integer = feature.type == "integer"
    values: list[Any] = [int(name) if is_integer else name for name in names]
    if is_integer and not -(2**63) <= min(values) <= max(values) < 2**63:
        return None
    dtype = feature.dtype or ("int64" if is_integer else "string")
    if _matches_exactly():
        return pa.array(values, dtype)
    # XGBoost 3.2 takes an unknown category for the next known one in sorted order. A guard just
    # below each catches those instead, and is treated as missing, as `Model` treats them.
    if is_integer:
        guards: set[Any] = {value - 1 for value in values if value > np.iinfo(dtype).min}
    elif all(name.isascii() and not name.endswith("\1") for name in names):
        guards = {f"{name[:-1]}{chr(ord(name[-1]) - 1)}\x7f\x7f\x7f" for name in names if name}
    else:
        return None  # it also garbles pandas categories that are not ASCII
    guards -= set(values)
    if feature.pooled or len(guards) * missing_right > _MOST_GUARD_CODES:
        return None
    return pa.array([*values, *sorted(guards)], dtype)


@cache
def _matches_exactly() -> bool:
    """Whether this XGBoost reads pandas categories as UTF-8, and refuses an unknown one."""
    import pandas as pd

    booster = _stump(pd.DataFrame({"x": pd.Categorical(["z", "é"])}))
    try:
        booster.inplace_predict(pd.DataFrame({"x": pd.Categorical(["a"])}))
    except xgb.core.XGBoostError:
        return _container_in(booster)["enc"][0]["offsets"][-1] == len("zé".encode())
    return False


def _container(stored: Sequence[pa.Array | None]) -> Document:
    """Return `cats`. XGBoost writes each feature's part, since the layout differs by version."""
    parts = [
        _part(None, None) if values is None else _part(tuple(values.to_pylist()), values.type)
        for values in stored
    ]
    return {
        "enc": [encoded for encoded, _ in parts],
        "feature_segments": [0, *accumulate(len(order) for _, order in parts)],
        "sorted_idx": [index for _, order in parts for index in order],
    }


@lru_cache(_PARTS_KEPT)
def _part(values: tuple[Any, ...] | None, kind: pa.DataType | None) -> tuple[Document, list[int]]:
    import pandas as pd

    first: Any = [0.0]
    if values is not None:
        first = pd.Categorical.from_codes(
            [0], pa.array(values, kind).to_numpy(zero_copy_only=False)
        )
    # A table with no categories at all would get no container.
    container = _container_in(_stump(pd.DataFrame({"x": first, "other": pd.Categorical(["a"])})))
    return container["enc"][0], container["sorted_idx"][:-1]


def _stump(frame: Any) -> xgb.Booster:
    matrix = xgb.DMatrix(frame, np.zeros(len(frame)), enable_categorical=True, nthread=1)
    return xgb.train({"nthread": 1}, matrix, 1)


def _container_in(booster: xgb.Booster) -> Document:
    return json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["cats"]


def send_with_missing(tree: Document, codes: Mapping[int, set[int]]) -> None:
    """Make these codes of each feature go the way of missing values, at every split."""
    sets = split_categories(tree)
    for node, right in zip(tree["categories_nodes"], sets, strict=True):
        if tree["left_children"][node] >= 0:  # `gamma` can prune a split back to a leaf
            moved = codes.get(tree["split_indices"][node], set())
            (right.difference_update if tree["default_left"][node] else right.update)(moved)
    set_categories(tree, sets)


def set_splits(
    tree: Document, rights: Mapping[int, set[int]], lefts: Mapping[int, set[int]]
) -> None:
    """Give each category split its codes: those that go right, or else those that go left.

    XGBoost stores only the first kind, so a split of the second has its children exchanged.
    """
    sets = {**rights, **lefts}
    order = list(range(len(tree["left_children"])))  # each place's node
    for node in lefts:
        first, second = tree["left_children"][node], tree["right_children"][node]
        tree["default_left"][node] = 1 - tree["default_left"][node]
        order[first], order[second] = second, first
    if lefts:
        tree |= {name: [tree[name][node] for node in order] for name in _BY_NODE}
        # Swapping twice restores the order, so it also gives each node's new place.
        tree["parents"][1:] = [order[p] if 0 <= p < len(order) else p for p in tree["parents"][1:]]
    tree["categories_nodes"] = sorted(order[node] for node in sets)
    set_categories(tree, [sets[order[place]] for place in tree["categories_nodes"]])


def split_categories(tree: Document) -> list[set[int]]:
    """Return the codes that go right at each of a tree's `categories_nodes`."""
    spans = zip(tree["categories_segments"], tree["categories_sizes"], strict=True)
    return [set(tree["categories"][start : start + size]) for start, size in spans]


def set_categories(tree: Document, sets: Sequence[set[int]]) -> None:
    # XGBoost refuses an empty set, and no value has this code.
    members = [sorted(right or {2**17}) for right in sets]
    tree["categories"] = [code for codes in members for code in codes]
    tree["categories_sizes"] = [len(codes) for codes in members]
    tree["categories_segments"] = [0, *accumulate(tree["categories_sizes"])][:-1]
