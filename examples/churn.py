"""Find as many leaving customers as possible, with four in five of those found right."""

import numpy as np
import pandas as pd
from sklearn.metrics import classification_report

from raytune_xgb import tune


def customers(rows, seed):
    """Made-up customers, of whom about 3% leave."""
    rng = np.random.default_rng(seed)
    plan, months = rng.choice(["monthly", "yearly"], rows), rng.integers(1, 72, rows)
    complaints = rng.poisson(0.6, rows)
    margin = -8 + 2.4 * complaints + 2 * (plan == "monthly") - months / 30
    fate = np.where(rng.random(rows) < 1 / (1 + np.exp(-margin)), "churn", "stay")
    return pd.DataFrame({"plan": plan, "months": months, "complaints": complaints, "fate": fate})


past, future = customers(60_000, 0), customers(20_000, 1)
result = tune(past, "fate", positive="churn", metrics=["recall@0.8", "aucpr"], test=future)
print(result)

print(f"Call a customer whose chance of leaving is above {result.model.threshold:.2f}")
print(classification_report(future.fate, result.model.predict(future)))
