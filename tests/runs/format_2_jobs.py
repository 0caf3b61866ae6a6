"""The table and the settings from which commit 207a6a6 wrote the fixtures in `format-2/`."""

import numpy as np
import pyarrow as pa

_SHARED = {"target": "y", "trials": 3, "rounds": 12, "params": {"max_depth": 3}}
ENSEMBLE_JOB = _SHARED | {"validation": {"folds": 2}}
DATED_JOB = _SHARED


def generate_sales(row_count=100_000, seed=0):
    """Return dated rows with 80 stores, a weekly cycle, missing values and 30 useless columns."""
    rng = np.random.default_rng(seed)
    day, store = rng.integers(0, 700, row_count), rng.integers(0, 80, row_count)
    price = rng.integers(0, 40, row_count)
    target = np.sin(store) + price / 20 + (day % 7 < 2) + rng.normal(size=row_count)
    columns = {
        "date": np.datetime64("2024-01-01") + day.astype("m8[D]"),
        "store": pa.array([f"s{index}" for index in store]),
        "price": pa.array(price, mask=rng.random(row_count) < 0.05),
    }
    noise = {f"n{index}": rng.integers(0, 5, row_count) for index in range(30)}
    return pa.table(columns | noise | {"y": target.round(2)})
