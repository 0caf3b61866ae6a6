"""A model that one version of XGBoost saved predicts the same in others, for every objective."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xgboost as xgb

from raytune_xgb import load_model
from raytune_xgb.files import locate
from raytune_xgb.training.scoring import predicted
from tests.models import model_of
from tests.tables import FEATURES, shop

ROOT = Path(__file__).parents[1]
REGRESSIONS = (
    "squarederror",
    "absoluteerror",
    "pseudohubererror",
    "squaredlogerror",
    "gamma",
    "tweedie",
)
CASES = {
    **{name: ("demand", {"objective": f"reg:{name}"}) for name in REGRESSIONS},
    "poisson": ("demand", {"objective": "count:poisson"}),
    "quantile": ("demand", {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55]}),
    "logistic": ("promoted", {"objective": "reg:logistic"}),
    "binary": ("sold_out", {}),
    "multiclass": ("size", {}),
}


def predict(model):
    values = (model.predict_proba if model.classes else model.predict)(shop(200, seed=1))
    assert model.classes or values.ndim == 1 or np.all(np.diff(values) >= 0), "quantiles cross"
    return values


def save_models(directory):
    for name, (target, params) in CASES.items():
        features = [feature for feature in FEATURES if feature != target]
        model = model_of(shop(300), target, rounds=5, features=features, params=params)
        model.save(locate(directory / name))
        np.save(directory / name / "expected.npy", predict(model))
    model_of(shop(300), "demand", features=["price"], params=CASES["poisson"][1]).save(
        locate(directory / "bare")
    )


def check_models(directory):
    for name in CASES:
        expected = np.load(directory / name / "expected.npy")
        np.testing.assert_allclose(
            predict(load_model(directory / name)), expected, 1e-5, 1e-6, err_msg=name
        )
    assert xgb.Booster(model_file=directory / "bare" / "booster.ubj").num_boosted_rounds() == 20


@pytest.mark.parametrize("version", ["3.2", "3.3"])
def test_models_open_in_both_directions(tmp_path, version):
    if not (site := ROOT / ".venv" / "xgboost" / version).is_dir():
        pytest.skip(f"scripts/setup has not installed XGBoost {version}")
    save_models(tmp_path / "current")
    environment = os.environ | {"PYTHONPATH": f"{site}{os.pathsep}{ROOT}"}
    subprocess.run([sys.executable, __file__, tmp_path, version], env=environment, check=True)
    check_models(tmp_path / "other")


def test_python_metrics_get_sorted_quantiles():
    params = CASES["quantile"][1]
    assert predicted(np.array([[2.0, 1.0, 3.0]]), params).tolist() == [[1, 2, 3]]


if __name__ == "__main__":
    assert xgb.__version__.startswith(sys.argv[2])
    check_models(Path(sys.argv[1]) / "current")
    save_models(Path(sys.argv[1]) / "other")
