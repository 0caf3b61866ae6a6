"""How raw columns become numbers. The store and the model share this, so they cannot disagree."""

from raytune_xgb.columns.arrays import LARGEST, floats, is_text, kind_of, labelled, numbers
from raytune_xgb.columns.feature import Feature, Target

__all__ = [
    "LARGEST",
    "Feature",
    "Target",
    "floats",
    "is_text",
    "kind_of",
    "labelled",
    "numbers",
]
