"""Estimators for scikit-learn. Each `fit` is one search."""

import tempfile
import time
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from raytune_xgb.driver.running import run_job
from raytune_xgb.driver.standby import standby
from raytune_xgb.errors import Error
from raytune_xgb.job import Job
from raytune_xgb.runs.result import Result
from raytune_xgb.sources.arrays import array_columns, with_arrays

__all__ = ["TunedClassifier", "TunedRegressor"]


class _InvalidFit(Error, ValueError):
    """scikit-learn's tools expect a `ValueError`."""


@dataclass(kw_only=True, eq=False, repr=False)
class _Tuned(BaseEstimator):
    """The parameters are `Job`'s settings. None stands for its default, except for `patience`."""

    features: Any = None
    drop: Any = None
    categorical: Any = None
    max_categories: int | None = None
    monotone: Any = None
    offset: str | None = None
    positive: Any = None
    validation: Any = None
    params: Any = None
    metrics: Any = None
    trials: int = 50
    rounds: int | None = None
    patience: int | None = Job.model_fields["patience"].default
    fidelity: str | None = None
    sampler: Any = None
    callbacks: Any = None
    refit: bool | None = None
    ensemble: bool | None = None
    warm_start: Any = None
    time_limit: Any = None
    seed: int = 0
    cluster: Any = None
    storage_options: Any = None
    mlflow: Any = False
    verbose: bool = False
    out: Any = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _search(self, X: Any, y: np.ndarray, sample_weight: Any, objective: str) -> Self:
        began, X = time.time(), self._checked(X, reset=True)
        check_consistent_length(X, y)
        if sample_weight is not None and not (sample_weight := _vector(sample_weight)).any():
            raise _InvalidFit("Every sample weight is zero, so there is nothing to learn.")
        try:
            self.result_ = self._tune(X, y, sample_weight, objective, began)
        except Error as error:
            raise _InvalidFit(str(error)) from None
        self.model_ = self.result_.model
        return self

    def _tune(
        self, X: Any, y: np.ndarray, sample_weight: Any, objective: str, began: float
    ) -> Result:
        settings = self.get_params(deep=False) | with_arrays(X, target=y, weight=sample_weight)
        settings["warm_start"] = self.warm_start or None  # scikit-learn turns it off with False
        settings["params"] = {"objective": objective} | (self.params or {})
        if isinstance(X, np.ndarray) and not (self.features or self.drop or self.offset):
            settings["features"] = array_columns(X.shape[1])
        with tempfile.TemporaryDirectory() as scratch:
            job = Job(**settings | {"out": self.out or scratch})
            with standby().pool(job.cluster) as pool:
                result = run_job(job, began, pool)
            # Without the table, which would be pickled along, and read while the folder is there.
            result = replace(result, job=None)
            _ = result.model, result.reference
        return result

    def _checked(self, X: Any, reset: bool = False) -> Any:
        """Return a frame as it is, with its categories and dates, and anything else as an array."""
        if not reset:
            check_is_fitted(self)
        has_names = hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns)
        if has_names and (reset or hasattr(self, "feature_names_in_")):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        X = validate_data(self, X, reset=reset, ensure_all_finite=False)
        names = getattr(self, "feature_names_in_", array_columns(X.shape[1]))
        return X if reset else dict(zip(names, X.T, strict=True))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the gain of all splits."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", array_columns(self.n_features_in_))
        shares = self.model_.importances
        return np.array([shares.get(name, 0.0) for name in names])


class TunedRegressor(RegressorMixin, _Tuned):
    """A tuned XGBoost regressor. After `fit`, `result_` is the `Result` and `model_` its model."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._search(X, _vector(y), sample_weight, "reg:squarederror")

    def predict(self, X: Any) -> np.ndarray:
        rows = self._checked(X)
        return self.model_.predict(rows).astype(float)


class TunedClassifier(ClassifierMixin, _Tuned):
    """A tuned XGBoost classifier. After `fit`, `result_` is the `Result` and `model_` its model."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_classification_targets(y := _vector(y, None))
        self.classes_ = np.unique(y)
        if len(self.classes_) == 1:
            raise _InvalidFit(
                f"`y` has one class, {self.classes_[0]}, so there is nothing to learn."
            )
        objective = "binary:logistic" if len(self.classes_) == 2 else "multi:softprob"
        return self._search(X, y, sample_weight, objective)

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's label: by the model's threshold, or else the most likely."""
        rows = self._checked(X)
        return self.model_.predict(rows).astype(self.classes_.dtype)

    def predict_proba(self, X: Any) -> np.ndarray:
        rows = self._checked(X)
        return self.model_.predict_proba(rows).astype(float)


def _vector(values: Any, dtype: str | None = "numeric") -> np.ndarray:
    if values is None:
        raise _InvalidFit("This estimator requires y to be passed, but the target y is None.")
    checked = check_array(values, ensure_2d=False, dtype=dtype, ensure_min_samples=2)
    return column_or_1d(checked, warn=True)
