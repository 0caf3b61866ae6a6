"""Timestamps under `spark_udf`, which arrive as the clock times of the Spark session's zone.

Models in MLflow import `predict_in_session_zone` from here, so this path must stay.
"""

import inspect
import os
import sys
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from raytune_xgb.columns.conversion import NAIVE, type_of
from raytune_xgb.columns.text import iso_dates
from raytune_xgb.errors import Error, listing
from raytune_xgb.sources.frames import to_arrow

_REMEDY = """pass it as text: date_format(column, "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX")"""


def predict_in_session_zone(
    predict: Callable[[pd.DataFrame], pa.Table], frame: pd.DataFrame, zoned: Sequence[str]
) -> pa.Table:
    """Predict, having given the `zoned` columns back the time zone that Spark took from them."""
    # Spark sets these for its Python workers, and a model server started by one inherits them.
    if not zoned or not any(name.startswith("PYTHON_WORKER_FACTORY") for name in os.environ):
        return predict(frame)
    naive = [name for name in zoned if _is_naive(frame, name)]
    if not naive:
        return predict(frame)
    if (zone := _session_zone()) is None:
        raise Error(
            f"Spark has removed the time zone of {listing(naive)}, and the model cannot find it "
            f'from this process. Give `spark_udf` env_manager="local", or {_REMEDY}.'
        )
    # When the clocks go back, one clock time is two instants.
    earlier, later = (_localized(frame, naive, zone, is_summer) for is_summer in (True, False))
    predictions = predict(earlier)
    doubtful = [name for name in naive if not earlier[name].equals(later[name])]
    if doubtful and not predictions.equals(predict(later)):
        raise Error(
            f"{listing(doubtful)} holds a time that occurs twice in {zone}, as Spark hands it "
            f"over, and the two predict differently. Set spark.sql.session.timeZone to UTC, or "
            f"{_REMEDY}."
        )
    return predictions


def _session_zone() -> str | None:
    """Return the zone that PySpark converted this batch to."""
    # A task's properties hold the zone only if it was set by hand, but the worker always has it:
    # in its configuration in recent versions of PySpark, and in its serializer in earlier ones.
    frame = inspect.currentframe()
    while frame := frame.f_back if frame else None:
        if "pyspark" in frame.f_code.co_filename:
            for holder, attribute in (("runner_conf", "timezone"), ("self", "_timezone")):
                if isinstance(zone := getattr(frame.f_locals.get(holder), attribute, None), str):
                    return zone
    task = sys.modules["pyspark"].TaskContext.get() if sys.modules.get("pyspark") else None
    return task.getLocalProperty("spark.sql.session.timeZone") if task else None


def _is_naive(frame: pd.DataFrame, name: str) -> bool:
    column = to_arrow(frame, [name])[name]
    dates = iso_dates(column)
    times = column if dates is None else dates
    return type_of(times.type) in NAIVE and times.null_count < len(times)


def _localized(
    frame: pd.DataFrame, names: Sequence[str], zone: str, is_summer: bool
) -> pd.DataFrame:
    table = frame.copy(deep=False)
    for name in names:
        times = pd.to_datetime(frame[name], format="ISO8601")
        table[name] = times.dt.tz_localize(zone, ambiguous=np.full(len(frame), is_summer))
    return table
