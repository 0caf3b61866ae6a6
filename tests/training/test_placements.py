"""One suite for every placement: each must train the model that one worker does."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from raytune_xgb import Job
from raytune_xgb.driver.open_job import OpenTables
from raytune_xgb.driver.pool import Pool
from raytune_xgb.driver.staging import assignments, rung_rows
from raytune_xgb.planning.footprint import Footprint
from raytune_xgb.planning.placement import Placement
from raytune_xgb.planning.plan import make_plan
from raytune_xgb.planning.reservations import reserve
from raytune_xgb.store.store import build_store
from raytune_xgb.training.decoding import decode
from raytune_xgb.training.memory import Gauge
from raytune_xgb.training.messages import Fit, Progress
from raytune_xgb.training.probe import PROBE, probe_shards
from raytune_xgb.training.shards import Shards
from raytune_xgb.training.worker import Worker
from tests.conftest import NODE
from tests.tables import FEATURES, shop

PLACEMENTS = [("paged", 1), ("sharded", 2), ("paged", 2)]


@pytest.fixture(scope="module")
def two_nodes(cluster):
    node = cluster.add_node(**NODE)
    yield
    cluster.remove_node(node)


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def pool(request):
    """Two nodes' CPUs, or the cards."""
    request.getfixturevalue("two_nodes" if request.param == "cpu" else "gpus")
    with Pool(Job(data="", target="y", cluster={"device": request.param}).cluster) as workers:
        yield workers


def workers(pool):
    return len(pool.hardware.slots(pool.hardware.devices[0]))


def trainer(pool, table, target, kept=None, **settings):
    settings = {"validation": {"fraction": 0.2}, "trials": 0, "features": FEATURES} | settings
    job = Job(data=table, target=target, **settings)
    problem = OpenTables.of(job).problem()
    store = build_store(problem.profile)
    demand = problem.demand(store.encoding, store.split, store.present)
    rung = make_plan(demand, pool.hardware).rungs[0]
    store = replace(store, encoding=replace(store.encoding, kept=kept, target_encoded=bool(kept)))
    folds, metrics = rung_rows(store, rung, False), problem.profile.metrics

    def train(kind, shards, repeats=1):
        if shards > workers(pool):
            pytest.skip("needs two cards")
        placement = Placement(kind, pool.hardware.devices[0], shards, 1, 1, 2, Footprint(0, 0), 0)

        def assign(nodes):
            dealt = assignments(store, folds, metrics, rung.bins, demand.shape, placement, nodes)
            return [replace(assignment, batch_rows=rung.rows // 2 + 1) for assignment in dealt]

        reservation = reserve(pool.workers, "rung", placement)
        names = pool.load(reservation, assign)
        assert (len(set(names)), pool.loaded(reservation, timeout=60)) == (shards, True)
        fit = Fit("fit", "rung", problem.fixed_params, job.rounds, job.patience, keep_model=True)
        fit, outcomes = replace(fit, score_blocks=True), []
        for _ in range(repeats):
            running = Shards(fit, names)
            while isinstance(outcome := running.poll(), Progress):
                pass
            outcomes.append(outcome)
        assert outcome.state == "complete"
        booster = pool.take_boosters(reservation, "fit/done")[-1]
        reservation.leave()
        pool.release("rung", [worker for worker in pool.workers if worker.held.pop("rung", None)])
        return outcomes, decode(booster, store.encoding, folds[-1])

    return train


@pytest.mark.parametrize(
    ("target", "params", "tolerance"),
    [
        ("demand", {"objective": "reg:squarederror"}, 0.002),
        ("demand", {"objective": "count:poisson"}, 0.002),
        ("demand", {"objective": "reg:tweedie"}, 0.002),
        ("demand", {"objective": "reg:gamma"}, 0.002),
        ("size", {}, 0.002),
    ],
)
def test_every_placement_trains_what_one_worker_does(pool, target, params, tolerance):
    settings = {
        "params": params | {"max_depth": 3},
        "rounds": 12,
        "monotone": {"price": -1} if params else {},
    }
    train = trainer(pool, shop(12_000), target, validation={"folds": 2}, **settings)
    (expected,), _ = train("whole", 1)
    for placement in (p for p in PLACEMENTS if p[1] <= workers(pool)):
        (outcome,), _ = train(*placement)
        assert outcome.scores == pytest.approx(expected.scores, rel=tolerance), placement


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]},
    ],
)
def test_absolute_and_quantile_loss_shard_as_well_when_the_files_are_unlike(pool, params):
    # The table's two blocks differ in a way that no feature shows.
    table = shop(2**19)
    drift = np.where(np.arange(2**19) < 2**18, 0, np.random.default_rng(1).exponential(9, 2**19))
    table = table.set_column(6, "demand", [table["demand"].to_numpy() + drift])
    train = trainer(pool, table, "demand", params=params | {"max_depth": 3}, rounds=25)
    (expected,), _ = train("whole", 1)
    for placement in [("sharded", 2), ("paged", 2)]:
        (outcome,), _ = train(*placement)
        assert outcome.scores == pytest.approx(expected.scores, rel=0.002), placement


