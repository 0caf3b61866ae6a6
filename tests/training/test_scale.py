"""The units of the target and the weights must not change how good a model is."""

import numpy as np
import pyarrow as pa
import pytest
import xgboost as xgb
from hypothesis import given, settings
from hypothesis import strategies as st

from raytune_xgb import tune
from tests.stores import fit_here

ROWS = 1500
OBJECTIVES = [
    *({"objective": f"reg:{name}error"} for name in ("squared", "absolute", "pseudohuber")),
    *({"objective": name} for name in ("reg:gamma", "reg:tweedie", "count:poisson")),
    {"objective": "reg:squaredlogerror"},
    {"objective": "reg:quantileerror", "quantile_alpha": 0.5},
]


def prices(seed, target=1.0, weight=None):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, ROWS))
    columns = {"a": a, "b": b, "y": 3 * target * np.exp(0.4 * a + 0.3 * (b > 0) + 0.1 * noise)}
    return pa.table(columns | ({"w": weight * rng.uniform(0.5, 1.5, ROWS)} if weight else {}))


def relative_error(model, target):
    later = prices(99, target)
    return np.abs(model.predict(later) / later["y"].to_numpy() - 1).mean()


@pytest.mark.parametrize("params", OBJECTIVES, ids=lambda params: params["objective"])
@settings(max_examples=4)
@given(st.integers(0, 9), st.sampled_from([(1e-6, None), (1e6, None), (1, 1e-6), (1e-6, 1e6)]))
def test_every_objective_learns_as_well_at_any_scale(cluster, params, seed, scales):
    def error(target, weight):
        table = prices(seed, target, weight)
        # The last of the first trials has the largest penalties.
        model = fit_here(table, "y", params=params, weight=weight and "w", rounds=100, trial=-1)
        return relative_error(model, target)

    usual = error(1, scales[1] and 1)
    assert usual < 0.12
    assert error(*scales) == pytest.approx(usual, rel=0.1)


@pytest.mark.parametrize("target", [1e-6, 160_000 / 3])
@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:squaredlogerror"])
def test_params_as_given_learn_a_tiny_or_a_large_target(cluster, objective, target):
    model = fit_here(prices(0, target), "y", params={"objective": objective}, trials=0, rounds=40)
    assert relative_error(model, target) < 0.12


def test_weights_that_sum_to_one_are_learned_from_and_best_params_repeat_it(cluster, tmp_path):
    table = prices(0, weight=1 / ROWS)
    table = table.set_column(2, "y", [table["y"].to_numpy() > 3.5])
    result = tune(
        table, "y", weight="w", metrics="auc", trials=3, rounds=30, ensemble=False, out=tmp_path
    )
    assert result.scores["auc"] > 0.97
    rows = result.model.matrix(table)
    matrix = xgb.DMatrix(rows, table["y"].to_numpy(), weight=table["w"].to_numpy())
    plain = xgb.train(result.best_params, matrix, result.best_rounds).inplace_predict(rows)
    assert np.abs(plain - result.model.predict_proba(table)[:, 1]).mean() < 0.03
