"""Price claim frequency: an offset for exposure, and a premium that rises with bonus-malus.

Run it with the path of beMTPL97 as Parquet. The table is from the R package CASdatasets, by
Christophe Dutang and Arthur Charpentier.
"""

import sys

import numpy as np
import pandas as pd

from raytune_xgb import tune

policies = pd.read_parquet(sys.argv[1]).sample(frac=1, random_state=0)
policies["log_expo"] = np.log(policies.expo)
held = len(policies) // 5
test, train = policies[:held], policies[held:]

result = tune(
    train,
    "nclaims",
    drop=["id", "expo", "claim", "amount", "average"],  # the last three give the answer away
    offset="log_expo",
    monotone={"bm": 1},
    params={"objective": "count:poisson"},
    metrics="poisson-deviance",
    test=test,
)
print(result)

for level in (0, 5, 11, 22):
    a_year = result.model.predict(test.assign(bm=level, log_expo=0.0))
    print(f"bonus-malus {level:2}: {a_year.mean():.3f} claims a year")
