"""Joining boosters into one plain booster, whose margin is the mean of theirs."""

import json
from collections.abc import Sequence

import numpy as np
import xgboost as xgb

from raytune_xgb.model.recoding import Document


def merged(documents: Sequence[Document]) -> Document:
    """Return one booster's JSON from several, which are left as they are."""
    trees: list[Document] = []
    outputs, starts = [], [0]
    for model in map(_model, documents):
        starts += [len(trees) + start for start in model["iteration_indptr"][1:]]
        outputs += model["tree_info"]
        trees += [_scaled(tree, 1 / len(documents)) for tree in model["trees"]]
    document = _with_trees(documents[0], trees, outputs, starts)
    intercepts = np.array(list(map(_intercept, documents)))
    add_to_margin(_model(document), intercepts.mean(axis=0) - intercepts[0])
    return document


def add_to_margin(model: Document, amounts: Sequence[float] | np.ndarray) -> None:
    """Add an amount to each output, through the leaves of its first tree."""
    for output, amount in enumerate(amounts):
        tree = model["trees"][model["tree_info"].index(output)]
        is_leaf = np.array(tree["left_children"]) < 0
        tree["split_conditions"] = (tree["split_conditions"] + amount * is_leaf).tolist()


def append_constant_round(document: Document, amount: float) -> Document:
    """Return a copy with one more round, whose trees are one leaf that adds `amount`."""
    model = _model(document)
    first = model["trees"][0]
    leaf = {
        name: [] if name.startswith("categories") else values[:1]
        for name, values in first.items()
        if isinstance(values, list)
    }
    leaf |= {"left_children": [-1], "right_children": [-1], "split_conditions": [amount]}
    leaf |= {"split_type": [0], "split_indices": [0], "loss_changes": [0.0]}
    leaf["tree_param"] = first["tree_param"] | {"num_nodes": "1", "num_deleted": "0"}
    outputs = sorted(set(model["tree_info"]))
    trees = [*model["trees"], *[leaf] * len(outputs)]
    starts = [*model["iteration_indptr"], len(trees)]
    return _with_trees(document, trees, model["tree_info"] + outputs, starts)


def _scaled(tree: Document, share: float) -> Document:
    # A leaf's value is kept where a split has its condition.
    nodes = zip(tree["split_conditions"], tree["left_children"], strict=True)
    return tree | {
        "split_conditions": [value * share if child < 0 else value for value, child in nodes],
        "loss_changes": [gain * share for gain in tree["loss_changes"]],
    }


def _intercept(document: Document) -> np.ndarray:
    """Return the margin with no tree. Versions of XGBoost store it under different links."""
    model = _model(document)
    # XGBoost applies no link while a booster has no tree, so one round stays, with leaves of 0.
    count = model["iteration_indptr"][1]
    trees = [_scaled(tree, 0) for tree in model["trees"][:count]]
    content = json.dumps(_with_trees(document, trees, model["tree_info"][:count], [0, count]))
    booster = xgb.Booster(model_file=bytearray(content.encode()))
    row = np.zeros((1, booster.num_features()), np.float32)
    return booster.inplace_predict(row, predict_type="margin").reshape(-1).astype(float)


def _model(document: Document) -> Document:
    return document["learner"]["gradient_booster"]["model"]


def _with_trees(
    document: Document, trees: list[Document], outputs: list[int], starts: list[int]
) -> Document:
    """Return a copy with other trees, given each one's output and each round's first tree."""
    learner, model = document["learner"], _model(document)
    model = model | {
        "gbtree_model_param": model["gbtree_model_param"] | {"num_trees": str(len(trees))},
        "iteration_indptr": starts,
        "tree_info": outputs,
        "trees": [tree | {"id": number} for number, tree in enumerate(trees)],
    }
    booster = learner["gradient_booster"] | {"model": model}
    return document | {"learner": learner | {"gradient_booster": booster}}
