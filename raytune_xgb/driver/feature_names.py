"""The matrix's columns under the names that users know them by."""

from collections.abc import Iterator

from raytune_xgb.errors import listing
from raytune_xgb.store.encoding import Encoding
from raytune_xgb.training.messages import DateForms


def find_date_forms(encoding: Encoding, time_feature: str | None) -> DateForms | None:
    """Return the matrix columns of `time_feature`'s timestamp, month and day, if it has them."""
    features = [encoding.columns[run.start].feature for run in encoding.matrix_columns]
    indices = {f.part: index for index, f in enumerate(features) if f.name == time_feature}
    if not indices.keys() >= {None, "month", "day"}:
        return None
    return DateForms(indices[None], (indices["month"], indices["day"]))


def list_column_names(encoding: Encoding) -> list[list[str]]:
    """Return the features behind each matrix column."""
    labels = _list_labels(encoding)
    return [[labels[index] for index in run] for run in encoding.matrix_columns]


def list_dropped_features(encoding: Encoding) -> tuple[str, ...]:
    """Return each table column that no matrix column uses, and each unused form of the others."""
    used, names = set(encoding.used), encoding.names
    used_names = {names[index] for index in used}
    dropped = (
        label if name in used_names else name
        for index, (name, label) in enumerate(zip(names, _list_labels(encoding), strict=True))
        if index not in used
    )
    return tuple(dict.fromkeys(dropped))


def describe_layout(encoding: Encoding) -> Iterator[str]:
    """Yield notes for a layout whose evidence is not stored, as in a run of format 2."""
    if dropped := list_dropped_features(encoding):
        yield f"Dropped {len(dropped):,} features, all listed in `left_out`: {listing(dropped)}."
    if encoded := [encoding.names[index] for index in encoding.leveled if index in encoding.used]:
        yield f"Target encoding of {listing(encoded)} is used."


def _list_labels(encoding: Encoding) -> list[str]:
    """Name each feature. A date that has calendar parts is `seconds(NAME)`, as in the booster."""
    features = [column.feature for column in encoding.columns]
    dates = {feature.name for feature in features if feature.part}
    return [f"seconds({f.name})" if f.name in dates and not f.part else f.label for f in features]
