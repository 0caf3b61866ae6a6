"""One contestant's process: it searches, and then, off the clock, scores its models."""

import json
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace


def score(table, predictions):
    from benchmarks.peers.frames import read

    y = read(table.test)[table.target].to_numpy()
    return loss(table.metric, y == "Yes" if y.dtype == object else y, predictions)


def loss(metric, y, predictions):
    import numpy as np
    from scipy.special import gammaln

    y, p = y.astype(float), predictions.astype(float)
    if metric == "rmse":
        return float(np.sqrt(np.mean((y - p) ** 2)))
    if metric == "poisson-nloglik":
        return float(np.mean(gammaln(y + 1) + p - y * np.log(p)))
    chance = p[np.arange(len(y)), y.astype(int)] if p.ndim == 2 else np.where(y == 1, p, 1 - p)
    return float(-np.log(chance.clip(1e-16)).mean())


def main(folder):
    out = Path(folder)
    task = json.loads((out / "task.json").read_text())
    tables = [SimpleNamespace(**table) for table in task["tables"]]
    peer = import_module(f"benchmarks.peers.{task['peer']}")
    entries = peer.search(tables, task["seed"], out, task["given"])
    answers = [
        vars(entry)
        | {"predict": None, "loss": entry.predict and score(table, entry.predict(table.test))}
        for table, entry in zip(tables, entries, strict=True)
    ]
    (out / "answers.json").write_text(json.dumps(answers, default=float))


if __name__ == "__main__":
    main(sys.argv[1])
