"""What is decided about MLflow with no server."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raytune_xgb import Error, Job
from raytune_xgb.tracking.address import Address


def address(**settings):
    return Address.of(Job(data="shop", target="demand", **settings))


def test_the_setting_wins_over_the_environment_and_that_over_databricks(monkeypatch):
    assert address() is None
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "16.4")
    assert address().uri == "databricks"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    assert address().uri == "http://127.0.0.1:1"
    assert address(mlflow={"uri": "http://127.0.0.1:2"}).uri == "http://127.0.0.1:2"
    assert address(mlflow=False) is None


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (True, "no tracking server"),
        ({"register": "demand"}, "no tracking server"),
        ({"register": "x' OR name = 'y"}, "`mlflow.register` cannot be"),
        ({"experment": "a"}, "Did you mean 'experiment'"),
        ("http://ada:s3cret@127.0.0.1", "cannot be a str"),
    ],
)
def test_a_bad_setting_is_explained(setting, message):
    with pytest.raises(Error, match=message) as raised:
        address(mlflow=setting)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    "uri",
    ["https://ada:s3cret@host/x", "postgresql://ada:p@s3cret/@host/x", "https://host/x?key=s3cret"],
)
def test_credentials_are_never_shown(uri):
    job = Job(data="shop", target="demand", mlflow={"uri": uri})
    found = Address.of(job)
    assert str(found).endswith("://host/x")
    assert "s3cret" not in f"{job!r} {found!r} {found.explain(OSError(f'{uri}/api failed'))}"


@given(st.lists(st.text(min_size=1, max_size=300), min_size=2, max_size=2, unique=True))
def test_any_name_becomes_a_valid_key_of_its_own(names):
    from mlflow.utils.validation import _validate_metric

    from raytune_xgb.tracking.entries import key

    for name in names:
        _validate_metric(key(name), 0.0, 0, 0)
    assert key(names[0]) != key(names[1])


def test_a_long_curve_is_thinned_but_keeps_its_best_and_last_rounds():
    from raytune_xgb.tracking.entries import curve_rounds

    assert curve_rounds(1000, 334) == sorted([*range(1, 1000, 10), 334, 1000])
    assert curve_rounds(0, 0) == []
