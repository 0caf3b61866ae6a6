"""The ladder's sizes: how many rows, bins and trials each rung has."""

import math

from raytune_xgb.planning.hardware import Device
from raytune_xgb.planning.shape import Demand, FoldSize

STEP = 4
LONG_SEARCH = 10  # trials; with fewer, exploring cheaply saves less than training the best again
_MOST_RUNGS = 5
# Fewer rows rank settings badly on a CPU, and are no faster on a GPU.
_FEWEST_ROWS = {"cpu": 8_000, "cuda": 200_000}
_LEAST_STEP = 1.25  # from a lowest rung that saves by its bins more than by its rows
_FEWEST_MINORITY_ROWS = 500
_FEWEST_VALIDATION_ROWS = 10_000
_ROWS_TO_RANK_BY = 1500  # of validation, for which a lower rung may do without further folds
_MOST_LOWER_FOLDS = 2  # of random folds that a run chose itself
_FEWEST_COLUMNS_TO_CUT, _FEWEST_CELLS_TO_CUT = 32, 800_000


def count_rungs(demand: Demand, device: Device) -> int:
    if not demand.ladder or demand.trials <= 1:
        return 1
    rows, fewest = max(fold.train for fold in demand.folds), _fewest_rows(demand, device)
    has_two = demand.own_folds or (device == "cpu" and rows / fewest >= _LEAST_STEP)
    if has_two and demand.trials >= LONG_SEARCH and rows / fewest < STEP:
        return 2
    # A further rung must save more on the trials below than it adds for those that climb.
    useful = 2 + math.log(demand.trials, STEP)
    return max(1, int(min(1 + math.log(rows / fewest, STEP), useful + 0.5, _MOST_RUNGS)))


def cuts_columns(demand: Demand, rungs: int) -> bool:
    """Whether the search tries leaving columns out, which a small table gains too little by."""
    rows, columns = max(fold.train for fold in demand.folds), demand.shape.columns
    is_large = columns >= _FEWEST_COLUMNS_TO_CUT and rows * columns >= _FEWEST_CELLS_TO_CUT
    return demand.may_cut and rungs > 1 and is_large


def rung_folds(demand: Demand, rung: int, rungs: int) -> tuple[FoldSize, ...]:
    if not (below_top := rungs - 1 - rung):
        # A lone trial there has won already, and is trained only to find its rounds and its score.
        return demand.folds[-1:] if demand.in_time and rungs > 2 else demand.folds
    rows, sizes = max(fold.train for fold in demand.folds), []
    share = min(max(STEP**-below_top, _fewest_rows(demand, "cpu") / rows), 1)
    folds = demand.folds
    if demand.own_folds:
        folds = folds[-min(math.ceil(_ROWS_TO_RANK_BY / folds[-1].valid), _MOST_LOWER_FOLDS) :]
    elif demand.in_time and rung == 0:
        folds = folds[-math.ceil(_ROWS_TO_RANK_BY / folds[-1].valid) :]
    for fold in folds:
        train = math.ceil(fold.train * share)
        valid = max(train // 2, _FEWEST_VALIDATION_ROWS // len(folds))
        sizes.append(FoldSize(train, min(fold.valid, int(valid / demand.shape.thinned_share))))
    return tuple(sizes)


def rung_bins(rows: int, max_bin: int) -> int:
    """On few rows a round is mostly the search through bins, so the lower rungs merge some."""
    return min(max_bin, 32 if rows < 30_000 else 64 if rows < 1_000_000 else max_bin)


def rung_trials(trials: int, rung: int, rungs: int, candidates: int = 1) -> int:
    if rung == 0:
        return max(trials, 1)
    # It takes two trials to tell how fast trees should grow with the rows.
    pair = 2 if trials >= LONG_SEARCH else 1
    if rung == rungs - 1:
        return max(pair, candidates) if rungs == 2 and pair == 2 else 1
    return max(pair, round(trials / (16 if rungs == 3 else 8))) if rung == 1 else pair


def _fewest_rows(demand: Demand, device: Device) -> float:
    return max(_FEWEST_ROWS[device], _FEWEST_MINORITY_ROWS / demand.minority)
