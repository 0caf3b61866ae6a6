"""Workers that fail, come and go."""

import subprocess
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import pytest
from ray.autoscaler.sdk import request_resources

from raytune_xgb import Error, plan, tune
from raytune_xgb.cluster import autoscaler
from raytune_xgb.cluster.autoscaler import get_requested_bundles, scaled_for
from raytune_xgb.driver.nodes import live_nodes
from raytune_xgb.driver.pool import Pool
from raytune_xgb.driver.table import Table
from raytune_xgb.job import Cluster
from raytune_xgb.training.pages import new_pages_folder, pages_disk, remove_abandoned_pages
from tests.conftest import NODE
from tests.tables import FEATURES, shop


def test_a_trial_that_runs_out_of_memory_is_retried_one_placement_down(second_node, tmp_path):
    def hungry(y_true, y_pred):
        from xgboost import collective

        if not collective.is_distributed():
            np.empty(2**50, np.uint8)
        return np.abs(y_true - y_pred).mean()

    result = tune(
        shop(2000),
        "demand",
        features=FEATURES,
        metrics=(hungry, "min"),
        trials=0,
        rounds=5,
        out=tmp_path,
    )
    assert result.plan.rungs[0].placement == "whole"
    assert [(r.placement, r.outcome.state) for r in result.records] == [("sharded", "complete")]


def test_an_error_in_taking_rows_is_reported_as_itself(cluster, tmp_path, monkeypatch):
    class Unloadable:
        def __reduce__(self):
            return divmod, (1, 0)

    monkeypatch.setattr(Table, "assign", lambda *_: [Unloadable()])
    with pytest.raises(Error, match="by zero"):
        tune(shop(100), "demand", features=FEATURES, trials=0, out=tmp_path)


def test_a_node_that_joins_gets_a_worker_and_one_that_dies_loses_it(cluster, monkeypatch):
    monkeypatch.setattr("raytune_xgb.driver.pool._SECONDS_BETWEEN_ROLL_CALLS", 0)
    with Pool(Cluster()) as pool:
        before, node = pool.hardware.concurrency, cluster.add_node(**NODE)
        pool.refresh()
        assert pool.hardware.concurrency == before + 2
        cluster.remove_node(node)
        pool.refresh()
        assert pool.hardware.concurrency == before


def test_a_cluster_without_a_cpu_is_an_error_and_not_a_wait(cluster, monkeypatch):
    bare = [replace(node, cores=0) for node in live_nodes()]
    monkeypatch.setattr("raytune_xgb.driver.pool.live_nodes", lambda: bare)
    with pytest.raises(Error, match="has no CPU"):
        plan(shop(100), "demand")


@pytest.mark.parametrize("is_v2", [False, True], ids=["v1", "v2"])
def test_requested_bundles_are_read_back(cluster, monkeypatch, is_v2):
    def request_and_read(bundles):
        request_resources(bundles=bundles)
        return sorted(get_requested_bundles(), key=str)

    monkeypatch.setattr("ray.autoscaler.v2.utils.is_autoscaler_v2", lambda: is_v2)
    for bundles in ([{"CPU": 1}, {"CPU": 1}, {"custom": 2}], []):
        # Twice, since Ray Data replaces the list periodically once a Dataset has run.
        assert bundles in [request_and_read(bundles) for _ in range(2)]


@pytest.mark.parametrize(("device", "gpu_count"), [("cpu", 0), ("auto", 2), ("cuda", 3)])
def test_autoscaler_request_adds_to_other_jobs_requests(cluster, monkeypatch, device, gpu_count):
    requests = [others := [{"CPU": 1}, {"custom": 2}]]
    monkeypatch.setattr(
        "ray.autoscaler.sdk.request_resources", lambda bundles: requests.append(bundles)
    )
    monkeypatch.setattr(autoscaler, "get_requested_bundles", lambda: list(requests[-1]))
    with scaled_for(200_000_000, device):
        assert requests == [others]
    limits = "ray._private.state.state.get_max_resources_from_cluster_config"
    monkeypatch.setattr(limits, lambda: {"CPU": 64, "GPU": 8})
    resources = chain([{}, {}], repeat({"CPU": 4, "GPU": 1}))
    monkeypatch.setattr("ray.cluster_resources", resources.__next__)
    with scaled_for(200_000_000, device):
        assert next(resources)
        assert (requests[-1].count({"CPU": 1}), requests[-1].count({"GPU": 1})) == (65, gpu_count)
    assert sorted(requests[-1], key=str) == others


def test_a_dead_workers_pages_are_removed(cluster):
    ended = subprocess.Popen(["true"])
    ended.wait()
    abandoned = pages_disk() / f"raytune-xgb-pages-{ended.pid}-x"
    abandoned.mkdir()
    with new_pages_folder() as live:
        remove_abandoned_pages()
        assert (abandoned.exists(), Path(live).exists()) == (False, True)
