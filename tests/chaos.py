"""Kill the driver, a worker or a node at seeded random moments, and check how each run ends.

`python -m tests.chaos 30` runs until thirty have been struck before they ended.
It starts its own Ray, of two nodes on loopback.
"""

import json
import logging
import random
import signal
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import ray

from raytune_xgb import load_result
from tests.tables import shop

KINDS = ("driver", "worker", "node", "sigterm")
ROWS, TRIALS = 45_000, 9
NODE = {"num_cpus": 1, "object_store_memory": 200_000_000}
JOB = {"target": "demand", "drop": ["sold_out", "size"], "trials": TRIALS, "rounds": 50}
JOB["validation"] = {"fraction": 0.2}
# Runs the command with shards worthwhile at any size, so that the last fits span both nodes.
PROGRAM = """
from raytune_xgb import cli
from raytune_xgb.planning import placement
placement.WORTHWHILE_SHARD["cpu"] = 10_000
cli.main()
"""


def write_table(folder):
    folder.mkdir()
    for i in range(3):
        pq.write_table(shop(ROWS // 3, i), folder / f"{i}.parquet")
    return folder


def survive(cluster, data, out, kind, seed):
    """Run a job on `cluster` and a node added to it, strike once, and check the result."""
    rng, node = random.Random(seed), cluster.add_node(**NODE)
    job = out.with_suffix(".yaml")
    job.write_text(
        json.dumps(
            JOB | {"data": str(data), "out": str(out), "cluster": {"address": cluster.address}}
        )
    )

    def start():
        return subprocess.Popen(
            [sys.executable, "-c", PROGRAM, "tune", job],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def records():
        return {path.name: path.read_bytes() for path in out.glob("trials/*.json")}

    driver = start()
    try:
        # Moments are counted in finished fits, so that they cover the run on any machine.
        moment = rng.choice([0, 2, 5, 7, TRIALS, TRIALS, TRIALS, TRIALS + 1])
        while driver.poll() is None and not (
            (out / "run.json").exists() and len(records()) >= moment
        ):
            time.sleep(0.01)
        time.sleep(rng.random() * (2 if moment >= TRIALS else 0.2))
        before, was_running = records(), not (out / "result.json").exists()
        if kind == "worker":
            for worker in rng.sample(found := workers(cluster), min(1, len(found))):
                worker.kill()
        elif kind == "node":
            cluster.remove_node(node, allow_graceful=False)
        else:
            driver.send_signal(signal.SIGKILL if kind == "driver" else signal.SIGTERM)
            said = driver.communicate(timeout=60)[0]
            assert kind == "driver" or not was_running or f"`out` set to {out}" in said, said
            driver = start()
        said = driver.communicate(timeout=200)[0]
        assert driver.returncode == 0, said
    finally:
        driver.kill()
        if node in cluster.worker_nodes:
            cluster.remove_node(node)

    result = load_result(out)
    assert before.items() <= records().items(), "a finished trial was lost or repeated"
    assert result.trials.groupby("rung").size().tolist() == [TRIALS, 1]
    assert "failed" not in set(result.trials["state"]), said
    assert (result.rows, result.model.booster.num_boosted_rounds()) == (
        ROWS,
        result.winner.outcome.best_rounds,
    )
    return f"{len(before)} fits were finished, {said.count('runs again')} ran again" + (
        "" if was_running else ", too late"
    )


def workers(cluster):
    raylets = [
        psutil.Process(node.all_processes["raylet"][0].process.pid)
        for node in cluster.list_all_nodes()
    ]
    found = []
    for process in (child for raylet in raylets for child in raylet.children()):
        try:
            found += [process] * "".join(process.cmdline()).startswith("ray::Worker")
        except psutil.NoSuchProcess:
            continue
    return sorted(found, key=lambda process: process.pid)


def main(runs=30, first_seed=0):
    from ray.cluster_utils import Cluster

    from raytune_xgb.cluster.connection import loopback_only

    with loopback_only(), tempfile.TemporaryDirectory() as scratch:
        cluster = Cluster(initialize_head=True, head_node_args=NODE | {"include_dashboard": False})
        try:
            ray.init(cluster.address, logging_level=logging.ERROR, log_to_driver=False)
            data = write_table(Path(scratch) / "data")
            struck = 0
            for seed in count(first_seed):
                kind = KINDS[seed % len(KINDS)]
                told = survive(cluster, data, Path(scratch) / f"run{seed}", kind, seed)
                print(f"{seed:2} {kind:6} {told}", flush=True)
                if (struck := struck + ("too late" not in told)) == runs:
                    break
        finally:
            ray.shutdown()
            cluster.shutdown()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
