"""Time each interface on a small and a large table: `python -m benchmarks.interfaces`"""

import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
from deltalake import write_deltalake

from benchmarks.workloads import wide
from raytune_xgb import tune
from raytune_xgb.cluster.connection import connected

SIZES = (15_000, 1_000_000)


def seconds(action, repeat=3):
    return min(timeit.repeat(action, number=1, repeat=repeat))


def command(*arguments):
    line = [sys.executable, "-m", "raytune_xgb", *map(str, arguments)]
    return lambda: subprocess.run(line, check=True, capture_output=True)


def reading(table, scratch):
    """From the call to the end of encoding, on a Ray whose workers have made their imports."""
    rows = pq.read_table(table.data)
    write_deltalake(scratch / "delta", rows)
    sources = {"Parquet": table.data, "Delta": scratch / "delta", "pandas": rows.to_pandas()}
    for name, data in sources.items():
        result = tune(data, "target", trials=0, validation=False, rounds=1, out=scratch / name)
        stages = result.summary.seconds
        yield f"Reading {name}", sum(stages[stage] for stage in ("starting", "reading", "encoding"))


def predicting(table, model):
    frame = pd.read_parquet(table.data).drop(columns="target")
    for name, rows in {"": frame, " of one row": frame[:1]}.items():
        yield f"`predict`{name}", seconds(lambda rows=rows: model.predict(rows))
        plain = seconds(lambda rows=rows: model.booster.inplace_predict(rows))
        yield f"`inplace_predict`{name}", plain


def commands(table, rows, out):
    cluster = ["--columns", 123, "--cores", 16, "--memory", "128GB"]
    real = command("plan", "--data", table.data, "--target", "target")
    yield "`plan` of a table", seconds(real, repeat=1)
    yield "`plan` from numbers", seconds(command("plan", "--rows", rows, *cluster))
    yield "`show`", seconds(command("show", out))
    yield "`--help`", seconds(command("--help"))


def measure(rows, scratch):
    (table,) = wide(rows)
    limit = 20 if rows == SIZES[0] else 60
    began = time.time()
    result = tune(table.data, "target", trials=500, time_limit=limit, out=scratch / "limited")
    times = {"`time_limit`": limit, "A default search under it": time.time() - began}
    times |= predicting(table, result.model)
    times |= commands(table, rows, result.out)
    with connected():
        tune(wide(SIZES[0])[0].data, "target", trials=0, rounds=1, out=scratch / "warm-up")
        times |= reading(table, scratch)
    return times


def main():
    columns = []
    for rows in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            columns.append(measure(rows, Path(scratch)))
    print("| Seconds |", " | ".join(f"{rows:,} rows" for rows in SIZES), "|\n| --- | ---: | ---: |")
    for name in columns[0]:
        print(f"| {name} |", " | ".join(f"{column[name]:.3g}" for column in columns), "|")


if __name__ == "__main__":
    main()
