"""NumPy arrays as tables, whose columns are named after their positions."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raytune_xgb.errors import Error
from raytune_xgb.sources.frames import to_arrow


def array_columns(count: int) -> list[str]:
    return [f"column_{i}" for i in range(count)]


def are_array_columns(names: Sequence[str]) -> bool:
    return all(re.fullmatch(r"column_\d+", name) for name in names)


def from_array(array: np.ndarray, names: Sequence[str] = ()) -> pa.Table:
    """Return a table with the columns `names`, which a model needs, or else with new names."""
    import pandas as pd

    if array.dtype.names:
        return to_arrow(pd.DataFrame(array))
    if array.ndim != 2:
        raise Error(f"An array of rows needs two dimensions, but its shape is {array.shape}.")
    width, own = array.shape[1], array_columns(array.shape[1])
    is_by_position = are_array_columns(names)
    # A model that uses only some of an array's columns cannot tell how many there were.
    skips_some = is_by_position and set(names) != set(array_columns(len(names)))
    if names and width != len(names) and not skips_some:
        raise Error(f"The model takes {len(names):,} columns, but the array has {width:,}.")
    frame = pd.DataFrame(array, columns=own if is_by_position else names, copy=False)
    return to_arrow(frame.infer_objects())


def with_arrays(data: Any, **settings: Any) -> dict[str, Any]:
    """Return a job's `data` and `settings`, with each array among those made a column of it."""
    arrays = {n: v for n, v in settings.items() if hasattr(v, "__len__") and not isinstance(v, str)}
    if isinstance(data, np.ndarray):
        data = from_array(data)
    if arrays and not (isinstance(data, dict) or hasattr(data, "shape")):
        raise Error(f"`{min(arrays)}` must name a column, unless the table is in memory.")
    for setting, values in arrays.items():
        is_pandas = hasattr(data, "iloc")  # which must keep its index
        data, name = data if is_pandas else to_arrow(data), setting
        if np.shape(values) != (len(data),):
            raise Error(
                f"`{setting}` must be a column's name, or one value for each of {len(data):,} "
                f"rows, but its shape is {np.shape(values)}."
            )
        while name in (data.columns if is_pandas else data.column_names):
            name += "_"
        column = from_array(np.asarray(values)[:, None]).column(0)
        if is_pandas:
            data = data.copy(deep=False)
            data[name] = column.to_numpy()
        else:
            data = data.append_column(name, column)
        settings[setting] = name
    return settings | {"data": data}
