"""What a search does when cards misbehave, and what it asks of them. Always on the stand-in."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from raytune_xgb import Error, plan, tune
from raytune_xgb.planning.placement import WORTHWHILE_SHARD
from tests.cards import Cards, gpu_node, standin_environment
from tests.conftest import NODE
from tests.tables import FEATURES, shop

ROWS = 20_000
SPARE_THE_PROBE = {"from_rows": 5000}
SEARCH = {"trials": 4, "params": {"max_depth": {"low": 2, "high": 6}}}


def test_a_gpu_without_cupy_is_an_error_unless_the_device_is_auto(cluster):
    if find_spec("cupy"):
        pytest.skip("needs a machine without CuPy")
    with gpu_node(cluster, 1, **NODE):
        with pytest.raises(Error, match=r"No module named 'cupy'.*\[cuda12\]"):
            plan(shop(100), "demand", features=FEATURES, cluster={"device": "cuda"})
        planned = plan(shop(100), "demand", features=FEATURES)
    assert {rung.device for rung in planned.rungs} == {"cpu"}
    assert "No GPU can be used, so the CPU trains." in planned.notes


@pytest.fixture(scope="module")
def two_cards(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cards")
    with gpu_node(cluster, 2, folder, **NODE | {"num_cpus": 4}):
        yield Cards(folder)


@pytest.fixture
def cards(two_cards):
    two_cards.inject()
    return two_cards


@pytest.fixture
def sharding(monkeypatch):
    """Make the planner spread even a small fit over the cards."""
    monkeypatch.setitem(WORTHWHILE_SHARD, "cuda", 1000)


@pytest.fixture
def run(tmp_path):
    def run(table=None, target="demand", **settings):
        settings = {
            "features": FEATURES,
            "validation": {"fraction": 0.2},
            "trials": 0,
            "rounds": 5,
        } | settings
        return tune(shop(ROWS) if table is None else table, target, out=tmp_path, **settings)

    return run


def test_a_card_that_disagrees_with_the_cpu_is_left_out_before_the_search(cards, run):
    cards.inject(garbles=["1"])
    result = run()
    assert {fit["card"] for fit in cards.fits(5000)} == {"0"}
    (note,) = (note for note in result.notes if "GPU 1" in note)
    assert "where the CPU's scored" in note


def test_a_build_of_xgboost_that_falls_back_to_the_cpu_is_an_error(cards, run):
    cards.inject(cpu_build=True)
    with pytest.raises(Error, match="trained on the CPU instead"):
        run(cluster={"device": "cuda"})


def test_a_worker_is_replaced_after_a_cuda_error(cards, run):
    cards.inject(cuda=["0", "1"], once=True, **SPARE_THE_PROBE)
    result = run(**SEARCH)
    assert "failed" not in {r.outcome.state for r in (*result.records, result.reference)}
    assert len({fit["process"] for fit in cards.fits()}) == 3
    assert sum(len(node.gpus) for node in result.plan.hardware.nodes) == 2


@pytest.mark.parametrize(("bad", "device"), [(["0"], "cuda"), (["0", "1"], "cpu")])
def test_a_card_that_fails_again_is_given_up(cards, run, sharding, bad, device):
    cards.inject(cuda=bad, **SPARE_THE_PROBE)
    result = run()
    assert (result.rows, result.plan.rungs[-1].device) == (ROWS, device)
    assert sum("failed twice" in note for note in result.notes) == len(bad)


@pytest.mark.parametrize("when", [{}, SPARE_THE_PROBE], ids=["at the start", "later"])
def test_cards_that_cannot_reach_each_other_train_alone(cards, run, sharding, when, capfd):
    cards.inject(nccl=True, **when)
    result = run()
    assert [(rung.device, rung.placement) for rung in result.plan.rungs] == [("cuda", "whole")] * 2
    assert any("NCCL failure" in note for note in result.notes)
    assert "".join(capfd.readouterr()).count("runs again") == (2 if when else 0)


def test_a_fit_that_outgrows_the_cards_is_paged_through_the_async_pool(cards, run):
    cards.inject(memory="resident", **SPARE_THE_PROBE)
    result = run(validation={"time": "day", "folds": 2, "horizon": "7d"}, refit=False)
    assert [record.placement for record in result.records] == ["paged"]
    assert {(fit["paged"], fit["pooled"]) for fit in cards.fits(5000)} == {(True, True)}


def test_a_fit_that_no_card_holds_moves_to_the_cpu_and_says_so(cards, run):
    cards.inject(memory="all", **SPARE_THE_PROBE)
    assert any("so the CPU trained" in note for note in run(refit=False).summary.notes)


def test_shards_with_and_without_a_complete_row_agree_on_the_intercept(cards, run, sharding):
    # Only the first of the table's two blocks has a complete row.
    rows = 2**19
    x = np.where(np.arange(rows) < 2**18, np.arange(rows) % 7, np.nan)
    table = {"x": x, "demand": 5 + np.sin(np.arange(rows))}
    result = run(table, features=["x"], validation=False, rounds=1, params={"eta": 1e-6})
    assert result.model.predict({"x": [1.0]}) == pytest.approx([5], abs=0.01)
    assert {(fit["shards"], fit["dense"]) for fit in cards.fits(5000)} == {(2, True)}


def test_what_packed_trials_ask_of_a_card(cards, run, monkeypatch):
    monkeypatch.setattr("raytune_xgb.driver.pool.on_databricks", lambda: True, raising=False)
    run(target="sold_out", metrics=["auc", "logloss"], refit=False, **SEARCH | {"trials": 12})
    trials = [fit for fit in cards.fits(5000) if "logloss" in fit["metrics"]]
    assert len(trials) == 13  # with the reference fit
    assert all("auc" in fit["metrics"] for fit in trials), "AUC is scored on the card"
    assert len({fit["thread"] for fit in trials}) == 13, "a fit's cache ends with its thread"
    assert all(fit["labels_on_host"] for fit in trials), "no trial moves a shared matrix's labels"
    assert {fit["interface"] for fit in trials} == {"eth"}


@pytest.mark.timeout(900)
def test_the_gpu_check_runs_to_its_end(cards, cluster, tmp_path):
    environment = standin_environment(cards.folder) | {
        "PYTHON": sys.executable,
        "RAY_ADDRESS": cluster.address,
        "PYTEST_ADDOPTS": "-k more_workers",  # the others run in this suite anyway
    }
    script, table = Path(__file__).parents[2] / "scripts" / "gpu-check", tmp_path / "table.md"
    command = [script, "--scale", "0.0005", "--trials", "2", "--out", table]
    ran = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert ran.stdout == table.read_text()
    checks = ["stand-in", "1 passed", "on the CPU", "peak", "times ours"]
    assert [ran.stdout.count(words) for words in checks] == [2, 1, 2, 4, 1]
