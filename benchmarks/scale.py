"""Jobs that are large for one small machine. Each must finish on all its rows."""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import synthetic, workloads
from benchmarks.watch import watch
from raytune_xgb import load_result

ROOT = workloads.ROOT


def classifier(rows, copies=1):
    """`clicks`, with its files repeated."""
    (table,) = workloads.clicks(rows)
    return table.settings | {
        "data": workloads.repeated(table.data, copies),
        "trials": 0,
        "params": {"max_depth": 6},
        "rounds": 3,
    }


def capped():
    """The 10M rows take 3.2 GB as matrices, with their validation rows."""
    return classifier(5_000_000, copies=2) | {"cluster": {"memory": "1GB"}}


def wide():
    block = partial(synthetic.numbers, columns=3391, holes=0.01)
    data = workloads.write_files(ROOT / "wide3391", block, 500_000, file_rows=50_000)
    params = {"objective": "reg:absoluteerror", "max_bin": 128, "max_depth": 10}
    return {"data": data, "trials": 0, "rounds": 2, "params": params}


JOBS = {
    "clicks-5M": partial(classifier, 5_000_000),
    "clicks-50M": partial(classifier, 5_000_000, copies=10),
    "capped": capped,
    "wide": wide,
}


def main(*names):
    print(
        "| Job | Rows trained | Placement | Round, s | Estimate, MB | Worker, MB | Driver, MB | "
        "Whole, s |"
    )
    print("| --- | ---: | --- | ---: | ---: | ---: | ---: | ---: |")
    for name in names or JOBS:
        with tempfile.TemporaryDirectory() as scratch:
            job, out = Path(scratch) / "job.yaml", Path(scratch) / "run"
            job.write_text(json.dumps(JOBS[name]() | {"target": "target", "out": str(out)}))
            usage = watch(
                [sys.executable, "-m", "raytune_xgb", "tune", job],
                ROOT / f"{name}.log",
            )
            result = load_result(out)
            record, outcome = result.winner, result.winner.outcome
            each = (outcome.seconds - outcome.build_seconds) / outcome.rounds
            sizes = " | ".join(
                f"{b / 1e6:,.0f}"
                for b in (record.planned_bytes, outcome.peak_bytes, usage.main_bytes)
            )
            print(
                f"| {name} | {result.rows:,} | {record.placement} | {each:.2f} | "
                f"{sizes} | {usage.seconds:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
