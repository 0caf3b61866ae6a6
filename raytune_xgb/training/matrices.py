"""Streaming slices of the store into XGBoost's matrices.

XGBoost is given the codes themselves, so nothing is decoded and a batch is one byte a cell. Its
trees then split on bin numbers, which `decoding.py` turns back into raw values.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xgboost as xgb

from raytune_xgb.errors import Error
from raytune_xgb.store.encoding import Encoding
from raytune_xgb.training import cuda, dense
from raytune_xgb.training.assignment import Assignment, FoldRows
from raytune_xgb.training.batches import Batch, assembled, missing_code
from raytune_xgb.training.pages import new_pages_folder
from raytune_xgb.training.scoring import Truth


@dataclass(frozen=True)
class Matrices:
    train: xgb.DMatrix
    valid: xgb.DMatrix | None
    truth: Truth | None  # of the validation rows, where a metric is computed outside XGBoost
    pages: tempfile.TemporaryDirectory | None


def build_matrices(assignment: Assignment, device: str, threads: int) -> list[Matrices]:
    encoding = assignment.encoding
    max_bin = encoding.max_bin + encoding.dense
    options = _options(encoding) | {"nthread": threads}
    # Always on the CPU: a GPU's sketch samples rows before it drops duplicates, and loses cuts.
    reference = xgb.QuantileDMatrix(
        _reference_rows(encoding, assignment.bins),
        feature_types=_feature_types(encoding),
        max_bin=max_bin,
        **options,
    )
    # A Python metric may take no weights.
    scoring = assignment
    if not all(metric.takes_weights for metric in assignment.metrics):
        scoring = replace(assignment, thinning=None)
    pages = new_pages_folder() if assignment.paged else None
    kind = xgb.ExtMemQuantileDMatrix if pages else xgb.QuantileDMatrix
    if pages and device == "cuda":
        # Left to itself, XGBoost keeps as many pages on the card as its whole memory suggests.
        options["cache_host_ratio"] = 1.0

    def build(read: Callable[[], Iterator[Batch]], name: str) -> xgb.DMatrix:
        prefix = f"{pages.name}/{name}" if pages else None
        batches = _Iterator(read, _feature_types(encoding), device, prefix, assignment.page_bytes)
        matrix = kind(batches, ref=reference, max_bin=max_bin, **options)
        # The iterator is in a reference cycle, which must not keep the blocks past their release.
        del batches.read
        # Asking a paged matrix for its cuts would load pages that the plan has no room for.
        _check_cuts(reference if pages else matrix, encoding, assignment.bins)
        return matrix

    def build_validation(fold: FoldRows, name: str) -> xgb.DMatrix:
        if assignment.plain_validation:
            return plain_matrix(scoring, fold, threads)
        return build(partial(assembled, scoring, fold, is_training=False), name)

    def build_fold(fold: FoldRows, number: int) -> Matrices:
        train = build(partial(assembled, assignment, fold, is_training=True), f"train{number}")
        valid = build_validation(fold, f"valid{number}") if fold.valid else None
        truth = None
        if valid is not None and not all(metric.additive for metric in assignment.metrics):
            rows = valid.num_row() - assignment.complete_row
            is_weighted = encoding.weight or scoring.thinning
            truth = Truth(
                valid.get_label()[:rows], valid.get_weight()[:rows] if is_weighted else None
            )
        return Matrices(train, valid, truth, pages)

    folds = [build_fold(fold, number) for number, fold in enumerate(assignment.folds)]
    if device == "cuda" and assignment.shared:
        for matrix in (m for fold in folds for m in (fold.train, fold.valid) if m is not None):
            _prepare_for_sharing(matrix, max_bin)
    return folds


def plain_matrix(assignment: Assignment, fold: FoldRows, threads: int = -1) -> xgb.DMatrix:
    """Return a fold's validation rows in one piece."""
    rows, encoding = sum(piece.rows for piece in fold.valid), assignment.encoding
    (batch,) = assembled(assignment, fold, is_training=False, batch_rows=rows)
    return create_plain_matrix(batch, encoding, threads)


def create_plain_matrix(batch: Batch, encoding: Encoding, threads: int = -1) -> xgb.DMatrix:
    types = _feature_types(encoding)
    return xgb.DMatrix(**batch, feature_types=types, nthread=threads, **_options(encoding))


def _options(encoding: Encoding) -> dict[str, Any]:
    missing = np.nan if encoding.dense else missing_code(encoding)
    return {"missing": missing, "enable_categorical": True}


def _prepare_for_sharing(matrix: xgb.DMatrix, max_bin: int) -> None:
    """Copy labels, weights and cuts between host and card now: on first use, trials would race."""
    xgb.train({"device": "cuda", "max_bin": max_bin, "max_depth": 1}, matrix, 1)
    matrix.get_label()
    matrix.get_weight()


def _check_cuts(matrix: xgb.DMatrix, encoding: Encoding, bins: int) -> None:
    """Refuse a matrix with merged bins, which would train a worse model with no other sign."""
    # A numeric column's cuts begin with its lower bound.
    found = np.diff(matrix.get_quantile_cut()[0]).astype(int) - ~encoding.matrix_categorical
    expected = (encoding.matrix_bins - 1) // _code_steps(encoding, bins) + 1 + encoding.dense
    if len(short := np.flatnonzero(found < expected)):
        raise Error(
            f"XGBoost {xgb.__version__} made {found[short[0]]} bins of a column's "
            f"{expected[short[0]]}, which would give a worse model. Try another version of it."
        )


def _feature_types(encoding: Encoding) -> list[str] | None:
    categorical = encoding.matrix_categorical
    return np.where(categorical, "c", "q").tolist() if categorical.any() else None


def _code_steps(encoding: Encoding, bins: int) -> np.ndarray:
    """Return how many codes of each column share one of at most `bins` bins."""
    return np.where(encoding.matrix_categorical, 1, -(-encoding.matrix_bins // bins))


def _reference_rows(encoding: Encoding, bins: int) -> np.ndarray:
    """Return rows that make XGBoost cut at every code, or at every few for fewer `bins`."""
    steps = _code_steps(encoding, bins)
    last = (encoding.matrix_bins - 1) // steps
    dtype = np.min_scalar_type(missing_code(encoding))
    rows = np.arange(last.max() + 1, dtype=dtype)[:, None]
    rows = np.minimum(rows, last.astype(dtype)) * steps.astype(dtype)
    if not encoding.dense:
        return rows
    middle = dense.missing_bins(encoding).astype(dtype)
    around = [np.full_like(middle, missing_code(encoding)), middle]
    return dense.filled(np.vstack([rows, *around]).T, encoding).T


class _Iterator(xgb.DataIter):
    def __init__(
        self,
        read: Callable[[], Iterator[Batch]],
        feature_types: list[str] | None,
        device: str,
        cache_prefix: str | None,
        page_bytes: int | None,
    ) -> None:
        self.read, self._feature_types = read, feature_types
        self._is_for_card = device == "cuda"
        self._pending: Iterator[Batch] | None = None
        super().__init__(cache_prefix, on_host=self._is_for_card, min_cache_page_bytes=page_bytes)

    def reset(self) -> None:
        self._pending = None

    def next(self, input_data: Callable[..., None]) -> bool:
        self._pending = self._pending or self.read()
        batch = next(self._pending, None)
        if batch is None:
            return False
        if self._is_for_card:
            batch = {name: cuda.to_card(array) for name, array in batch.items()}
        input_data(**batch, feature_types=self._feature_types)
        return True