def test_every_placement_target_encodes_alike(pool):
    rng = np.random.default_rng(0)
    store, (useless, missed, noise) = rng.integers(0, 400, 20_000), rng.normal(size=(3, 20_000))
    table = {"store": store, "useless": useless, "missed": missed}
    table["aisle"] = aisle = rng.integers(0, 64, 20_000)
    table["y"] = store % 5 + 0.5 * (missed > 0) + 0.5 * (aisle % 2) + noise
    settings = {"features": None, "categorical": ["store", "aisle"]}
    settings |= {"rounds": 20, "params": {"max_depth": 3}}
    train = trainer(pool, table, "y", kept=(0,), **settings)
    (expected,), _ = train("whole", 1)
    assert expected.scores["rmse"] == pytest.approx(np.sqrt(1 + 2 / 16), rel=0.04)
    for placement in (p for p in PLACEMENTS if p[1] <= workers(pool)):
        (outcome,), _ = train(*placement)
        assert outcome.scores == pytest.approx(expected.scores, rel=0.002), placement
        block_mean = np.mean(outcome.block_scores["rmse"])
        assert block_mean == pytest.approx(outcome.scores["rmse"], rel=0.002), placement


def test_auc_and_early_stopping_are_global_when_a_shard_has_no_positive_row(pool):
    valid = shop(400, 1)
    valid = valid.set_column(7, "sold_out", [np.where(np.arange(400) == 5, "yes", "no")])
    train = trainer(
        pool,
        shop(3000),
        "sold_out",
        validation={"data": valid},
        metrics=["auc", "logloss"],
        patience=3,
    )
    (expected,), _ = train("whole", 1)
    (outcome,), model = train("sharded", 2)
    assert (outcome.best_rounds, outcome.rounds) == (expected.best_rounds, expected.best_rounds + 3)
    assert outcome.scores == pytest.approx(expected.scores, rel=1e-5)
    assert outcome.scores["auc"] == pytest.approx(
        roc_auc_score(np.arange(400) == 5, model.predict_proba(valid)[:, 1])
    )


def test_a_gathered_metric_of_many_rows_is_scored_every_few_rounds(pool):
    valid = shop(300_000, 1)
    train = trainer(
        pool, shop(3000), "sold_out", validation={"data": valid}, metrics="auc", rounds=8
    )
    curves = [train(*placement)[0][0].curves["auc"] for placement in [("whole", 1), ("sharded", 2)]]
    assert len(set(curves[0])) == 8
    assert curves[1] == pytest.approx(
        [curves[0][n - 1] for n in (1, 1, 3, 3, 3, 6, 6, 8)], rel=1e-4
    )


def test_more_workers_than_validation_rows_leave_no_shard_empty(pool):
    train = trainer(pool, shop(500), "demand", validation={"data": shop(1, 1)}, rounds=3)
    assert train("sharded", 2)[0][0].scores == pytest.approx(
        train("whole", 1)[0][0].scores, rel=1e-4
    )


def test_300_trials_build_once_and_leave_a_workers_memory_flat(pool):
    outcomes, _ = trainer(pool, shop(20_000), "demand", rounds=1)("whole", 1, repeats=300)
    assert sum(outcome.built_matrices for outcome in outcomes) == 1
    assert outcomes[-1].peak_bytes < outcomes[20].peak_bytes + 10e6


def test_a_fit_between_two_samples_of_the_gauge_has_its_peak(cluster, monkeypatch):
    monkeypatch.setattr(Gauge, "_watch", lambda self: None)
    worker = Worker("cpu", 1, {})
    worker.hold(PROBE.matrix_key, *probe_shards(1))
    assert worker.fit(PROBE).peak_bytes > 0
