"""raytune_xgb, as a user calls it."""

from benchmarks.peers.entry import Entry
from raytune_xgb import tune, tune_many


def search(tables, seed, out, given):
    table = tables[0]
    settings = table.settings | given | {"seed": seed, "out": out}
    settings["params"] = settings.get("params", {}) | {"objective": table.objective}
    if len(tables) == 1:
        return [entry(tune(table.data, table.target, **settings))]
    results = tune_many({each.name: each.data for each in tables}, table.target, **settings)
    return [entry(results[each.name]) for each in tables]


def entry(result):
    def predict(path):
        from benchmarks.peers.frames import read

        model, rows = result.model, read(path)
        if model.classes is None:
            return model.predict(rows)
        chances = model.predict_proba(rows)
        return chances[:, 1] if len(model.classes) == 2 else chances

    first = next(iter(result.manifest.metrics))
    trace = [(r.finished, r.outcome.scores[first]) for r in result.leaders]
    details = {"params": result.best_params, "rounds": result.best_rounds}
    details |= {"scores": result.scores, "planned_seconds": result.plan.seconds}
    details["left_out"] = len(result.left_out)
    details["stages"] = result.summary.seconds
    details["climbers"] = result.trials.query("rung > 0").to_csv(index=False, float_format="%.5g")
    return Entry(predict, sorted(trace), details)
