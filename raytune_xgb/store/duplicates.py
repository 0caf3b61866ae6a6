"""Detection of duplicated rows, and fold assignment that keeps the copies of a row together.

A copy in the training rows lets a model memorize a validation row. Rows of a few discrete columns
also repeat, but they do so in new data too, and so are split like any other rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_SAMPLE_SIZE = 8192  # distinct rows
_FREQUENCY_SAMPLE_SIZE = 2048  # rows of each partition, from which value frequencies are estimated
_MIN_DUPLICATE_FRACTION = 0.01  # fewer copies bias a score by less than its noise
_CHANCE_FACTOR = 10  # by which the observed repeats must exceed those expected by chance
_MAX_RARE_CLASS_SIZE = 64  # distinct rows. Hashing alone spreads a larger class over all folds
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class RowHasher:
    """Hashes the rows of a partition, one float32 column at a time."""

    def __init__(self, row_count: int) -> None:
        self.feature_hashes = np.zeros(row_count, np.uint64)
        self.log_match_probability = 0.0  # of two rows, if the columns were independent

    def add_feature(self, values: np.ndarray) -> None:
        self.feature_hashes += values.view(np.uint32)
        self.feature_hashes *= _MULTIPLIER
        sample = values[:: 1 + len(values) // _FREQUENCY_SAMPLE_SIZE]
        counts = np.unique(sample, return_counts=True)[1]
        self.log_match_probability += np.log(_estimate_match_probability(counts))

    def hash_rows(self, labels: np.ndarray) -> np.ndarray:
        """Return a hash of each row's features and label."""
        return _mix(_mix(self.feature_hashes) + labels.view(np.uint32))


@dataclass(frozen=True)
class DuplicateSketch:
    """A bottom-k sample of a table's distinct rows, by the hash of their features.

    Every partition samples by the same hash, so the counts are over the whole table.
    """

    feature_hashes: np.ndarray
    labels: np.ndarray
    counts: np.ndarray
    row_count: int
    log_match_probability: float
    class_hashes: list[np.ndarray]  # the lowest row hashes of each class

    @classmethod
    def from_partition(
        cls, hasher: RowHasher, labels: np.ndarray, class_count: int
    ) -> "DuplicateSketch":
        entries = _select_lowest(_mix(hasher.feature_hashes), labels, np.ones(len(labels), int))
        row_hashes = hasher.hash_rows(labels)
        by_class = [_select_lowest_hashes(row_hashes[labels == i]) for i in range(class_count)]
        return cls(*entries, len(labels), hasher.log_match_probability, by_class)

    def __add__(self, other: "DuplicateSketch") -> "DuplicateSketch":
        names = ("feature_hashes", "labels", "counts")
        entries = _select_lowest(*(np.append(getattr(self, n), getattr(other, n)) for n in names))
        log_probability = np.average(
            [self.log_match_probability, other.log_match_probability],
            weights=[self.row_count, other.row_count],
        )
        merged = map(np.append, self.class_hashes, other.class_hashes)
        by_class = list(map(_select_lowest_hashes, merged))
        return DuplicateSketch(
            *entries, self.row_count + other.row_count, float(log_probability), by_class
        )

    def estimate_duplicate_fraction(self) -> float:
        """Return the fraction of rows that are surplus copies, or 0 if chance could cause them."""
        fraction = max(self._count_copies_by_features(), self._count_copies_by_label())
        fraction /= self.counts.sum()
        return float(fraction) if fraction >= _MIN_DUPLICATE_FRACTION else 0.0

    def list_rare_classes(self) -> tuple[tuple[int, ...], ...]:
        """Return the hashes of all distinct rows of each rare class."""
        rare = (hashes for hashes in self.class_hashes if len(hashes) <= _MAX_RARE_CLASS_SIZE)
        return tuple(tuple(hashes.tolist()) for hashes in rare)

    def _count_copies_by_features(self) -> int:
        """Count the sample's copies, provided that equal features are no coincidence."""
        groups = np.unique(self.feature_hashes, return_inverse=True)[1]
        group_sizes = np.bincount(groups, self.counts)[groups]
        is_included = group_sizes <= _get_max_copy_count(self.row_count)
        counts, group_sizes = self.counts[is_included], group_sizes[is_included]
        equal_pairs = np.sum(counts * (counts - 1))
        expected_pairs = counts.sum() * self.row_count * np.exp(self.log_match_probability)
        # Correlated columns repeat more than independent ones, but then with varying labels.
        conflicting_pairs = np.sum(counts * (group_sizes - counts))
        label_counts = np.bincount(np.unique(self.labels, return_inverse=True)[1], self.counts)
        expected_conflicts = equal_pairs * (1 - _estimate_match_probability(label_counts))
        is_chance = (
            equal_pairs < _CHANCE_FACTOR * expected_pairs
            or _CHANCE_FACTOR * conflicting_pairs >= expected_conflicts
        )
        return 0 if is_chance else int(np.sum(counts - 1))

    def _count_copies_by_label(self) -> int:
        """Count the sample's copies, provided that equal labels are no coincidence.

        Among rows with equal features, a discrete label is as often one step apart as equal.
        """
        gaps = np.diff(self.labels)[self.feature_hashes[1:] == self.feature_hashes[:-1]]
        if not len(gaps):
            return 0
        adjacent_fraction = np.mean(gaps < 1.5 * gaps.min())
        _, inverse, occurrences = np.unique(self.labels, return_inverse=True, return_counts=True)
        # A label that occurs with other features too, such as 0, is a point mass.
        is_included = occurrences[inverse] == 1
        counts = self.counts[is_included & (self.counts <= _get_max_copy_count(self.row_count))]
        is_chance = np.sum(counts > 1) <= _CHANCE_FACTOR * adjacent_fraction * len(self.counts)
        return 0 if is_chance else int(np.sum(counts - 1))


