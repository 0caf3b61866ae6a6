"""The residual test: what dropped features, and the forms of a date, add to the kept features.

Each half of a sample trains a base model on the kept features. Short fits on the base model's
pseudo-residuals are then scored on rows that they did not train on.
"""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import xgboost as xgb

from raytune_xgb.job.params import CATEGORY_GROUP_PARAMS
from raytune_xgb.training.batches import Batch
from raytune_xgb.training.boosting import get_total_gains, select_custom_objective
from raytune_xgb.training.gradients import compute_pseudo_residuals
from raytune_xgb.training.messages import DateForms, ResidualTestResult
from raytune_xgb.training.residual_sample import ResidualSample

_BIN_COUNT = 16  # of a numeric column, besides its first, its last and one for missing values
_BASE_PARAMS, _BASE_ROUNDS = {"max_depth": 5, "eta": 0.4, "max_cat_threshold": 16}, 25
_RESIDUAL_PARAMS = {"max_depth": 4, "eta": 0.3, "lambda": 30, "base_score": 0}
_RESIDUAL_ROUNDS = 30
_MAX_OUTPUTS = 10  # the most frequent classes, whose residuals are fitted
_GROUP_SIZE = 256  # dropped columns in one fit
_PARTNER_COUNT = 64  # the strongest kept columns, with which dropped ones can interact
_CONTRIBUTION_CELLS = 2**22  # that are computed at once
_FORECAST_PARAMS = _RESIDUAL_PARAMS | {"colsample_bynode": 0.7}
_FORECAST_ROWS, _FORECAST_ROUNDS, _FORECAST_PARTNER_COUNT = 20_000, 15, 4
# The fraction of the rows after each origin. Most origins are recent, where a change matters most.
_ORIGINS = (0.6, 0.4, 0.2, 0.12, 0.07, 0.04, 0.02, 0.01, 0.005)
_HORIZON = 0.2  # the largest fraction of the rows on which one origin is scored


@dataclass(frozen=True)
class _BaseModel:
    training_rows: np.ndarray
    held_out_rows: np.ndarray
    residuals: np.ndarray  # by row and output, on all rows
    ranked_columns: list[int]  # by gain


def run_residual_test(
    sample: ResidualSample,
    params: Mapping[str, Any],
    kept: Sequence[int],
    date_forms: DateForms | None,
) -> ResidualTestResult:
    """Test the columns that are not `kept`, and the subsets of `date_forms`.

    Args:
        sample: The rows.
        params: The objective's parameters, as the search's boosters are given them.
        kept: The matrix columns that feature selection chose, with those of `date_forms`.
        date_forms: The columns of the time that orders the rows, if that is a feature.
    """
    with ThreadPoolExecutor(2) as threads:
        test = _ResidualTest(sample, params, date_forms, threads)
        base_models = test.fit_base_models(kept)
        dropped = sorted(set(range(len(sample.encoding.matrix_bins))) - set(kept))
        z_scores, untested = test.score_dropped_columns(base_models, dropped)
        forecast_losses = test.score_date_forms(base_models) if date_forms else {}
    return ResidualTestResult(len(test.labels), z_scores, untested, forecast_losses)


