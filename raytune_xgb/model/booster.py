"""Making the bare booster predict as `Model` does in plain XGBoost, or refuse the table."""

import json
from collections.abc import Sequence

import xgboost as xgb

from raytune_xgb.columns import Feature
from raytune_xgb.columns.conversion import NUMERIC
from raytune_xgb.model.recoding import Document, store_categories

_FORBIDDEN = str.maketrans({"[": "%5B", "]": "%5D", "<": "%3C"})  # in XGBoost's feature names
_CATEGORIES_KEY = b"\x04cats{"  # in UBJSON: the key's length, the key, and the start of its value


def standalone_booster(document: Document, features: Sequence[Feature]) -> xgb.Booster:
    """Return the booster with its features' names and categories. `document` is changed."""
    recoded = store_categories(document["learner"]["gradient_booster"]["model"], features)
    booster = xgb.Booster(model_file=bytearray(json.dumps(document).encode()))
    names: dict[str, None] = {}
    for feature, is_recoded in zip(features, recoded, strict=True):
        name = _feature_name(feature, is_recoded).translate(_FORBIDDEN)
        while name in names:
            name += "_"
        names[name] = None
    booster.feature_names = list(names)
    return booster


def serialize_booster(booster: xgb.Booster) -> bytes:
    """Return the booster as UBJSON, with the key that older versions of XGBoost need."""
    return _add_poisson_params(bytes(booster.save_raw()))


def read_booster(content: bytes, features: Sequence[Feature]) -> xgb.Booster:
    """Load a saved booster, whichever version of XGBoost wrote its categories."""
    content = _add_poisson_params(content)
    try:
        return xgb.Booster(model_file=bytearray(content))
    except xgb.core.XGBoostError:
        if _CATEGORIES_KEY not in content:
            raise
    # XGBoost 3.2 cannot read them as 3.5 writes them, but skips a key that it does not know.
    bare = xgb.Booster(model_file=bytearray(content.replace(_CATEGORIES_KEY, b"\x04skip{")))
    return standalone_booster(json.loads(bare.save_raw("json")), features)


def _add_poisson_params(content: bytes) -> bytes:
    """Add `poisson_regression_param`, which XGBoost 3.5 omits and 3.2 and 3.3 require."""

    def encode(text: bytes) -> bytes:
        return b"L" + len(text).to_bytes(8) + text

    name = encode(b"name") + b"S" + encode(b"count:poisson")
    params = b"{" + encode(b"max_delta_step") + b"S" + encode(b"0.7") + b"}"
    return content.replace(name + b"}", name + encode(b"poisson_regression_param") + params + b"}")


def _feature_name(feature: Feature, is_recoded: bool) -> str:
    """Name a feature after what the booster takes, so that XGBoost refuses the raw column."""
    if feature.part:
        return feature.label
    if feature.cuts is not None:
        return f"bin({feature.name})"
    if feature.categories:
        return feature.name if is_recoded else f"code({feature.name})"
    is_temporal = feature.type not in (None, "null", "text", *NUMERIC)
    return f"seconds({feature.name})" if is_temporal else feature.name
