"""CatBoost's defaults."""

from catboost import CatBoostClassifier, CatBoostRegressor

from benchmarks.peers.entry import Entry
from benchmarks.peers.frames import Frames


def search(tables, seed, out, given):
    (table,) = tables
    frames, is_class = Frames(table), table.metric.endswith("logloss")
    categories = list(frames.x.select_dtypes("category"))
    options = {"cat_features": categories, "random_seed": seed, "allow_writing_files": False}
    if table.objective == "count:poisson":
        options["loss_function"] = "Poisson"

    def coded(x):
        return x.assign(**{name: x[name].cat.codes for name in categories})

    model = (CatBoostClassifier if is_class else CatBoostRegressor)(verbose=0, **options)
    model.fit(coded(frames.x), frames.y)

    def predict(path):
        x = coded(frames.load(path)[0])
        if not is_class:
            return model.predict(x)
        chances = model.predict_proba(x)
        return chances[:, 1] if chances.shape[1] == 2 else chances

    return [Entry(predict)]
