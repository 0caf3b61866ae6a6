"""The driver's peak memory and CPU seconds before training, at two sizes ten times apart.

python -m benchmarks.driver [CASE ...]
python -m benchmarks.driver dataset
"""

import json
import logging
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import ray
from deltalake import DeltaTable, write_deltalake

from benchmarks import wide123
from raytune_xgb import Job, tune
from raytune_xgb.cluster.connection import loopback_only
from raytune_xgb.sources.opening import open_source
from raytune_xgb.store.data_profile import profile_tables
from raytune_xgb.store.store import build_store


def wide(rows, seed=0):
    values = np.random.default_rng(seed).standard_normal((3392, rows), dtype=np.float32)
    return pa.table(list(values), names=[*(f"c{i}" for i in range(3391)), "target"])


def linked(folder, table, count):
    pq.write_table(table, folder / "0.parquet")
    for i in range(1, count):
        os.link(folder / "0.parquet", folder / f"{i}.parquet")


def files(folder, count):
    linked(folder, wide123.table(0, 50), count)


def zeros(folder, count):
    x = np.random.default_rng(0).standard_normal(135_000, dtype=np.float32)
    linked(folder, pa.table({"x": x**2, "target": np.sort(x - 0.84).clip(0)}), count)


def wide_pieces(folder, count):
    """With 250 values in each piece, as a sparse column has, a profile keeps every one."""
    for i in range(count):
        pq.write_table(wide(250, i), folder / f"{i}.parquet", use_dictionary=False)


def wide_delta(folder, count):
    write_deltalake(folder, wide(10))
    (log,), (file,) = folder.glob("_delta_log/*.json"), folder.glob("*.parquet")
    add = next(line for line in log.read_text().splitlines() if line.startswith('{"add"'))
    for i in range(1, count):
        os.link(file, folder / f"{i}.parquet")
    adds = (add.replace(file.name, f"{i}.parquet") for i in range(1, count))
    log.with_name(f"{1:020}.json").write_text("\n".join(adds))
    assert len(DeltaTable(folder).file_uris()) == count


def wide_groups(folder, count):
    pq.write_table(wide(2 * count), folder / "0.parquet", row_group_size=2)


# How each table is written, its smaller size, and whether it is read as well as opened.
CASES = {
    "files": (files, 1000, True),
    "zeros": (zeros, 40, True),
    "wide-pieces": (wide_pieces, 4, True),
    "wide-delta": (wide_delta, 100, False),
    "wide-groups": (wide_groups, 10, False),
}


def start_ray(**options):
    with loopback_only():
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR, **options)


def measure(case, folder):
    """Print this process's peak, and its CPU seconds in each step."""
    steps = {}

    def timed(name, function, *arguments):
        began = time.process_time()
        result = function(*arguments)
        steps[name] = round(time.process_time() - began, 2)
        return result

    source = timed("opening", open_source, folder)
    if CASES[case][2]:
        start_ray()
        # The driver's costs go by pieces, not rows, so a small file can stand for a wide piece.
        rows = 250 if case == "wide-pieces" else 135_000
        with mock.patch("raytune_xgb.sources.source.piece_rows", lambda _: rows):
            job = Job(data=folder, target="target")
            timed("encoding", build_store, timed("profile", profile_tables, job, source))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // 10**6
    shared = psutil.Process().memory_info().shared // 10**6  # libraries and the object store
    print(json.dumps({"peak MB": peak, "of which shared": shared, **steps}))


def dataset(rows=20_000_000, store=4_000_000_000, block=100_000):
    """Tune a Ray Dataset of over twice the object store, and print what was spilled."""
    from ray._private.internal_api import get_memory_info_reply, get_state_from_address

    start_ray(object_store_memory=store)
    numbers = ray.data.range(rows // block, override_num_blocks=rows // block)
    data = numbers.map_batches(lambda batch: wide123.table(batch["id"][0], block), batch_size=1)
    began = time.time()
    with tempfile.TemporaryDirectory() as out:
        tune(data, "target", trials=0, rounds=2, validation=False, out=out)
    stats = get_memory_info_reply(
        get_state_from_address(ray.get_runtime_context().gcs_address)
    ).store_stats
    print(
        f"{wide123.table(0, block).nbytes * rows / block / 1e9:.1f} GB raw, {store / 1e9:.1f} GB "
        f"of object store, {stats.spilled_bytes_total:,} bytes spilled, {time.time() - began:.0f} s"
    )


def main(*cases):
    for case in cases or CASES:
        size = CASES[case][1]
        for count in (size, 10 * size):
            with tempfile.TemporaryDirectory() as folder:
                # A child would inherit the peak of a process that had written the table.
                for step in (["write", case, folder, str(count)], ["measure", case, folder]):
                    command = [sys.executable, "-m", "benchmarks.driver", *step]
                    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
                print(case, count, output.stdout.strip(), flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", case, folder, count]:
            CASES[case][0](Path(folder), int(count))
        case ["measure", case, folder]:
            measure(case, folder)
        case ["dataset"]:
            dataset()
        case cases:
            main(*cases)
