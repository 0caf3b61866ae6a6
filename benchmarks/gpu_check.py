"""Check the GPU path on this machine's cards, and print one table."""

import argparse
import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from benchmarks import memory, race, synthetic, wide123, workloads
from raytune_xgb import tune
from raytune_xgb.cluster.connection import connected
from raytune_xgb.training.memory import Gauge

SECONDS = 465  # for the short form, which leaves time to stop within eight minutes
SHAPES = [
    (4_000_000, 123, 9, {"holes": 0.05}),
    (2_000_000, 50, 8, {"category": 4000, "folds": 3}),
    (50_000, 3391, 8, {"holes": 0.01}),
    (12_000_000, 123, 6, {"paged under": "3500MB"}),
]


def card():
    import cupy
    import xgboost

    runtime = cupy.cuda.runtime
    found = f"{runtime.getDeviceCount()} of {runtime.getDeviceProperties(0)['name'].decode()}"
    versions = f"XGBoost {xgboost.__version__}, CuPy {cupy.__version__}, {os.cpu_count()} cores"
    yield "Hardware", f"{found}; {versions}", True


def tests():
    # Other test files import packages that only developers have.
    files = [f for f in Path("tests").rglob("test_*.py") if "mark.gpu" in f.read_text()]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", *sorted(files)]
    ran = subprocess.run(command, capture_output=True, text=True)
    print(ran.stdout, ran.stderr)
    summary = ran.stdout.splitlines()[-1]
    yield "The `gpu` tests", summary, ran.returncode == 0 and "passed" in summary


def losses(rows):
    jobs = {
        "wide123": (wide123.table, {}),
        "clicks": (synthetic.clicks, {"categorical": synthetic.CATEGORIES}),
    }
    with connected(), tempfile.TemporaryDirectory() as out:
        for name, (make, settings) in jobs.items():
            settings |= {"validation": {"data": make(1, rows)}, "trials": 0, "rounds": 50}
            fit = partial(tune, make(0, rows), "target", params={"eta": 0.1}, **settings)
            (cpu,), (gpu,) = (
                fit(cluster={"device": device}, out=f"{out}/{name}-{device}").scores.values()
                for device in ("cpu", "cuda")
            )
            found = f"{gpu:.5g} on the card, {cpu:.5g} on the CPU"
            yield f"Loss within 1%, `{name}`", found, abs(gpu / cpu - 1) < 0.01


def peaks(share):
    """A worker's own gauge starts after CUDA has, so the first card is also watched from here."""
    gauge = Gauge("cuda")
    with connected():
        for rows, columns, depth, special in SHAPES:
            rows = max(500, round(rows * share))
            gauge.peak = 0
            record = memory.measure(rows, columns, depth, special, "cuda", rounds=20)
            estimate, peak = record.planned_bytes, max(gauge.peak, record.outcome.peak_bytes)
            check = f"Memory, {rows:,} by {columns:,}, depth {depth}, {record.placement}"
            yield check, f"peak {peak / 1e6:,.0f} MB of {estimate / 1e6:,.0f} MB", peak <= estimate


def races(rows, trials, copies=1):
    """With `copies`, the files are repeated, and the table is too large for the expert's RAM."""
    (table,) = workloads.wide(rows)
    settings = table.settings | {"cluster": {"device": "cuda"}, "trials": trials}
    table = replace(table, data=workloads.repeated(table.data, copies), settings=settings)
    options = SimpleNamespace(workload="wide123", mlflow=None, memory=False)
    ours = race.run("ours", [table], 0, None, options)
    check = f"`wide123`, {round(rows * copies):,} rows"
    stages = ", ".join(f"{name} {s:.1f}" for name, s in ours["details"][0]["stages"].items())
    yield check, f"{ours['seconds']:.0f} s, rmse {ours['loss']:.5g} ({stages})", True
    if copies == 1:
        expert = race.run("expert", [table], 0, ours, options)
        found = f"{expert['seconds']:.0f} s, rmse {expert['loss']:.5g}"
        ratio = expert["seconds"] / ours["seconds"]
        yield f"{check}, `expert`", f"{found}: {ratio:.2f} times ours", True


def _report(step, log, rows):
    os.setsid()
    with log.open("a") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    try:
        for row in step():
            rows.put(row)
    except (Exception, SystemExit) as error:
        rows.put((_name(step), " ".join(repr(error).split())[:300], False))
    rows.put(None)


def _name(step):
    return getattr(step, "func", step).__name__.capitalize()


def rows_of(step, log, deadline):
    """Run a step in a process of its own, so that a crash or a hang costs only that step."""
    context = multiprocessing.get_context("spawn")
    rows = context.Queue()
    process = context.Process(target=_report, args=(step, log, rows))
    process.start()
    try:
        while time.monotonic() < deadline and (process.is_alive() or not rows.empty()):
            try:
                if (row := rows.get(timeout=1)) is None:
                    process.join()
                    return
                yield row
            except queue.Empty:
                continue
        yield _name(step), "Out of time" if process.is_alive() else "Crashed", False
    finally:
        if process.is_alive():
            os.killpg(process.pid, signal.SIGTERM)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", action="store_true", help="also race at 48M and 228M rows")
    parser.add_argument("--scale", type=float, default=1, help="a share of every table's rows")
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--out", type=Path, default=workloads.ROOT / "gpu-check.md")
    options = parser.parse_args()
    share, trials = options.scale, options.trials
    steps = [card, tests, partial(losses, max(2000, round(200_000 * share))), partial(peaks, share)]
    sizes = [(9e6, 1), (48e6, 1), (48e6, 4.75)] if options.long else [(9e6, 1)]
    steps += [partial(races, round(rows * share), trials, copies) for rows, copies in sizes]
    deadline = time.monotonic() + (float("inf") if options.long else SECONDS)
    log, verdicts = options.out.with_suffix(".log"), []
    options.out.parent.mkdir(parents=True, exist_ok=True)
    with options.out.open("w") as file:

        def write(*cells):
            for stream in (sys.stdout, file):
                print(f"| {' | '.join(cells)} |", file=stream, flush=True)

        write("Check", "Found", "Result")
        write("---", "---", "---")
        for step in steps:
            for check, found, passed in rows_of(step, log, deadline):
                write(check, found.replace("|", "/"), "ok" if passed else "FAILED")
                verdicts.append(passed)
            if not verdicts[0] or time.monotonic() > deadline:
                break
    sys.exit(None if all(verdicts) else f"Some checks failed. See {log}.")


if __name__ == "__main__":
    main()
