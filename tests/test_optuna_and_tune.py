"""Optuna's samplers and studies, and Ray Tune's callbacks."""

import json

import numpy as np
import optuna
import pytest
from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback

from raytune_xgb import Error, Job, load_result, tune
from raytune_xgb.job.objectives import Metric
from raytune_xgb.runs.records import TrialConfig, TrialRecord
from raytune_xgb.search.proposals import Proposer
from raytune_xgb.training.messages import Outcome
from tests.search.simulation import space_of
from tests.tables import RANDOM, shop


class Lowest(optuna.samplers.RandomSampler):
    def sample_independent(self, study, trial, param_name, param_distribution):
        return param_distribution.low


@pytest.mark.parametrize("name", ["random", "QMCSampler", "nsgaii"])
def test_a_named_sampler_proposes_the_same_for_the_same_seed(name):
    def proposals(seed):
        sampler = Job(data="t", target="y", sampler=name).sampler
        proposer = Proposer(space_of({}), [Metric("rmse")], seed, [], sampler)
        return [proposer.ask(trial) for trial in range(3)]

    assert proposals(0) == proposals(0) != proposals(1)


def run_proposer(sampler, trial_count, seed=0, failed_trial=None):
    """Return the proposer and each trial's `eta`, which is also its loss."""
    proposer, etas = Proposer(space_of({}), [Metric("rmse")], seed, [], sampler, trial_count), []
    for trial in range(trial_count):
        etas.append((params := proposer.ask(trial))["eta"])
        outcome = (
            Outcome("failed")
            if trial == failed_trial
            else Outcome("complete", scores={"rmse": etas[-1]})
        )
        proposer.tell(TrialRecord(TrialConfig(trial, params), 0, 1, outcome))
    return proposer, etas


def test_nsgaii_improves_on_random_within_50_trials():
    late = {
        name: [run_proposer(name, 50, s)[1][30:] for s in range(3)] for name in ("nsgaii", "random")
    }
    assert np.mean(late["nsgaii"]) < 0.5 * np.mean(late["random"])


def test_qmc_is_one_even_sequence_that_depends_on_the_seed():
    first, second = (run_proposer("qmc", 9, seed)[1][1:] for seed in (0, 1))
    assert not set(first) & set(second)
    assert np.histogram(np.log(first), 8, np.log([0.01, 0.3]))[0].tolist() == [1] * 8


@pytest.mark.parametrize(("sampler", "state"), [("tpe", "COMPLETE"), ("random", "FAIL")])
def test_only_tpe_is_told_a_loss_for_a_failed_trial(sampler, state):
    assert run_proposer(sampler, 2, failed_trial=1)[0]._study.trials[1].state.name == state


@pytest.mark.parametrize(
    "settings",
    [
        {"sampler": "tpee"},
        {"sampler": optuna.samplers.GridSampler({})},
        {"callbacks": print},
        {"sampler": optuna.samplers.CmaEsSampler(), "metrics": ["rmse", "mae"]},
    ],
)
def test_what_would_not_work_is_refused(settings):
    with pytest.raises(Error, match=next(iter(settings))):
        Job(data="t", target="y", **settings)


def test_a_sampler_proposes_and_tunes_loggers_see_parameters_and_scores(cluster, tmp_path):
    settings = {"sampler": Lowest(), "callbacks": [JsonLoggerCallback(), CSVLoggerCallback()]}
    result = tune(shop(500), "demand", trials=4, rounds=5, out=tmp_path, **settings, **RANDOM)
    assert result.records[3].config.params["eta"] == 0.01
    lines = [file.read_text().splitlines()[-1] for file in tmp_path.glob("tune/*/result.json")]
    logged = {(each["config"].get("eta"), each.get("rmse")) for each in map(json.loads, lines)}
    assert logged >= {(r.config.params["eta"], r.outcome.scores["rmse"]) for r in result.records}
    assert (len(list(tmp_path.glob("tune/*/progress.csv"))), list(tmp_path.rglob("*.pkl"))) == (
        6,
        [],
    )


def test_the_study_has_every_trial(finished):
    study = load_result(finished.out).study
    assert len(study.trials) == len(finished.records)
    assert finished.winner.config.params in [trial.params for trial in study.best_trials]
    importances = optuna.importance.get_param_importances(study, target=lambda t: t.values[0])
    assert importances.keys() == finished.manifest.space.keys()
