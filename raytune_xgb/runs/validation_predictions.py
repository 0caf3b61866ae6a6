"""Each fold's predictions for its validation rows, which are read from the tables again."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from raytune_xgb.errors import Error
from raytune_xgb.job.filters import parse_where
from raytune_xgb.model import Model
from raytune_xgb.model.prediction import Predictor, check_kept
from raytune_xgb.model.tables import open_like
from raytune_xgb.runs.contents import RunContents
from raytune_xgb.runs.records import FoldLayout
from raytune_xgb.sources.notations import apply_notations
from raytune_xgb.sources.opening import open_source
from raytune_xgb.sources.source import Source
from raytune_xgb.sources.spark_copy import copies_removed
from raytune_xgb.store.blocks import assign_segments
from raytune_xgb.store.roles import Roles
from raytune_xgb.store.selection import Reader, Selection


def validation_predictions(
    run: RunContents,
    keep: Sequence[str],
    tables: Mapping[str, Any],
    storage_options: Mapping[str, str] | None,
    staging: str | None,
) -> pd.DataFrame:
    """`tables` are given by the setting that names each. The others are found by their names."""
    if not run.finished or (layout := run.folder.fold_layout()) is None:
        raise Error(
            f"{run.out} holds no fold models. They are kept by a finished run with validation, "
            "from release 0.4.0 on."
        )
    if "fold" in keep:
        raise Error("`keep` names 'fold', which the predictions need. Rename that column.")
    folds = layout.split.folds
    predictors = {
        number: Predictor(Model.load(run.folder.fold_model(number)), keep, contributions=False)
        for number in layout.folds
    }
    model, parts, positions = next(iter(predictors.values())).model, [], []
    names = [name for name in run.manifest.tables if name != "test"]
    with copies_removed():
        for table in sorted(
            {_table_of(layout, folds[number - 1].valid[0]) for number in predictors}
        ):
            source = _open(run, names[table], tables, model, storage_options, staging)
            check_kept(keep, source)
            columns = list(dict.fromkeys([*keep, *model.columns]))
            for reader, start, segments in _pieces(run, layout, source, table, model):
                rows = pa.table(list(reader.columns(columns)), columns)
                for number, predictor in predictors.items():
                    chosen = np.flatnonzero(np.isin(segments, folds[number - 1].valid))
                    predicted = predictor.on(rows.take(chosen), Counter())
                    parts.append(predicted.add_column(0, "fold", [np.full(len(chosen), number)]))
                    positions.append(start + reader.positions[chosen])
    frame = pa.concat_tables(parts).to_pandas().set_axis(np.concatenate(positions))
    return frame.sort_index(kind="stable")


def scored_tables(run: RunContents) -> list[str]:
    """Return the settings that name the tables with validation rows."""
    others = [name for name in run.manifest.tables if name.startswith("validation")]
    return others[1::2] or others or ["data"]


def _table_of(layout: FoldLayout, segment: int) -> int:
    return max(0, segment - layout.split.data_segments + 1)


def _open(
    run: RunContents,
    name: str,
    tables: Mapping[str, Any],
    model: Model,
    storage_options: Mapping[str, str] | None,
    staging: str | None,
) -> Source:
    stamp = run.manifest.tables[name]
    where = parse_where(run.manifest.settings["where"]) if name == "data" else ()
    table = tables.get(name, stamp.name)
    opener = partial(open_source, table, where, stamp.version, storage_options, staging=staging)
    try:
        source = open_like(opener, model.inputs)
    except Error as error:
        raise Error(
            f"Cannot read `{name}`, {stamp.name}, again. Pass it as `data`. {error}"
        ) from None
    if source.fingerprint() != stamp.fingerprint:
        raise Error(f"{source.name} no longer has the rows that the run scored. Pass those.")
    return apply_notations(source, run.manifest.inferred.get("notations", {}))


def _pieces(
    run: RunContents, layout: FoldLayout, source: Source, table: int, model: Model
) -> Iterator[tuple[Reader, int, np.ndarray]]:
    """Yield each piece's reader, the position of its first row, and its rows' segments."""
    settings, split, target = run.manifest.settings, layout.split, model.target
    features = [replace(feature, untrained=()) for feature in model.inputs]  # as in the store
    where = parse_where(settings["where"]) if table == 0 else ()
    roles = Roles(target.name, (), frozenset(), None, layout.time, layout.group)
    before, start = np.zeros(len(target.classes or "1"), int), 0
    for i, piece in enumerate(source.pieces()):
        quota = layout.quotas[i] if table == 0 and layout.quotas else None
        selection = Selection(target.name, where, quota, (settings["seed"], table, i))
        if (reader := Reader(piece, selection)).rows and table:
            yield reader, start, np.full(reader.rows, split.data_segments + table - 1)
        elif reader.rows:
            classes = target.class_numbers(target.values(reader.target))
            segments = assign_segments(reader, selection, roles, split, features, target, before)
            yield reader, start, segments
            before = before + np.bincount(classes, minlength=len(before))
        start += piece.rows
