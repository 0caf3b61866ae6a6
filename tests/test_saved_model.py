"""What is saved is what predicts: the threshold, the bare booster, and the older format."""

import json
from dataclasses import replace
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost as xgb

from raytune_xgb import Error, Model, load_model
from raytune_xgb.files import locate
from raytune_xgb.model.recoding import _matches_exactly
from raytune_xgb.tracking.packaging import package_model
from tests.models import model_of
from tests.tables import FEATURES, shop

pytestmark = pytest.mark.filterwarnings("ignore::raytune_xgb.model.unknown.UnknownCategoryWarning")

# XGBoost 3.2 garbles text that is not ASCII, and does not always notice an unknown category.
IS_EXACT = _matches_exactly()


def bare(model, folder):
    model.save(locate(folder))
    return xgb.Booster(model_file=folder / "booster.ubj")


def by_frame(booster, frame):
    found = booster.inplace_predict(frame)
    assert np.array_equal(booster.predict(xgb.DMatrix(frame, enable_categorical=True)), found)
    return found


def effects(rows=600, **options):
    """A frame with a column of each list of values, and missing ones that matter."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"price": rng.random(rows)})
    y = frame["price"].copy()
    for name, values in options.items():
        codes = rng.integers(-1, len(values), rows)
        frame[name] = pd.Categorical.from_codes(codes, values)
        y += rng.normal(size=len(values) + 1)[codes]
    return frame, y


def test_the_threshold_divides_as_error_at_t_does_and_is_saved(tmp_path):
    table = shop(500)
    model = model_of(table, "sold_out", features=FEATURES, rounds=2)
    chances = model.predict_proba(table)[:, 1]
    assert model.threshold == 0.5
    truth = np.array(table["sold_out"]) == "yes"
    rows = xgb.DMatrix(model.matrix(table), truth, feature_names=model.booster.feature_names)
    # The second is a probability that some rows have, as it is written in a metric's name.
    for threshold in (0.3, float(str(np.sort(chances)[250]))):
        replace(model, threshold=threshold).save(locate(tmp_path))
        loaded = load_model(tmp_path)
        labels = loaded.predict(table)
        assert loaded.threshold == threshold
        assert labels.tolist() == loaded.predict_table(table)["prediction"].to_pylist()
        loaded.booster.set_param("eval_metric", f"error@{threshold}")
        error = float(loaded.booster.eval(rows).rpartition(":")[2])
        assert np.mean((labels == "yes") != truth) == pytest.approx(error)


@pytest.mark.parametrize("target", ["demand", "size"])
def test_other_tasks_have_no_threshold(target):
    model = model_of(shop(100), target, features=FEATURES, rounds=1)
    assert model.threshold is None
    with pytest.raises(Error, match="binary:logistic"):
        replace(model, threshold=0.3)


def test_the_bare_booster_recodes_a_frame_and_takes_the_matrix(tmp_path):
    frame, y = effects(
        city=["Pune", "", "oslo", "Oslo", "Lima", "Rome"],
        shelf=[41_000_000, -3, 17],
        aisle=np.int16([9, 4]),
    )
    model = model_of(frame.assign(y=y))
    booster, expected = bare(model, tmp_path), model.predict(frame)
    assert np.array_equal(by_frame(booster, frame), expected)
    assert np.array_equal(booster.inplace_predict(model.matrix(frame)), expected)
    some = frame[frame["city"].isin(["Rome", "Lima"])]
    some = some.assign(city=pd.Categorical(some["city"].tolist()))
    assert np.array_equal(by_frame(booster, some), model.predict(some))


@pytest.mark.parametrize(
    ("known", "new"),
    [
        (["Os", "Oslo", "Lima", "Pune"], ["", "A", "Lim", "Lima2", "Or", "Osl", "Osln~", "Z"]),
        ([3, 4, 17, 41], [-1, 2, 5, 16, 18, 42]),
    ],
)
def test_the_bare_booster_takes_a_new_category_as_missing_or_refuses_it(tmp_path, known, new):
    frame, y = effects(c=known)
    model = model_of(frame.assign(y=y))
    booster = bare(model, tmp_path)
    for value in new:
        rows = frame.assign(c=pd.Categorical([value] * len(frame)))
        if IS_EXACT or value == new[-1]:
            with pytest.raises(xgb.core.XGBoostError, match="not in the training set"):
                booster.inplace_predict(rows)
        else:
            assert np.array_equal(by_frame(booster, rows), model.predict(rows))


@pytest.mark.parametrize("one_hot", [1, 100])
def test_the_bare_booster_takes_an_untrained_category_as_missing(tmp_path, one_hot):
    frame, y = effects(city=list("abcdefgh"))
    rows = ~frame["city"].isin(["b", "g"]).to_numpy()
    model = model_of(frame.assign(y=y), rows=rows, params={"max_cat_to_onehot": one_hot})
    assert len(model.inputs[1].untrained) == 2
    assert np.array_equal(by_frame(bare(model, tmp_path), frame), model.predict(frame))


def test_the_bare_booster_refuses_pooled_categories(tmp_path):
    frame, y = effects(city=list("abcdefgh"))
    model = model_of(frame.assign(y=y), max_categories=4)
    booster = bare(model, tmp_path)
    assert np.array_equal(booster.inplace_predict(model.matrix(frame)), model.predict(frame))
    with pytest.raises(ValueError, match=r"not in the training set|feature_names mismatch"):
        booster.inplace_predict(frame)
    common = frame[frame["city"].isin(model.inputs[1].categories)]
    common = common.assign(city=common["city"].cat.remove_unused_categories())
    assert not IS_EXACT or np.array_equal(by_frame(booster, common), model.predict(common))


def test_the_bare_booster_matches_text_that_is_not_ascii_or_refuses_it(tmp_path):
    frame, y = effects(city=["東京", "Köln", "Oslo", "Ås"])
    model = model_of(frame.assign(y=y))
    booster, expected = bare(model, tmp_path), model.predict(frame)
    if IS_EXACT:
        assert np.array_equal(by_frame(booster, frame), expected)
    else:
        with pytest.raises(ValueError, match="feature_names mismatch"):
            booster.inplace_predict(frame)
    assert np.array_equal(booster.inplace_predict(model.matrix(frame)), expected)


@pytest.mark.parametrize(
    ("name", "values", "settings", "renamed"),
    [
        ("day", [20260103, 20260104], {}, "bin(day)"),
        ("day", ["2026-01-03", "2026-01-04"], {}, "seconds(day)"),
        ("size", [0.5, 1.5], {"categorical": "size"}, "code(size)"),
        ("x[0]<1", [1, 2], {}, "x%5B0%5D%3C1"),
    ],
)
def test_a_column_that_plain_xgboost_would_misread_has_another_name(
    tmp_path, name, values, settings, renamed
):
    frame = pd.DataFrame({name: values * 20})
    model = model_of(frame.assign(y=[3.0, 7.0, 3.0, 7.5] * 10), **settings)
    booster = bare(model, tmp_path)
    assert (booster.feature_names, list(model.importances)) == ([renamed], [name])
    np.testing.assert_allclose(booster.inplace_predict(model.matrix(frame[:2])), [3, 7.25], 1e-3)
    assert np.array_equal(load_model(tmp_path).predict(frame), model.predict(frame))
    with pytest.raises(ValueError, match="feature_names mismatch"):
        booster.inplace_predict(
            frame.astype("category") if frame[name].dtype.kind == "O" else frame
        )


def test_categories_that_this_xgboost_cannot_read_are_written_again(tmp_path):
    frame, y = effects(city=["Oslo", "Lima", "Pune"])
    model = model_of(frame.assign(y=y))
    content = bytes(bare(model, tmp_path).save_raw())
    (tmp_path / "booster.ubj").write_bytes(content.replace(b"sorted_idx", b"future_key"))
    assert np.array_equal(by_frame(load_model(tmp_path).booster, frame), model.predict(frame))


def test_mlflow_model_takes_integers_for_a_column_that_had_missing_values(tmp_path):
    table = pd.DataFrame({"count": [2, 5, np.nan] * 20, "price": np.linspace(0.1, 0.9, 60)})
    (model := model_of(table.assign(y=np.arange(60) % 3))).save(locate(tmp_path))
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    batch = pd.DataFrame({"count": [2, 5], "price": [0.5, 0.5]})
    with package_model(files, pa.table(table).schema) as directory:
        served = mlflow.pyfunc.load_model(directory)
    assert served.predict(batch)["prediction"].tolist() == model.predict(batch).tolist()


def test_format_1_predicts_as_it_did_and_converts_nothing():
    folder, table = Path(__file__).parent / "runs" / "format-1" / "model", shop(200)
    model = Model.load(locate(folder))
    cities = json.loads((folder / "model.json").read_text())["features"][3]["categories"]
    frame = table.select(FEATURES).to_pandas()
    frame["city"] = frame["city"].map({city: code for code, city in enumerate(cities)})
    chances = xgb.Booster(model_file=folder / "booster.ubj").inplace_predict(frame.astype("f4"))
    assert np.array_equal(model.predict_proba(table)[:, 1], chances)
    assert model.predict(table).tolist() == np.where(chances > 0.5, "yes", "no").tolist()
    with pytest.raises(Error, match="'price' is string"):
        model.predict(table[:1].set_column(1, "price", [["1"]]))
