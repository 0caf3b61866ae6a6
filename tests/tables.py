"""Small tables with known structure."""

import numpy as np
import pyarrow as pa

FEATURES = ["price", "stock", "rating", "city", "promoted"]  # of `shop`
RANDOM = {"features": FEATURES, "validation": {"fraction": 0.2}}  # and not by `day`


def shop(rows, seed=0):
    """Targets: `demand` (numbers), `sold_out` (two classes) and `size` (three)."""
    rng = np.random.default_rng(seed)
    price = rng.uniform(1, 10, rows)
    stock = rng.integers(0, 500, rows)
    rating = rng.normal(size=rows).astype("f4")
    unrated = rng.random(rows) < 0.2
    city = rng.choice(["Oslo", "Lima", "Pune", "Köln"], rows)
    promoted = rng.random(rows) < 0.3
    demand = 20 - price + 3 * promoted + 4 * (city == "Lima") + np.where(unrated, -3, rating)
    demand += np.sin(stock / 50) + rng.normal(0, 0.5, rows)
    return pa.table(
        {
            "day": np.datetime64("2026-01-01") + rng.integers(0, 100, rows).astype("m8[D]"),
            "price": price,
            "stock": stock,
            "rating": pa.array(rating, mask=unrated),
            "city": pa.array(city, mask=rng.random(rows) < 0.05),
            "promoted": promoted,
            "demand": demand,
            "sold_out": np.where(demand + rng.normal(0, 2, rows) > 18, "yes", "no"),
            "size": np.array(["small", "medium", "large"])[np.digitize(demand, [13, 18])],
        }
    )
