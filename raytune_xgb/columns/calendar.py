"""The parts of a date that repeat, which trees cannot work out from seconds since 1970."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Part = Literal["weekday", "month", "day", "hour"]

RANGES: dict[Part, range] = {
    "weekday": range(7),  # from Monday
    "month": range(1, 13),
    "day": range(1, 32),
    "hour": range(24),
}
_FUNCTIONS = {"weekday": "day_of_week"}


def calendar_part(seconds: np.ndarray, part: Part, zone: str | None) -> np.ndarray:
    """Return a part of each instant as a clock in `zone`, or else in UTC, shows it."""
    is_missing = np.isnan(seconds)
    whole = np.floor(np.where(is_missing, 0, seconds)).astype(np.int64)
    instants = pa.array(whole, mask=is_missing).cast(pa.timestamp("s", zone))
    values = pc.call_function(_FUNCTIONS.get(part, part), [instants])
    return values.to_numpy(zero_copy_only=False).astype(np.float32)
