"""What a contestant hands in, and how the peers read a workload."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Entry:
    predict: Callable  # from a test table's path, called after the clock has stopped
    trace: list = field(default_factory=list)  # (time, validation loss) of each finished trial
    details: dict = field(default_factory=dict)
    saved_at: float = field(default_factory=time.time)
    started_at: float | None = None  # if the clock starts later than the process


def limits(table):
    """Return the workload's trials, rounds and patience, which default to raytune_xgb's."""
    defaults = {"trials": 50, "rounds": 1000, "patience": 20}
    return [table.settings.get(name, default) for name, default in defaults.items()]


def space(table, has_categories):
    from raytune_xgb.job.params import parse_params
    from raytune_xgb.search.space import Space
    from raytune_xgb.training.scale import Scale

    return Space.of(parse_params(table.settings.get("params", {})), True, has_categories, Scale())
