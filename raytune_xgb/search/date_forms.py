"""Which forms of the time column to keep: its timestamp, and its month with its day.

Either can identify a single date, and so carry that date's noise into every forecast. But the
timestamp also carries a change of level, and the month a season.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean

from raytune_xgb.job.objectives import Metric
from raytune_xgb.training.comparison import PairedDifference, compute_standard_error
from raytune_xgb.training.messages import DateForms

_FORECAST_LOSS = Metric("the relative squared residual")
# In standard errors. A gain at the latest origin alone, however large, is just under one.
_MIN_TIMESTAMP_GAIN = 0.5
_MIN_PARTS_GAIN = 2  # higher, since plain XGBoost lacks them and few origins judge them


def select_date_forms(
    forms: DateForms, losses: Mapping[tuple[int, ...], Sequence[float]]
) -> tuple[tuple[int, ...], PairedDifference | None]:
    """Return the forms that improve forecasts, and their loss against that of all forms.

    `losses` has the loss of each subset by origin, earliest first. With under two, all forms stay.
    """
    everything = (forms.timestamp, *forms.parts)
    if len(losses[everything]) < 2:
        return everything, None

    def compare(
        subset: tuple[int, ...], control: tuple[int, ...], origin_count: int | None = None
    ) -> PairedDifference:
        first, second = losses[subset][:origin_count], losses[control][:origin_count]
        error = compute_standard_error(zip(first, second, strict=True))
        return PairedDifference(_FORECAST_LOSS, fmean(first), fmean(second), error)

    def add_helpful_parts(subset: tuple[int, ...]) -> tuple[int, ...]:
        # Over a short horizon the month and the day can stand in for the timestamp, which they
        # cannot do next month. So only the earlier origins, whose horizons are long, judge them.
        difference = compare(subset + forms.parts, subset, max(2, len(losses[subset]) // 2))
        is_helpful = difference.loss_increase < -_MIN_PARTS_GAIN * difference.standard_error
        return subset + forms.parts if is_helpful else subset

    with_timestamp, without = add_helpful_parts((forms.timestamp,)), add_helpful_parts(())
    difference = compare(with_timestamp, without)
    is_helpful = difference.loss_increase <= -_MIN_TIMESTAMP_GAIN * difference.standard_error
    kept = with_timestamp if is_helpful else without
    return kept, compare(kept, everything)
