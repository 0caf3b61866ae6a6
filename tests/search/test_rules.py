from dataclasses import replace

import numpy as np
import xgboost as xgb
from hypothesis import given
from hypothesis import strategies as st

from raytune_xgb.job.objectives import Metric
from raytune_xgb.runs.records import TrialConfig, TrialRecord, pareto_ranks
from raytune_xgb.search.growth import Rounds, promotions, shallowest_first
from raytune_xgb.search.space import Space
from raytune_xgb.training.messages import Outcome
from raytune_xgb.training.scale import Scale
from raytune_xgb.training.stopping import should_prune
from tests.search.simulation import create_outcome, space_of

ROUNDS = Rounds(100, 200)
RMSE = Metric("rmse")


def test_a_model_that_runs_out_of_rounds_climbs_deeper_and_on_all_its_rows():
    def first_two(best_rounds):
        params = {"eta": 0.3, "max_depth": 4, "subsample": 0.7}
        outcome = Outcome("complete", {"rmse": 1}, best_rounds=best_rounds, rounds=200)
        below = [TrialRecord(TrialConfig(0, params), 0, 1, outcome)]
        grown = [params for _, params in promotions(below, space_of({}), ROUNDS, RMSE)]
        return [(params["max_depth"], params["subsample"]) for params in grown[:2]]

    assert first_two(best_rounds=200) == [(5, 1), (6, 1)]
    assert first_two(best_rounds=90) == [(5, 0.7), (4, 0.7)]


def next_depth(scores, metric=RMSE, last_gain=0.0, standard_error=0.001):
    """Return the depth that climbs, from siblings' scores by depth."""
    below = []
    for depth, score in sorted(scores.items(), key=lambda item: metric.loss(item[1])):
        curves = {metric.name: [score + last_gain] * 199 + [score]}
        outcome = create_outcome(score, standard_error * depth, metric.name)
        outcome = replace(outcome, curves=curves, best_rounds=200, rounds=200)
        config = TrialConfig(depth, {"eta": 0.3, "max_depth": depth, "subsample": 1}, parent=0)
        below.append(TrialRecord(config, 1, 1, outcome))
    below = shallowest_first(below, [metric])
    return next(promotions(below, space_of({}), ROUNDS, metric))[1]["max_depth"]


def test_growth_follows_the_margin_by_which_the_deeper_sibling_won():
    assert [next_depth({7: 1, 6: loss}) for loss in (1.0005, 1.002)] == [7, 9]
    assert next_depth({7: 1, 6: 1.002}, standard_error=0.01) == 7
    assert next_depth({7: 0.999, 6: 0.997}, Metric("auc", maximize=True)) == 9


def test_a_tie_goes_to_the_deeper_sibling_while_the_loss_still_falls_steeply():
    losses = (0.9995, 1.0005, 1.002)
    assert [next_depth({4: 1, 5: loss}, last_gain=0.02) for loss in losses] == [6, 6, 5]
    assert [next_depth({4: 1, 5: loss}, last_gain=0.005) for loss in losses] == [5, 5, 5]


def test_a_searched_category_threshold_takes_effect_on_any_xgboost():
    fixed = Space.of({}, is_search=True, has_categories=True, scale=Scale()).fixed
    codes = np.arange(400) % 20
    rows = xgb.DMatrix(codes[:, None], codes % 2, feature_types=["c"], enable_categorical=True)
    stumps = xgb.train(fixed | {"max_depth": 1, "max_cat_threshold": 16, "eta": 1}, rows, 1)
    assert np.array_equal(stumps.predict(rows).round(), codes % 2)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=25))
def test_pareto_ranks_agree_with_their_definition(points):
    metrics = [Metric("rmse"), Metric("auc", maximize=True)]
    records = [
        TrialRecord(TrialConfig(0, {}), 0, 1, Outcome("complete", {"rmse": a, "auc": b}))
        for a, b in points
    ]
    ranks = pareto_ranks(records, metrics)
    for point, rank in zip(points, ranks, strict=True):
        better = [
            r
            for p, r in zip(points, ranks, strict=True)
            if p != point and p[0] <= point[0] and p[1] >= point[1]
        ]
        assert rank == max(better, default=-1) + 1


@given(st.floats(0.005, 0.3))
def test_pruning_spares_a_slow_learner_that_will_win_but_not_one_that_will_lose(eta):
    curve, incumbent = (1 + np.exp(-2 * rate * np.arange(2000)) for rate in (eta, 0.3))
    verdicts = [
        [should_prune(curve[:done], eta, 2000, incumbent + lead, 0.3) for done in range(1, 600, 7)]
        for lead in (0.01, -0.1)
    ]
    assert not any(verdicts[0])
    assert any(verdicts[1])
