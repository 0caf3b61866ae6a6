import pytest
from ray import tune

from raytune_xgb import Error, Job
from raytune_xgb.job.params import Choice, Range


def job(**settings):
    return Job(**{"data": "nowhere", "target": "y"} | settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"trails": 5}, "'trails'. Did you mean 'trials'"),
        ({"target": None}, "`target` is required"),
        ({"trials": -1}, "`trials` cannot be -1"),
        ({"cluster": {"memry": "1GB"}}, "Did you mean 'memory'"),
        ({"cluster": {"memory": "lots"}}, "`cluster.memory` cannot be 'lots'"),
        ({"validation": {"fraction": 2}}, "`validation.fraction` cannot be 2"),
        ({"validation": {"fraction": 0.1, "folds": 3}}, "cannot combine folds and fraction"),
        ({"validation": {"horizon": "7d"}}, "needs `validation.time`"),
        ({"validation": False}, "Set `trials` to 0"),
        ({"params": {"eta": 0.1, "learning_rate": 0.1}}, "both 'eta' and 'learning_rate'"),
        ({"params": {"eta": tune.randint(0, 1)}}, "params.eta"),
        ({"params": {"eta": {"low": 1, "high": 5}}}, "params.eta"),
        ({"params": {"max_dept": 3}}, "Did you mean 'max_depth'"),
        ({"params": {"max_depth": 3.5}}, "whole numbers"),
        ({"params": {"max_depth": [3, 9]}}, "a range such as"),
        ({"params": {"max_depth": {"low": 9, "high": 3}}}, "Swap them"),
        ({"params": {"alpha": {"low": 0, "high": 1, "log": True}}}, "`low` above 0"),
        ({"params": {"eta": {"low": 0.1, "high": 0.3, "log": "maybe"}}}, "params.eta.log"),
        ({"params": {"eta": {"low": 0.1, "high": 0.3, "step": "fine"}}}, "params.eta.step"),
        ({"validation": {"splits": [["a", "b"]]}}, "Entry 1 of `validation.splits` is a list"),
        ({"validation": {"splits": [{"train": "a", "data": "b"}, {"train": "c"}]}}, "Entry 2 "),
        ({"validation": {"splits": {"train": "a", "data": "b"}}}, "must be a list"),
        ({"validation": {"time": "t", "horizon": "1.5M"}}, "whole number of months"),
        ({"validation": {"time": "t", "horizon": "1y2d"}}, "3M for calendar months"),
        ({"validation": {"time": "t", "horizon": "0d"}}, "horizon` cannot be 0"),
        ({"validation": {"time": "t", "gap": -1}}, "0 or more"),
        ({"params": {"max_bin": {"choices": [64, 128]}}}, "cannot be searched"),
        ({"params": {"objective": "rank:ndcg"}}, "'rank:ndcg' is not supported"),
        ({"params": {"objective": "reg:quantileerror"}}, "quantile_alpha"),
        ({"params": {"num_boost_round": 10}, "rounds": 20}, "is 10 but `rounds` is 20"),
        ({"params": {"max_depth": {"low": 1, "high": 3}}, "trials": 0}, "needs one value"),
        ({"metrics": ["rsme"]}, "Did you mean 'rmse'"),
        ({"metrics": [len]}, "with its direction"),
        ({"metrics": [(lambda y, p: 0, "min")], "weight": "w"}, "sample_weight"),
        ({"metrics": "auc", "params": {"objective": "count:poisson"}}, "does not suit"),
        ({"features": ["y"]}, "is the target"),
        ({"where": [["a", "~", 1]]}, "operator"),
        ({"where": "a > 1"}, "Write it like"),
        ({"sample": 2.5}, "whole count"),
        ({"time_limit": "soon"}, "like 90s"),
        ({"monotone": {"price": 2}}, "monotone.price"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(Error, match=message):
        job(**settings)


def test_a_pasted_ray_tune_space_sets_ranges_and_settings():
    pasted = job(
        params={
            "max_depth": tune.randint(3, 10),
            "eta": tune.loguniform(0.01, 0.2),
            "subsample": tune.quniform(0.5, 1, 0.1),
            "lambda": tune.choice([1, 10]),
            "tree_method": "hist",
            "device": "cuda:0",
            "eval_metric": ["rmse", "mae"],
            "num_boost_round": 150,
            "early_stopping_rounds": 25,
        }
    )
    assert pasted.params == {
        "max_depth": Range(3, 9, integer=True),
        "eta": Range(0.01, 0.2, log=True),
        "subsample": Range(0.5, 1, step=0.1),
        "lambda": Choice((1, 10)),
        "tree_method": "hist",
    }
    assert (pasted.rounds, pasted.patience, pasted.cluster.device) == (150, 25, "cuda")
    assert [metric.name for metric in pasted.metrics] == ["rmse", "mae"]


def test_quantities_are_read_as_people_write_them():
    read = job(
        sample="1.5M", time_limit="1h30m", cluster={"memory": "2GiB"}, params={"eta": "1e-3"}
    )
    assert (read.sample, read.time_limit, read.cluster.memory) == (1_500_000, 5400, 2**31)
    assert read.params == {"eta": 0.001}


def test_each_metric_has_its_own_direction():
    metrics = job(metrics=["mape", "auc", "error@0.7", (max, "max")]).metrics
    assert [(m.name, m.maximize) for m in metrics] == [
        ("mape", False),
        ("auc", True),
        ("error@0.7", False),
        ("max", True),
    ]


@pytest.mark.parametrize(("text", "expected"), [("no", False), ("False", False), ("yes", True)])
def test_switches_of_a_range_may_be_text(text, expected):
    params = {"alpha": {"low": 1, "high": 9, "log": text, "integer": text}}
    domain = Job(data="t", target="y", params=params).params["alpha"]
    assert (domain.log, domain.integer) == (expected, expected)
