"""The generated tables besides `wide123`. Each function makes one block from a seed."""

import numpy as np
import pyarrow as pa

from benchmarks import wide123

CATEGORY_SIZES = (5, 8, 12, 24, 50, 100, 250, 600, 1500, 4000)
CATEGORIES = [f"c{i}" for i in range(len(CATEGORY_SIZES))]


def clicks(seed, rows):
    """Binary, 2% positive: 40 numbers with holes and 10 integer categories. `price` lowers it."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(777)
    x = rng.standard_normal((40, rows), dtype=np.float32)
    holes = rng.random((40, rows), dtype=np.float32) < np.linspace(0, 0.3, 40)[:, None]
    logit = -4.87 - 0.6 * x[0] + 0.5 * holes[30]
    for j in range(16):
        a, b = fixed.integers(1, 40, 2)
        term = (np.sin(2 * x[a]), x[a] * (x[b] > 0), np.tanh(x[a] * x[b]), np.abs(x[a]) - 0.8)[
            j % 4
        ]
        logit += term * 1.1 / (1 + j) ** 0.6
    columns = {"price": np.exp(x[0])} | {
        f"x{j}": pa.array(x[j], mask=holes[j]) for j in range(1, 40)
    }
    for name, size in zip(CATEGORIES, CATEGORY_SIZES, strict=True):
        level = (size * rng.random(rows) ** 3).astype(np.int32)  # a few values are common
        effect = fixed.normal(0, 0.3, size)
        logit += effect[level] - effect[:3].mean() / 2
        columns[name] = fixed.permutation(size).astype(np.int32)[level]
    return pa.table(
        columns | {"target": (rng.random(rows) < 1 / (1 + np.exp(-logit))).astype("i1")}
    )


def weak(seed, rows):
    """A regression on 80 columns that all matter, most of them too little to show on few rows."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(4242)
    x = rng.standard_normal((80, rows), dtype=np.float32)
    target = rng.standard_normal(rows, dtype=np.float32)
    for j, column in enumerate(x):
        effect = (np.sin(2 * column), column, np.abs(column), column > fixed.normal())[j % 4]
        target += effect * np.float32(0.9 if j < 6 else 0.07)
    return pa.table([*x, target], names=[*(f"x{j}" for j in range(80)), "target"])


def wide3391(seed, rows):
    """3,391 columns with missing values, of which 300 matter, each less than the one before."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(3391)
    effects = dict(zip(fixed.permutation(3391), 1.5 / np.arange(1, 301) ** 0.7, strict=False))
    columns, target = {}, rng.standard_normal(rows, dtype=np.float32)
    for j in range(3391):
        values = rng.integers(-500, 500, rows, dtype=np.int16)
        if j in effects:
            target += np.float32(effects[j]) * np.sin(values / np.float32(150 + j % 200))
        columns[f"x{j}"] = pa.array(values, mask=rng.random(rows, dtype=np.float32) < 0.05)
    return pa.table(columns | {"target": target})


def dated(seed, rows, variant, first_day=0, days=365):
    """`wide123` with a day, and a target that differs a little from variant to variant."""
    table = wide123.table(seed, rows)
    own = np.random.default_rng(variant)
    a, b = (table[f"f{j}"].to_numpy() for j in own.integers(0, 20, 2))
    target = (
        table["target"].to_numpy() * own.uniform(0.7, 1.3)
        + own.normal(0, 0.5) * a
        + 0.3 * np.abs(b)
    )
    day = np.datetime64("2025-01-01") + (first_day + np.arange(rows) * days // rows).astype("m8[D]")
    return (
        table.drop_columns("target")
        .append_column("day", [day])
        .append_column("target", [target.astype("f4")])
    )


def numbers(seed, rows, columns, holes=0.0, classes=0, category=0, sparse=0.0):
    """Noisy numbers. With `holes`, that share of cells and at least one in every row is missing.

    With `sparse`, the last column has only that share of its values.
    """
    rng = np.random.default_rng(seed)
    hole_at = rng.integers(0, columns, rows)
    table, signal = {}, rng.standard_normal(rows, dtype=np.float32)
    for j in range(columns):
        values = rng.integers(0, 1000, rows, dtype=np.int16)
        if j < 12:
            signal += values / 300
        mask = (rng.random(rows, dtype=np.float32) < holes) | (hole_at == j) if holes else None
        table[f"x{j}"] = pa.array(values, mask=mask)
    if sparse:
        table[f"x{columns - 1}"] = pa.array(values, mask=rng.random(rows) > sparse)
    if category:
        table["x0"] = pa.array(rng.integers(0, category, rows, dtype=np.int32))
    return pa.table(
        table | {"target": (signal * 2).astype(np.int32) % classes if classes else signal}
    )