class _ResidualTest:
    def __init__(
        self,
        sample: ResidualSample,
        params: Mapping[str, Any],
        date_forms: DateForms | None,
        threads: ThreadPoolExecutor,
    ) -> None:
        self._sample, self._threads = sample, threads
        # Constraints name columns by index, and `max_bin` must agree with the matrices here.
        excluded = (
            "monotone_constraints",
            "interaction_constraints",
            "max_bin",
            "num_parallel_tree",
        )
        self._params = {name: value for name, value in params.items() if name not in excluded}
        self._form_columns = [date_forms.timestamp, *date_forms.parts] if date_forms else []
        self.labels = sample.info["label"]
        weights = sample.info.get("weight", np.ones(len(self.labels), np.float32))
        self._weights = weights / (weights.mean() or 1)
        self._blocks = sample.read_time_blocks(date_forms)  # so that no day is in both halves
        self._shared_params = {
            "nthread": max(1, (os.cpu_count() or 1) // 2),
            "seed": params.get("seed", 0),
            **CATEGORY_GROUP_PARAMS,
            "verbosity": 0,
        }

    def fit_base_models(self, kept: Sequence[int]) -> list[_BaseModel]:
        """Train a model on each half of the rows, without the date forms that are under test."""
        columns = [column for column in kept if column not in self._form_columns]
        codes, types = self._read_coarse_codes(columns)
        params = self._params | _BASE_PARAMS | self._shared_params
        objective = select_custom_objective(self._sample.assignment)
        info = self._sample.info

        def fit_half(parity: int) -> _BaseModel:
            is_training = self._blocks % 2 == parity
            rows = np.flatnonzero(is_training)
            half_info = {name: values[rows] for name, values in info.items()}
            matrix = self._create_matrix(codes[rows], types, half_info)
            booster = xgb.train(params, matrix, _BASE_ROUNDS, obj=objective)
            margins = booster.inplace_predict(
                codes, predict_type="margin", base_margin=info.get("base_margin")
            )
            if objective:
                gradients = objective(margins, xgb.DMatrix(codes[:, :1], self.labels))[0]
                residuals = -gradients[:, None]
            else:
                residuals = compute_pseudo_residuals(params, self.labels, margins)
            if residuals.shape[1] > _MAX_OUTPUTS and "num_class" in params:
                class_sizes = np.bincount(self.labels.astype(int))
                residuals = residuals[:, np.argsort(-class_sizes, kind="stable")[:_MAX_OUTPUTS]]
            gains = get_total_gains(booster)
            ranked = sorted(range(len(columns)), key=lambda index: -gains.get(index, 0))
            residuals = self._standardize(np.nan_to_num(residuals))
            return _BaseModel(
                rows, np.flatnonzero(~is_training), residuals, [columns[i] for i in ranked]
            )

        return list(self._threads.map(fit_half, (0, 1)))

    def score_dropped_columns(
        self, base_models: Sequence[_BaseModel], dropped: Sequence[int]
    ) -> tuple[dict[int, float], tuple[int, ...]]:
        """Return each `dropped` column's z-score, and those that no fold could have judged."""
        encoding = self._sample.encoding
        # XGBoost finds a large gain in the noise of such a column, which would take every split.
        large = set(encoding.many_categories)
        partners = [*base_models[0].ranked_columns[:_PARTNER_COUNT], *self._form_columns[:1]]
        z_scores, untested = dict.fromkeys(dropped, 0.0), []
        for column in large.intersection(dropped):
            z_scores[column] = self._score_category_means(base_models, column)
        for start in range(0, len(dropped), _GROUP_SIZE):
            group = dropped[start : start + _GROUP_SIZE]
            untested += self._sample.find_untested_columns(group)
            columns = (*partners, *group)
            for subset in dict.fromkeys([tuple(c for c in columns if c not in large), columns]):
                for column, z_score in self._score_columns(base_models, subset).items():
                    if column in z_scores:
                        z_scores[column] = max(z_scores[column], z_score)
        return z_scores, tuple(untested)

    def score_date_forms(
        self, base_models: Sequence[_BaseModel]
    ) -> dict[tuple[int, ...], list[float]]:
        """Return the forecast loss at each origin, for each subset of the forms to keep.

        A loss is the mean squared residual on later rows, where that of the base model is 1.
        """
        residuals = np.empty_like(base_models[0].residuals)
        for model in base_models:
            residuals[model.held_out_rows] = model.residuals[model.held_out_rows]
        timestamp, *parts = self._form_columns
        partners = base_models[0].ranked_columns[:_FORECAST_PARTNER_COUNT]
        partners = [c for c in partners if c not in self._sample.encoding.many_categories]
        partner_codes, partner_types = self._read_coarse_codes(partners)
        form_codes = dict(
            zip(self._form_columns, self._sample.read_codes(self._form_columns), strict=True)
        )
        splits = self._split_by_origin()

        def score_subset(subset: tuple[int, ...]) -> list[float]:
            codes = np.column_stack([partner_codes, *(form_codes[column] for column in subset)])
            types, losses = partner_types + ["q"] * len(subset), []
            for earlier, later in splits:
                booster = self._fit_residuals(
                    _FORECAST_PARAMS, _FORECAST_ROUNDS, codes, types, residuals, earlier
                )
                forecasts = booster.inplace_predict(codes[later]).reshape(len(later), -1)
                squares = np.mean((residuals[later] - forecasts) ** 2, axis=1)
                losses.append(float(np.average(squares, weights=self._weights[later])))
            return losses

        subsets = [a + b for a, b in product([(timestamp,), ()], [(), tuple(parts)])]
        return dict(zip(subsets, self._threads.map(score_subset, subsets), strict=True))

    def _split_by_origin(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the training rows and the scored rows of each distinct forecast origin."""
        missing_code = self._sample.encoding.matrix_bins[self._form_columns[0]]
        rows = np.flatnonzero((self._blocks < missing_code) & (self._weights > 0))
        rows = rows[:: 1 + len(rows) // (_FORECAST_ROWS + 1)]
        times = self._blocks[rows]
        ordered, splits = np.sort(times), {}
        for fraction in _ORIGINS if len(rows) else ():
            origin = ordered[int((1 - fraction) * len(rows))]
            end = ordered[min(int((1 - fraction + _HORIZON) * len(rows)), len(rows) - 1)]
            if origin > ordered[0]:
                splits[origin] = rows[times < origin], rows[(times >= origin) & (times <= end)]
        return list(splits.values())

    def _score_category_means(self, base_models: Sequence[_BaseModel], column: int) -> float:
        """Return the z-score of the covariance between the two halves' residuals by category.

        A short fit has too few splits to find small effects of thousands of categories.
        """
        codes = self._sample.read_codes([column])[0]
        sums, squares = np.zeros((2, 2, codes.max() + 1, base_models[0].residuals.shape[1]))
        for half, model in enumerate(base_models):
            rows = model.held_out_rows
            weighted = model.residuals[rows] * self._weights[rows, None]
            np.add.at(sums[half], codes[rows], weighted)
            np.add.at(squares[half], codes[rows], weighted**2)
        # So that a few frequent categories do not decide the score alone.
        scale = 1 / (1 + np.bincount(codes)[:, None])
        deviation = np.sqrt(np.sum(scale**2 * squares[0] * squares[1]))
        return float(np.sum(scale * sums[0] * sums[1]) / (deviation or 1))

    def _score_columns(
        self, base_models: Sequence[_BaseModel], columns: Sequence[int]
    ) -> dict[int, float]:
        """Return the z-score of the covariance of each column's contributions with the residuals.

        Both are from rows that neither fit trained on, so a useless column's is standard normal.
        """
        codes, types = self._read_coarse_codes(columns)
        sums = sum(self._threads.map(partial(self._sum_products, codes, types), base_models))
        products, squares = np.asarray(sums)
        z_scores = np.divide(products, np.sqrt(squares), np.zeros(len(squares)), where=squares > 0)
        return dict(zip(columns, z_scores.tolist(), strict=False))

    def _sum_products(self, codes: np.ndarray, types: list[str], model: _BaseModel) -> np.ndarray:
        """Sum residual times contribution over the held-out rows by column, and its square."""
        booster = self._fit_residuals(
            _RESIDUAL_PARAMS, _RESIDUAL_ROUNDS, codes, types, model.residuals, model.training_rows
        )
        sums = np.zeros((2, len(types)))
        step = max(1, _CONTRIBUTION_CELLS // (len(types) * model.residuals.shape[1]))
        for start in range(0, len(model.held_out_rows), step):
            rows = model.held_out_rows[start : start + step]
            contributions = booster.predict(
                self._create_matrix(codes[rows], types, {}, xgb.DMatrix),
                pred_contribs=True,
                approx_contribs=True,
                strict_shape=True,
            )
            weighted = model.residuals[rows] * self._weights[rows, None]
            products = np.einsum("ik,ikj->ij", weighted, contributions[..., :-1])
            sums += products.sum(axis=0), np.einsum("ij,ij->j", products, products)
        return sums

    def _fit_residuals(
        self,
        params: Mapping[str, Any],
        rounds: int,
        codes: np.ndarray,
        types: list[str],
        residuals: np.ndarray,
        rows: np.ndarray,
    ) -> xgb.Booster:
        info = {"label": residuals[rows], "weight": self._weights[rows]}
        matrix = self._create_matrix(codes[rows], types, info)
        return xgb.train(self._shared_params | dict(params), matrix, rounds)

    def _read_coarse_codes(self, columns: Sequence[int]) -> tuple[np.ndarray, list[str]]:
        """Return codes by row, with numeric bins merged, and the columns' `feature_types`."""
        if not columns:  # XGBoost needs one, and a constant gives the intercept
            return np.zeros((len(self.labels), 1), np.uint8), ["q"]
        encoding, codes = self._sample.encoding, self._sample.read_codes(columns)
        is_categorical = encoding.matrix_categorical[list(columns)]
        for index in np.flatnonzero(~is_categorical).tolist():
            bin_count = int(encoding.matrix_bins[columns[index]])
            # The first and the last bin stay separate, since either may hold a value such as 0.
            merged = 1 + np.arange(-1, bin_count - 1) * _BIN_COUNT // max(bin_count - 2, 1)
            codes[index] = np.append(merged.clip(0), _BIN_COUNT + 2).take(codes[index])
        return np.ascontiguousarray(codes.T), np.where(is_categorical, "c", "q").tolist()

    def _create_matrix(
        self, codes: np.ndarray, types: list[str], info: Batch, kind: type = xgb.QuantileDMatrix
    ) -> xgb.DMatrix:
        threads = self._shared_params["nthread"]
        return kind(codes, feature_types=types, enable_categorical=True, nthread=threads, **info)

    def _standardize(self, residuals: np.ndarray) -> np.ndarray:
        centered = residuals - self._weights @ residuals / len(residuals)
        deviation = np.sqrt(np.mean(self._weights @ centered**2) / len(residuals))
        return (centered / (deviation or 1)).astype(np.float32)