def rank_copies_together(
    row_hashes: np.ndarray,
    random_ranks: np.ndarray,
    rare_classes: Sequence[Sequence[int]],
    seed: int,
) -> np.ndarray:
    """Return pseudorandom ranks that are equal for equal `row_hashes`.

    The distinct rows of each of `rare_classes` get consecutive ranks, which stratifies them. A row
    that is too frequent to be a copy keeps its `random_ranks`, or it would unbalance the folds.
    """
    distinct, inverse, counts = np.unique(row_hashes, return_inverse=True, return_counts=True)
    keys = _mix(distinct + np.uint64(seed))
    ranks = (keys >> np.uint64(40)).astype(np.int64)
    for class_hashes in rare_classes:
        hashes = np.array(class_hashes, np.uint64)
        is_member = np.isin(distinct, hashes)
        class_keys = np.sort(_mix(hashes + np.uint64(seed)))
        ranks[is_member] = np.searchsorted(class_keys, keys[is_member])
    is_frequent = counts > _get_max_copy_count(len(row_hashes))
    return np.where(is_frequent[inverse], random_ranks, ranks[inverse])


def _get_max_copy_count(row_count: int) -> int:
    return max(20, row_count // 100)


def _estimate_match_probability(counts: np.ndarray) -> float:
    """Return the probability that two different rows are equal, given each value's count."""
    total = counts.sum()
    return float(max(np.sum(counts * (counts - 1)), 1) / max(total * (total - 1), 1))


def _select_lowest(
    hashes: np.ndarray, labels: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the lowest distinct pairs of hash and label in order, with their summed `counts`."""
    distinct = np.sort(hashes)
    distinct = distinct[np.append(True, distinct[1:] != distinct[:-1])]
    order = np.flatnonzero(hashes <= distinct[:_SAMPLE_SIZE][-1])
    order = order[np.lexsort((labels[order], hashes[order]))]
    hashes, labels = hashes[order], labels[order]
    is_first = np.append(True, (hashes[1:] != hashes[:-1]) | (labels[1:] != labels[:-1]))
    starts = np.flatnonzero(is_first)
    totals, kept = np.add.reduceat(counts[order], starts), starts[:_SAMPLE_SIZE]
    return hashes[kept], labels[kept], totals[:_SAMPLE_SIZE]


def _select_lowest_hashes(hashes: np.ndarray) -> np.ndarray:
    return np.unique(hashes)[: _MAX_RARE_CLASS_SIZE + 1].copy()


def _mix(hashes: np.ndarray) -> np.ndarray:
    """Return hashes of which every bit depends on every bit of `hashes`."""
    for _ in range(2):
        hashes = (hashes ^ (hashes >> np.uint64(32))) * _MULTIPLIER
    return hashes ^ (hashes >> np.uint64(32))
