"""Opening a table whose columns must match a model's."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from raytune_xgb.columns import Feature
from raytune_xgb.columns.conversion import NAIVE, ZONED, type_of
from raytune_xgb.sources.source import Source, TypeHints


def open_like(opener: Callable[..., Source], features: Sequence[Feature]) -> Source:
    """Call `opener(hints=...)` so that a CSV file loses nothing that `features` need."""
    types = {feature.name: feature.type for feature in features}
    text = [name for name, kind in types.items() if kind == "text"]
    hints = TypeHints(text, notations={f.name: f.notation for f in features if f.notation})
    source = opener(hints=hints)
    # A CSV file's offsets are lost when it is read as UTC, and with them its clock times.
    zoned = [
        f.name for f in source.schema if types.get(f.name) in NAIVE and type_of(f.type) in ZONED
    ]
    return opener(hints=replace(hints, text=text + zoned)) if zoned else source
