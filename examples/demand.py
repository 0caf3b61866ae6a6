"""Forecast daily demand, backtest it by store, and tune again a month later."""

import numpy as np
import pandas as pd
from deltalake import write_deltalake

from raytune_xgb import tune


def sales(first_day, days):
    """Made-up sales of 40 stores, which are higher at weekends and when the price is low."""
    rng, dates = np.random.default_rng(days), pd.date_range(first_day, periods=days)
    rows = pd.MultiIndex.from_product([dates, range(40)], names=["day", "store"]).to_frame(False)
    rows["price"] = rng.uniform(2, 4, len(rows))
    rows["sold"] = rng.poisson((10 + rows.store) * (1 + (rows.day.dt.day_of_week > 4)) / rows.price)
    return rows


job = {
    "features": ["day", "store", "price"],  # naming `day` gives the model its weekday and month
    "categorical": "store",
    "monotone": {"price": -1},
    "params": {"objective": "count:poisson"},
    "metrics": ["poisson-deviance", "mae"],
    "validation": {"time": "day", "horizon": "28d", "folds": 3},
    "warm_start": "previous",
    "out": "runs/demand/v{version}",
}
write_deltalake("lake/sales", sales("2026-01-01", 365), mode="overwrite")
result = tune("lake/sales", "sold", **job)

backtest = result.validation_predictions(keep=["store", "sold"])
errors = (backtest.prediction - backtest.sold).abs()
print(errors.groupby([backtest.store, backtest.fold]).mean().unstack().tail())

write_deltalake("lake/sales", sales("2027-01-01", 31), mode="append")
retuned = tune("lake/sales", "sold", trials=10, **job)  # starts from last month's best
print(retuned)
