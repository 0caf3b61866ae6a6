"""The workloads: their files, written once, and the search that every contestant is given."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks import suite, synthetic, wide123

FILE_ROWS = 250_000
ROOT = Path(__file__).parents[1] / "bench-data"
REAL = Path(__file__).parents[2] / "shared" / "data" / "real"
FORECASTERS_SPACE = {
    "max_depth": {"low": 3, "high": 9},
    "eta": {"low": 0.01, "high": 0.2},
    "alpha": {"low": 0, "high": 2},
    "lambda": {"low": 1, "high": 10},
    "gamma": {"low": 0, "high": 5},
    "subsample": {"low": 0.7, "high": 1},
    "min_child_weight": {"low": 1, "high": 9},
}
FORECASTER = {"params": FORECASTERS_SPACE, "rounds": 150, "patience": 25}


@dataclass(frozen=True)
class Table:
    """One search. `settings` are raytune_xgb's, and the peers read them too."""

    name: str
    data: str
    test: str
    target: str = "target"
    objective: str = "reg:squarederror"
    metric: str = "rmse"
    settings: dict = field(default_factory=dict)


def write_files(folder, block, rows, first_seed=0, file_rows=FILE_ROWS):
    """Write `block(seed, rows)` as Parquet files, unless an earlier call has."""
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(parents=True, exist_ok=True)

        def write(start):
            number = start // file_rows
            table = block(first_seed + number, min(file_rows, rows - start))
            integers = [name for name in table.column_names if table[name].type != "float"]
            pq.write_table(table, folder / f"part-{number:05}.parquet", use_dictionary=integers)

        with ThreadPoolExecutor(os.cpu_count()) as threads:
            list(threads.map(write, range(0, rows, file_rows)))
        (folder / "_SUCCESS").touch()
    return str(folder)


def repeated(data, copies):
    """Link a folder's files several times, which costs training the same as new rows would."""
    if copies == 1:
        return data
    files, folder = sorted(Path(data).glob("*.parquet")), Path(f"{data}-times-{copies}")
    folder.mkdir(exist_ok=True)
    for number in range(round(copies * len(files))):
        if not (link := folder / f"part-{number:05}.parquet").exists():
            link.hardlink_to(files[number % len(files)])
    return str(folder)


def three_tables(folder, block, rows, file_rows=FILE_ROWS):
    """Return a training table, and validation and test tables of a fifth of it."""
    fifth = min(rows // 5, 2_000_000)
    sizes = {"train": rows, "valid": fifth, "test": fifth}
    return [
        write_files(folder / name, block, n, i * 10**6, file_rows)
        for i, (name, n) in enumerate(sizes.items())
    ]


def wide(rows):
    data, valid, test = three_tables(ROOT / f"wide123-{rows}", wide123.table, rows)
    return [Table("wide123", data, test, settings=FORECASTER | {"validation": {"data": valid}})]


def weak(rows):
    data, valid, test = three_tables(ROOT / f"weak-{rows}", synthetic.weak, rows)
    return [Table("weak", data, test, settings=FORECASTER | {"validation": {"data": valid}})]


def wide3391(rows):
    data, valid, test = three_tables(ROOT / f"wide3391-{rows}", synthetic.wide3391, rows, 25_000)
    settings = FORECASTER | {"validation": {"data": valid}, "trials": 20}
    return [Table("wide3391", data, test, settings=settings)]


def clicks(rows):
    data, valid, test = three_tables(ROOT / f"clicks-{rows}", synthetic.clicks, rows)
    settings = {"validation": {"data": valid}, "rounds": 2000, "patience": 10}
    settings |= {"categorical": synthetic.CATEGORIES, "monotone": {"price": -1}}
    return [Table("clicks", data, test, "target", "binary:logistic", "logloss", settings)]


def batch(rows):
    from deltalake import write_deltalake

    settings = FORECASTER | {"trials": 20, "validation": {"time": "day", "folds": 3}}
    tables = []
    for i, size in enumerate(np.geomspace(15_000, rows, 18).round().astype(int).tolist()):
        folder = ROOT / f"batch-{rows}" / f"cluster_{i:02}"
        if not (folder / "train" / "_delta_log").exists():
            write_deltalake(folder / "train", synthetic.dated(i, size, i))
        later = partial(synthetic.dated, variant=i, first_day=365, days=73)
        test = write_files(folder / "test", later, size // 5, 1000 + i)
        metrics = {"metrics": ["rmse", "mae"]}
        tables.append(Table(folder.name, str(folder / "train"), test, settings=settings | metrics))
    return tables


def real(rows=None):
    """The public tables, held out as their README says."""
    kinds = [
        (
            "nyc_flights_2013",
            "arr_delay",
            "reg:squarederror",
            "rmse",
            "time_hour",
            "arr_time air_time",
        ),
        ("weather_aus", "RainTomorrow", "binary:logistic", "logloss", "Date", "RISK_MM"),
        (
            "be_mtpl97",
            "nclaims",
            "count:poisson",
            "poisson-nloglik",
            None,
            "id claim amount average",
        ),
        ("fars", "target", "multi:softprob", "mlogloss", None, "RACE HISPANIC_ORIGIN"),
    ]
    tables = []
    for name, target, objective, metric, time, leaks in kinds:
        table = pq.read_table(REAL / f"{name}.parquet").drop_columns(leaks.split())
        table = table.filter(pc.is_valid(table[target]))
        first_held = int(0.8 * len(table))
        if time:
            times = table[time].to_numpy()
            held = times >= np.sort(times)[first_held]
        else:
            held = np.isin(
                np.arange(len(table)), np.random.default_rng(0).permutation(len(table))[first_held:]
            )
        paths = [ROOT / f"{name}-{part}.parquet" for part in ("train", "test")]
        ROOT.mkdir(parents=True, exist_ok=True)
        for path, kept in zip(paths, (~held, held), strict=True):
            pq.write_table(table.filter(kept), path)
        tables.append(Table(name, *map(str, paths), target, objective, metric))
    return tables


def small(rows=None):
    """The tables of `suite.py`, with classes as their positions in sorted order."""
    ROOT.mkdir(parents=True, exist_ok=True)
    tables = []
    for name, public in suite.TABLES.items():
        parts, target, loss = suite.split(public), public.target, ("reg:squarederror", "rmse")
        if parts[0][target].dtype.kind not in "if":
            classes = sorted(set(parts[0][target]))
            parts = [part.assign(**{target: part[target].map(classes.index)}) for part in parts]
            is_pair = len(classes) == 2
            loss = ("binary:logistic", "logloss") if is_pair else ("multi:softprob", "mlogloss")
        paths = [ROOT / f"{name}-{part}.parquet" for part in ("train", "test")]
        for path, part in zip(paths, parts, strict=True):
            part.to_parquet(path, index=False)
        tables.append(Table(name, *map(str, paths), target, *loss))
    return tables


WORKLOADS = {
    "wide123": (wide, 1_000_000),
    "clicks": (clicks, 1_000_000),
    "weak": (weak, 1_000_000),
    "wide3391": (wide3391, 200_000),
    "batch": (batch, 500_000),
    "real": (real, None),
    "suite": (small, None),
}
