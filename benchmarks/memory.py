"""The memory estimate against a worker's measured peak, over many shapes. Prints a table."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.synthetic import numbers
from benchmarks.workloads import write_files
from raytune_xgb import tune
from raytune_xgb.cluster.connection import connected

SHAPES = [
    # rows, columns, depth, and what else is special
    (100_000, 20, 6, {}),
    (3_000_000, 123, 6, {}),
    (4_000_000, 50, 6, {"holes": 0.05}),
    (2_000_000, 123, 6, {"holes": 0.9}),
    (2_000_000, 40, 6, {"sparse": 0.05}),
    (4_000_000, 50, 6, {"category": 4000}),
    (3_000_000, 50, 8, {"category": 4000, "holes": 0.05}),
    (14_000_000, 12, 6, {}),
    (12_000_000, 12, 4, {"objective": "reg:absoluteerror"}),
    (6_000_000, 12, 4, {"classes": 7}),
    (1_000_000, 12, 3, {"classes": 50}),
    (200_000, 400, 10, {}),
    (200_000, 400, 14, {}),
    (60_000, 3391, 6, {"holes": 0.01}),
    (2_000_000, 50, 6, {"folds": 3}),
    (10_000_000, 20, 10, {"paged under": "1100MB"}),
    (60_000, 3391, 4, {"holes": 0.01, "paged under": "700MB"}),
]


def measure(rows, columns, depth, special, device, rounds=2):
    special = dict(special)
    params = {
        "max_depth": depth,
        "subsample": 0.8,
        "objective": special.pop("objective", "reg:squarederror"),
    }
    if "classes" in special:
        params["objective"] = "multi:softprob"
    validation = {"folds": special.pop("folds", None)}
    cap = "gpu_memory" if device == "cuda" else "memory"
    cluster = {"device": device, cap: special.pop("paged under", None)}
    with tempfile.TemporaryDirectory() as scratch:
        block = partial(numbers, columns=columns, **special)
        data = write_files(Path(scratch) / "data", block, rows)
        settings = {"params": params, "validation": validation, "cluster": cluster}
        settings |= {
            "categorical": ["x0"] if "category" in special else [],
            "out": f"{scratch}/run",
        }
        return tune(data, "target", trials=0, rounds=rounds, refit=False, **settings).winner


def main():
    print("| Rows | Columns | Depth | Also | Estimate, MB | Peak, MB | Over |")
    print("| ---: | ---: | ---: | --- | ---: | ---: | ---: |")
    with connected():
        for rows, columns, depth, special in SHAPES:
            record = measure(rows, columns, depth, special, "cpu")
            estimate, peak = record.planned_bytes, record.outcome.peak_bytes
            also = ", ".join(f"{name} {value}" for name, value in special.items())
            sizes = f"{estimate / 1e6:,.0f} | {peak / 1e6:,.0f} | {estimate / peak - 1:.0%}"
            print(f"| {rows:,} | {columns:,} | {depth} | {also} | {sizes} |", flush=True)


if __name__ == "__main__":
    main()
