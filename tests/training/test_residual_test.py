"""The residual test finds the dropped columns that matter, under every objective."""

import numpy as np
import pytest
import xgboost as xgb

from raytune_xgb.driver.staging import create_residual_sample
from raytune_xgb.store.store import build_store
from raytune_xgb.training.gradients import compute_pseudo_residuals
from raytune_xgb.training.residual_test import run_residual_test
from tests.stores import problem_of

ROW_COUNT = 20_000
OBJECTIVES = {
    "reg:squarederror": lambda signal, rng: signal + rng.normal(size=len(signal)),
    "reg:absoluteerror": lambda signal, rng: signal + rng.standard_cauchy(len(signal)),
    "reg:pseudohubererror": lambda signal, rng: signal + rng.standard_t(2, len(signal)),
    "reg:squaredlogerror": lambda signal, rng: np.exp(5 + signal + rng.normal(size=len(signal))),
    "reg:gamma": lambda signal, rng: rng.gamma(2, np.exp(signal / 2)),
    "reg:tweedie": lambda signal, rng: rng.poisson(np.exp(signal / 2)) * 1.5,
    "count:poisson": lambda signal, rng: rng.poisson(np.exp(signal / 2)),
    "binary:logistic": lambda signal, rng: signal + rng.normal(size=len(signal)) > 0,
    "multi:softprob": lambda signal, rng: np.digitize(
        signal + rng.normal(size=len(signal)), [0, 1]
    ),
}


def run_test(table, kept, **settings):
    problem = problem_of(table, "y", **settings)
    store, scale = build_store(problem.profile), problem.space.scale
    sample = create_residual_sample(store, problem, len(kept), is_spread=True)
    return run_residual_test(sample, scale.for_training(problem.reference_params), kept, None)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_main_effects_interactions_and_rare_values_are_found(cluster, objective):
    rng = np.random.default_rng(0)
    kept, weak, partner, missing, *noise = rng.normal(size=(24, ROW_COUNT))
    rare, store = rng.random(ROW_COUNT) < 0.005, rng.integers(0, 200, (2, ROW_COUNT))
    signal = kept + 0.2 * weak + 0.8 * np.tanh(kept * partner) - 3 * rare + 0.4 * (missing > 1)
    signal += rng.normal(0, 0.4, 200)[store[0]]
    table = {"kept": kept, "weak": weak, "partner": partner, "rare": rare, "store": store[0]}
    table |= {"missing": np.where(missing > 1, np.nan, noise.pop()), "useless_store": store[1]}
    table |= {f"x{index}": np.where(x < -1, np.nan, x > 1.5) for index, x in enumerate(noise)}
    table["y"] = OBJECTIVES[objective](signal, rng)
    categorical = ["store", "useless_store"]
    result = run_test(table, [0], params={"objective": objective}, categorical=categorical)
    assert {column for column, z in result.z_scores.items() if z > 3.3} == {1, 2, 3, 4, 5}


def test_small_effects_of_thousands_of_categories_are_found(cluster):
    rng = np.random.default_rng(0)
    kept, store = rng.normal(size=60_000), rng.integers(0, 3000, (2, 60_000))
    target = kept + rng.normal(0, 0.12, 3000)[store[0]] + rng.normal(size=60_000)
    table = {"kept": kept, "store": store[0], "useless_store": store[1], "y": target}
    z_scores = run_test(table, [0], categorical=["store", "useless_store"]).z_scores
    assert z_scores[1] > 5 and z_scores[2] < 3


def test_column_that_is_constant_in_the_training_rows_is_untested(cluster):
    rng = np.random.default_rng(0)
    day = np.arange(2000)
    table = {"kept": rng.normal(size=2000), "late": day > 1900, "constant": 0 * day}
    table |= {"noise": rng.normal(size=2000), "day": day, "y": rng.normal(size=2000)}
    assert run_test(table, [0], validation={"time": "day"}).untested == (1,)


@pytest.mark.parametrize(
    "params",
    [
        *({"objective": name} for name in ("reg:squarederror", "reg:gamma", "count:poisson")),
        {"objective": "reg:tweedie", "tweedie_variance_power": 1.2},
        {"objective": "reg:pseudohubererror", "huber_slope": 2},
        {"objective": "reg:logistic"},
    ],
    ids=lambda params: params["objective"],
)
def test_pseudo_residuals_are_xgboosts_negative_gradients(params):
    rng = np.random.default_rng(0)
    labels, margins = rng.uniform(0.1, 1, 50), rng.normal(size=50)
    matrix = xgb.DMatrix(np.zeros((50, 1)), labels, base_margin=margins)
    # With so large a `lambda`, the one leaf is the sum of the negative gradients over `lambda`.
    booster = xgb.train(params | {"eta": 1, "lambda": 1e6, "base_score": 0.5}, matrix, 1)
    leaf = float(booster.get_dump()[0].partition("leaf=")[2])
    expected = compute_pseudo_residuals(params, labels, margins).sum()
    assert leaf * 1e6 == pytest.approx(expected, rel=1e-2)
