"""How a good config changes on its way to more rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from raytune_xgb.job.objectives import Metric
from raytune_xgb.job.params import Choice, Range
from raytune_xgb.runs.records import TrialRecord
from raytune_xgb.search.mix import CANDIDATES
from raytune_xgb.search.space import Params, Space
from raytune_xgb.training.comparison import PairedDifference

_FAST_SHARE = 0.6  # of the highest learning rate, above which configs are explored
_QUICK_DISTANCE = 40  # rounds times the highest learning rate
_LONGER_ON_MORE_ROWS = 1.5
_LONGER_IF_CUT_SHORT = 1.5
_UNDERFIT = 1.5  # times the most rounds
_STEEP = 0.01  # a gain in score over the last fifth of the rounds


class Rounds(NamedTuple):
    """How many rounds a promoted config should need."""

    aim: int
    most: int
    more_rows: bool = True  # whether the rung has far more than the lowest


def quick_space(space: Space) -> Space:
    """Return the space with only its high learning rates.

    A lower rate is nearly always a little better and much slower, whatever the other parameters
    are. So they are explored at a high one, and `rescaled` then sets it for the best of them.
    """
    name = space.spelling("eta")
    domain = space.searched.get(name or "")
    if not name or not isinstance(domain, Range) or len(space.searched) < 4:
        return space
    fast = replace(domain, low=domain.nearest(domain.high * _FAST_SHARE))
    return replace(space, searched=space.searched | {name: fast})


def quick_rounds(space: Space) -> int:
    """Return the most rounds for exploring `quick_space`.

    A config that needs more is too slow to be worth a gain within the noise of few rows.
    """
    domain = space.searched[space.spelling("eta") or ""]
    return math.ceil(_QUICK_DISTANCE / domain.nearest(1))


def rescaled(record: TrialRecord, space: Space, rounds: Rounds, more_rows: bool) -> Params:
    """Return a trial's config, slowed down to the rounds aimed at or sped up to the most."""
    params, name = record.config.params, space.spelling("eta")
    if name is None:
        return params
    # What a model needs stays about the same in rounds times the learning rate.
    needed = _rounds_needed(record, more_rows)
    factor = max(min(needed / rounds.aim, 1), needed / rounds.most)
    eta = params[name] if factor == 1 else float(f"{params[name] * factor:.2g}")
    return params | {name: space.searched[name].nearest(eta)}


def deeper(params: Params, space: Space, levels: int) -> Params:
    """Return a config with larger trees, inside the user's bounds. A fixed size stays."""
    grown = dict(params)
    if (depth := params.get("max_depth")) and "max_depth" in space.searched:
        domain = space.searched["max_depth"]
        if isinstance(domain, Choice):
            grown["max_depth"] = sorted(c for c in domain.choices if c >= depth)[: levels + 1][-1]
        else:
            grown["max_depth"] = domain.nearest(depth + levels * (domain.step or 1))
    if (leaves := params.get("max_leaves")) and "max_leaves" in space.searched:
        grown["max_leaves"] = space.searched["max_leaves"].nearest(leaves * 2**levels)
    return grown


def promotions(
    below: Sequence[TrialRecord], space: Space, rounds: Rounds, metric: Metric
) -> Iterator[tuple[TrialRecord, Params]]:
    """Yield configs for the next rung, most promising first, each with the trial it grew from.

    Few rows favour small models, so the best come one level deeper. The very best also comes at
    other depths, which lets the rung measure how fast capacity should grow.
    """
    step = _levels_to_add(below, space, rounds, metric)
    likely, unlikely = step - 1, step + 1
    if step == 1 and _is_underfit(below[0], space, rounds):
        likely, unlikely = unlikely, likely
    moves = [(0, step), (0, likely), (1, 1), (0, unlikely), (2, 1)]
    for place, levels in [*moves, *((place, 1) for place in range(3, len(below)))]:
        if place < len(below):
            record = below[place]
            params = deeper(rescaled(record, space, rounds, True), space, levels)
            # Leaving rows out guards against an overfit that such a model never reaches.
            if "subsample" in space.searched and _is_underfit(record, space, rounds):
                params["subsample"] = space.searched["subsample"].nearest(1)
            yield record, params


def varied(
    below: Sequence[TrialRecord], space: Space, rounds: Rounds
) -> Iterator[tuple[TrialRecord, Params]]:
    """Yield good configs whose trees differ in depth, since a mix gains by members that differ."""
    depths: list[int] = []
    for gap in (2, 1, 0):
        for record in below[: max(CANDIDATES, len(below) // 2)]:
            depth = record.config.params.get("max_depth", 0)
            if all(abs(depth - other) >= gap for other in depths):
                depths.append(depth)
                params = rescaled(record, space, rounds, more_rows=True)
                yield record, deeper(params, space, rounds.more_rows)


def shallowest_first(below: Sequence[TrialRecord], metrics: Sequence[Metric]) -> list[TrialRecord]:
    """Put first the shallowest trial that is as good as the best, on a rung above the lowest.

    Few depths are tried from there on, so a level won by chance would be paid for at full size.
    """

    def is_as_good(record: TrialRecord) -> bool:
        return all(_is_tied(record, below[0], metric) for metric in metrics)

    equals = [record for record in below if record.rung and is_as_good(record)]
    first = min(equals, key=_depth, default=None)
    return sorted(below, key=lambda record: record is not first)


def _is_tied(record: TrialRecord, best: TrialRecord, metric: Metric) -> bool:
    return not PairedDifference.from_outcomes(metric, record.outcome, best.outcome).is_worse


def _is_underfit(record: TrialRecord, space: Space, rounds: Rounds) -> bool:
    """Whether, on more rows, a config would run out of rounds even at its highest rate."""
    needed = _rounds_needed(record, True)
    if name := space.spelling("eta"):
        needed *= record.config.params[name] / space.searched[name].nearest(1)
    return needed > _UNDERFIT * rounds.most


def _levels_to_add(
    below: Sequence[TrialRecord], space: Space, rounds: Rounds, metric: Metric
) -> int:
    """Read the rate of growth from how a rung's best trial fared against its own siblings."""
    best = below[0]
    family = {best.config.parent, best.config.trial} - {None}
    siblings = [r for r in below[1:] if best.rung and family & {r.config.parent, r.config.trial}]
    score = best.outcome.scores[metric.name]
    tied = [r for r in siblings if _is_tied(r, best, metric)]
    if any(_depth(r) > _depth(best) for r in tied) and _is_underfit(best, space, rounds):
        # Only noise holds the deeper one back, and more rows have less of it.
        curve = best.outcome.curves[metric.name]
        return 1 if metric.is_within(_STEEP, curve[len(curve) * 4 // 5], score) else 2
    is_deepest = siblings and not tied and all(_depth(r) < _depth(best) for r in siblings)
    # A model that needs more rounds than it should have is short of capacity.
    return 2 if is_deepest and _rounds_needed(best, True) > rounds.aim else 1


def _depth(record: TrialRecord) -> float:
    """Return a trial's `max_depth`, where 0 means no limit."""
    return record.config.params.get("max_depth") or math.inf


def _rounds_needed(record: TrialRecord, more_rows: bool) -> float:
    """Return the rounds that a trial's config would need, at its own learning rate."""
    outcome = record.outcome
    needed = outcome.best_rounds * (_LONGER_ON_MORE_ROWS if more_rows else 1)
    was_cut_short = outcome.rounds - outcome.best_rounds < min(5, 0.05 * outcome.rounds)
    return needed * (_LONGER_IF_CUT_SHORT if was_cut_short else 1)
