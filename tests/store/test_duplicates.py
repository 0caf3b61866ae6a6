"""Copies of a row are told apart from rows that repeat by chance."""

from functools import reduce
from operator import add

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raytune_xgb.store.duplicates import DuplicateSketch, RowHasher, rank_copies_together

ROW_COUNT = 3000


def generate_features(kind, rng):
    product = rng.integers(0, 400, ROW_COUNT)
    return {
        "continuous": rng.normal(size=(3, ROW_COUNT)),
        "many discrete": rng.integers(0, 4, (14, ROW_COUNT)),
        "few discrete": rng.integers(0, 8, (3, ROW_COUNT)),
        "two flags": rng.integers(0, 2, (2, ROW_COUNT)),
        "sparse flags": rng.random((30, ROW_COUNT)) < 0.03,
        "one-hot": np.vstack([np.eye(9)[rng.integers(0, 9, ROW_COUNT)].T for _ in range(3)]),
        "correlated": rng.normal(size=(5, 400))[:, product],
    }[kind].astype(np.float32)


def generate_labels(kind, features, rng):
    signal = np.sin(np.arange(1, len(features) + 1) @ features)
    noise = rng.normal(size=ROW_COUNT)
    return {
        "continuous": signal + noise,
        "binary": signal + noise > 0,
        "rare class": signal + noise > 2.3,
        "count": rng.poisson(np.exp(signal)),
        "rounded": np.round(5000 * signal + 2 * noise),
        "zero-inflated": np.maximum(signal + noise, 0),
        "deterministic": signal,
    }[kind].astype(np.float32)


def create_hasher(features):
    hasher = RowHasher(features.shape[1])
    for values in features:
        hasher.add_feature(np.ascontiguousarray(values))
    return hasher


def create_sketch(features, labels, partition_count=1, class_count=0):
    partitions = np.array_split(np.arange(len(labels)), partition_count)
    sketches = (
        DuplicateSketch.from_partition(create_hasher(features[:, rows]), labels[rows], class_count)
        for rows in partitions
    )
    return reduce(add, sketches)


NOISY_LABELS = ["continuous", "binary", "rare class", "count", "rounded", "zero-inflated"]
DISCRETE_FEATURES = ["few discrete", "two flags", "sparse flags", "one-hot"]


@pytest.mark.parametrize(
    ("feature_kind", "label_kind"),
    [
        *((f, y) for f in [*DISCRETE_FEATURES, "correlated"] for y in NOISY_LABELS),
        *((f, "deterministic") for f in DISCRETE_FEATURES),
    ],
)
@settings(max_examples=5)
@given(st.integers(0, 999), st.integers(1, 4))
def test_independent_rows_are_not_copies(feature_kind, label_kind, seed, partition_count):
    rng = np.random.default_rng(seed)
    features = generate_features(feature_kind, rng)
    sketch = create_sketch(features, generate_labels(label_kind, features, rng), partition_count)
    assert sketch.estimate_duplicate_fraction() == 0


@pytest.mark.parametrize(
    ("feature_kind", "label_kind"),
    [
        *((f, y) for f in ["continuous", "many discrete"] for y in NOISY_LABELS),
        *((f, "continuous") for f in ["few discrete", "one-hot", "correlated"]),
    ],
)
@settings(max_examples=5)
@given(st.integers(0, 999), st.integers(1, 4), st.sampled_from([300, 3000, 9000]))
def test_copies_are_counted_in_any_partition(
    feature_kind, label_kind, seed, partition_count, copy_count
):
    rng = np.random.default_rng(seed)
    features = generate_features(feature_kind, rng)
    labels = generate_labels(label_kind, features, rng)
    rows = np.append(np.arange(ROW_COUNT), rng.integers(0, ROW_COUNT, copy_count))
    sketch = create_sketch(features[:, rows], labels[rows], partition_count)
    assert sketch.estimate_duplicate_fraction() == pytest.approx(copy_count / len(rows), abs=0.01)


@given(st.integers(0, 999))
def test_copies_share_a_fold_and_a_rare_class_is_stratified(seed):
    rng = np.random.default_rng(seed)
    features = np.tile(rng.normal(size=(2, 500)).astype(np.float32), 3)
    labels = np.tile(np.arange(500) < 10, 3).astype(np.float32)
    rare_classes = create_sketch(features, labels, 3, class_count=2).list_rare_classes()
    row_hashes = create_hasher(features).hash_rows(labels)
    folds = rank_copies_together(row_hashes, np.arange(1500), rare_classes, seed) % 5
    assert np.array_equal(folds, np.tile(folds[:500], 3))
    assert np.bincount(folds[:10]).tolist() == [2] * 5
    assert np.bincount(folds).min() > 180


def test_a_frequent_row_is_spread_over_the_folds():
    row_hashes = np.append(np.zeros(500, np.uint64), np.arange(1, 501, dtype=np.uint64))
    folds = rank_copies_together(row_hashes, np.arange(1000), (), seed=0) % 5
    assert np.bincount(folds[:500]).tolist() == [100] * 5
