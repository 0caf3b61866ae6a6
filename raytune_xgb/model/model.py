"""The trained model. It takes raw tables, and needs no Ray."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost as xgb

from raytune_xgb.columns import Feature, Target
from raytune_xgb.columns.feature import offsets
from raytune_xgb.errors import Error, listing, unknown
from raytune_xgb.files import Location
from raytune_xgb.model.booster import read_booster, serialize_booster
from raytune_xgb.model.unknown import warn_of_unknown
from raytune_xgb.sources.arrays import from_array
from raytune_xgb.sources.frames import to_arrow

FORMAT = 3
_CELLS_AT_ONCE = 2**23

Columns = dict[str, pa.ChunkedArray]


@dataclass(frozen=True, eq=False)
class Model:
    booster: xgb.Booster
    inputs: tuple[Feature, ...]
    target: Target
    threshold: float | None = None
    """The probability of the positive class above which it is predicted. 0.5 by default, and
    None unless the objective is binary."""

    def __post_init__(self) -> None:
        is_binary = len(self.target.classes or ()) == 2 and not _is_multiclass(self.booster)
        if self.threshold is not None and not (is_binary and 0 <= self.threshold <= 1):
            raise Error(
                f"The threshold {self.threshold} does not suit {self.target.name!r}. It must be "
                "from 0 to 1, and needs the objective binary:logistic."
            )
        if is_binary:
            threshold = 0.5 if self.threshold is None else float(self.threshold)
            object.__setattr__(self, "threshold", threshold)

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(feature.name for feature in self.inputs))

    @property
    def columns(self) -> list[str]:
        """The columns that a table needs: the features, and any offset."""
        return list(dict.fromkeys([*self.features, *filter(None, [self.target.offset])]))

    @property
    def positive(self) -> Any:
        """The positive one of two classes."""
        return None if self.threshold is None else self.target.by_label[1]

    @property
    def classes(self) -> list[Any] | None:
        """The labels, in the order of `predict_proba`'s columns. None for a regression."""
        return None if self.target.classes is None else list(self.target.classes)

    @property
    def importances(self) -> dict[str, float]:
        """Each feature's share of the gain of all splits, largest first."""
        gains: dict[str, Any] = self.booster.get_score(importance_type="total_gain")
        keys = self.booster.feature_names or [f"f{i}" for i in range(len(self.inputs))]
        total = sum(gains.values()) or 1
        shares = self._by_feature(np.array([gains.get(key, 0) / total for key in keys])).tolist()
        return dict(sorted(zip(self.features, shares, strict=True), key=lambda pair: -pair[1]))

    def predict(self, table: Any) -> np.ndarray:
        """Return each row's value, or its label: by `threshold`, or else the most likely."""
        if self.classes is None:
            return self._run(table, "value")
        labels = pa.array(self.classes).to_numpy(zero_copy_only=False)
        return labels[self._choose(self.predict_proba(table))]

    def predict_proba(self, table: Any) -> np.ndarray:
        """Return each row's probability of each of `classes`."""
        if self.classes is None:
            raise Error(f"{self.target.name!r} has no classes, so use `predict`.")
        return self._by_class(self._run(table, "value"))

    def margins(self, table: Any) -> np.ndarray:
        """Return the trees' sums, with any offset, before the objective's link."""
        return self._run(table, "margin")

    def predict_table(self, table: Any, *, tally: Counter[str] | None = None) -> pa.Table:
        """Return `prediction`, and beside a label the probability of each class.

        `tally` is given each column's rows with an unknown category, in place of the warning.
        """
        values = self._run(table, "value", tally)
        if self.classes is None:
            if values.ndim == 1:
                return pa.table({"prediction": values})
            return pa.table({f"prediction_{i}": column for i, column in enumerate(values.T)})
        chances = self._by_class(values)
        columns = {f"probability_{c}": p for c, p in zip(self.classes, chances.T, strict=True)}
        return pa.table(
            {"prediction": pa.array(self.classes).take(self._choose(chances))} | columns
        )

    def contributions(self, table: Any, *, tally: Counter[str] | None = None) -> pa.Table:
        """Return SHAP values: `shap_<feature>` and `base_value`, which add up to the margin.

        A model with several outputs has a set for each class or quantile, named after it.
        `tally` is as in `predict_table`.
        """
        shares = self._in_chunks(table, self._explain, tally)
        shares = np.concatenate([self._by_feature(shares[..., :-1]), shares[..., -1:]], axis=-1)
        outputs = range(shares.shape[1])
        tags = [f"_{tag}" for tag in self.classes or outputs] if len(outputs) > 1 else [""]
        names = [
            name
            for tag in tags
            for name in (*(f"shap{tag}_{feature}" for feature in self.features), f"base_value{tag}")
        ]
        return pa.table(list(shares.reshape(len(shares), len(names)).T), names=names)

    def matrix(self, table: Any) -> np.ndarray:
        """Return the float32 rows that `booster` takes, with categories as their codes."""
        matrix, counts = self._matrix(self._columns(table, self.features), 0, None)
        warn_of_unknown(counts, len(matrix), self.inputs)
        return matrix

    def save(self, folder: Location) -> None:
        # Never the description of one model beside the booster of another.
        (folder / "model.json").delete()
        (folder / "booster.ubj").write(serialize_booster(self.booster))
        features = [asdict(feature) for feature in self.inputs]
        described = {
            "format": FORMAT,
            "target": asdict(self.target),
            "threshold": self.threshold,
            "features": features,
        }
        (folder / "model.json").write(json.dumps(described, default=str).encode())

    @classmethod
    def load(cls, folder: Location) -> "Model":
        described = json.loads((folder / "model.json").read())
        if described["format"] > FORMAT:
            raise Error(f"The model in {folder} is from a newer raytune-xgb. Upgrade to open it.")
        features = tuple(Feature(**_with_tuples(fields)) for fields in described["features"])
        booster = read_booster((folder / "booster.ubj").read(), features)
        target = Target(**_with_tuples(described["target"]))
        return cls(booster, features, target, described.get("threshold"))

    def _choose(self, chances: np.ndarray) -> np.ndarray:
        """Return the position of each row's label among `classes`."""
        if self.threshold is None:
            return chances.argmax(axis=1)
        # As XGBoost's `error@t` compares: strictly, and in float32.
        positive = int(not self.target.first_is_positive)
        return np.where(chances[:, positive] > np.float32(self.threshold), positive, 1 - positive)

    def _by_class(self, chances: np.ndarray) -> np.ndarray:
        if chances.ndim > 1:
            return chances
        return np.column_stack(
            [1 - chances, chances][:: -1 if self.target.first_is_positive else 1]
        )

    def _by_feature(self, values: np.ndarray) -> np.ndarray:
        """Add up the values of a date's parts, which are along the last axis."""
        places = {name: place for place, name in enumerate(self.features)}
        if len(places) == len(self.inputs):
            return values
        sums = np.zeros((*values.shape[:-1], len(places)), values.dtype)
        for i, feature in enumerate(self.inputs):
            sums[..., places[feature.name]] += values[..., i]
        return sums

    def _columns(self, table: Any, names: Sequence[str]) -> Columns:
        if isinstance(table, np.ndarray):
            table = from_array(table, self.columns)
        found = to_arrow(table, set(names), keep_nan=True)
        columns = dict(zip(found.column_names, found.columns, strict=True))
        if len(columns) < found.num_columns:
            raise Error("The table has two columns with one feature's name. Remove one.")
        if lacking := [name for name in names if name not in columns]:
            hint = unknown("column", lacking[0], set(to_arrow(table).column_names) - set(columns))
            raise Error(f"The model needs {listing(lacking)}, which the table lacks. {hint}")
        # As a whole, since one chunk may not show whether the day or the month comes first.
        return columns | {f.name: f.parse(columns[f.name]) for f in self.inputs if not f.part}

    def _matrix(
        self, columns: Columns, start: int, rows: int | None
    ) -> tuple[np.ndarray, dict[str, int]]:
        """Return some rows for the booster, and how many have an unknown category, by column."""
        counts = {}
        chosen = [columns[feature.name].slice(start, rows) for feature in self.inputs]
        # Filled column by column, so that each is copied while it is still in the cache.
        matrix = np.empty((len(chosen), len(chosen[0])), np.float32)
        for feature, column, values in zip(self.inputs, chosen, matrix, strict=True):
            values[:], count = feature.values_and_unknown(column)
            if count:
                counts[feature.name] = count
        return matrix.T, counts

    def _run(self, table: Any, kind: str, tally: Counter[str] | None = None) -> np.ndarray:
        predict = partial(self.booster.inplace_predict, predict_type=kind, validate_features=False)
        values = self._in_chunks(
            table, partial(predict, iteration_range=(0, self.trained_rounds)), tally
        )
        if kind == "value" and values.ndim > 1 and self.classes is None:
            values.sort(axis=1)  # quantiles, which XGBoost sorts only from 3.5 on
        return values.astype(float) + self.target.center if self.target.center else values

    @property
    def trained_rounds(self) -> int:
        """The rounds before any last one that adds `target.center`, in float32."""
        return self.booster.num_boosted_rounds() - bool(self.target.center)

    def _explain(self, matrix: np.ndarray, base_margin: np.ndarray | None) -> np.ndarray:
        rows = xgb.DMatrix(
            matrix, base_margin=base_margin, feature_types=self.booster.feature_types
        )
        shares = self.booster.predict(
            rows,
            pred_contribs=True,
            strict_shape=True,
            validate_features=False,
            iteration_range=(0, self.trained_rounds),
        )
        if self.target.center:
            shares = shares.astype(float)
            shares[..., -1] += self.target.center
        return shares

    def _in_chunks(
        self, table: Any, compute: Callable[..., np.ndarray], tally: Counter[str] | None
    ) -> np.ndarray:
        columns, width = self._columns(table, self.columns), len(self.inputs)
        rows, step = len(columns[self.inputs[0].name]), max(4096, _CELLS_AT_ONCE // width)
        if not rows:
            return compute(np.zeros((1, width), np.float32), base_margin=None)[:0]
        offset = self.target.offset
        base = offsets(offset, columns[offset]) if offset else None

        def chunk(start: int) -> tuple[np.ndarray, dict[str, int]]:
            matrix, counts = self._matrix(columns, start, step)
            own = None if base is None else base[start : start + step]
            return compute(matrix, base_margin=own), counts

        # One chunk is converted, on one core, while another is predicted.
        with ThreadPoolExecutor(2) as threads:
            results, counts = zip(*threads.map(chunk, range(0, rows, step)), strict=True)
        total = sum(map(Counter, counts), Counter[str]())
        if tally is None:
            warn_of_unknown(total, rows, self.inputs)
        else:
            tally.update(total)
        return np.concatenate(results)

    def __repr__(self) -> str:
        return (
            f"Model(target={self.target.name!r}, features={len(self.features)}, "
            f"rounds={self.booster.num_boosted_rounds()})"
        )


def _is_multiclass(booster: xgb.Booster) -> bool:
    return json.loads(booster.save_config())["learner"]["objective"]["name"].startswith("multi:")


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
