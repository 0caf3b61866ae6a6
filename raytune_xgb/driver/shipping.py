"""From the last fits' boosters to the model that is saved, and to each fold's."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
import xgboost as xgb

from raytune_xgb.errors import listing
from raytune_xgb.model import Model
from raytune_xgb.model.merging import merged
from raytune_xgb.model.recoding import Document
from raytune_xgb.runs.records import TrialRecord
from raytune_xgb.search.mix import Members, Mix, affordable, choose_mix, folds_to_keep
from raytune_xgb.search.space import Params
from raytune_xgb.training.assignment import Assignment, FoldRows
from raytune_xgb.training.decoding import Untrained, decode, decoded_trees, to_model
from raytune_xgb.training.matrices import plain_matrix
from raytune_xgb.training.scoring import Truth, pooled_scores

_THREADS = 3
_NO_SPLIT = (
    "The model has no split, so it predicts one value for every row. Either the features say "
    "nothing of the target, or the penalties in `params` are too high for it."
)


@dataclass(frozen=True)
class Candidate:
    record: TrialRecord
    boosters: Sequence[bytes]  # of the top rung's folds, as far as they were kept


@dataclass(frozen=True)
class Shipment:
    model: Model
    folds: list[Model]
    rounds: int  # of the winner
    threshold: float | None = None  # of the first metric that picks one
    members: tuple[int, ...] = ()  # the trials of a mix
    scores: dict[str, float] | None = None  # of a mix, where they are not the winner's

    def with_threshold(self, threshold: float | None) -> "Shipment":
        model, *folds = (replace(each, threshold=threshold) for each in (self.model, *self.folds))
        return replace(self, model=model, folds=folds)


def single(top: Assignment, winner: Candidate, refit: tuple[bytes, FoldRows] | None) -> Shipment:
    """Ship the winner's refit, or else its last fold."""
    pairs = [*zip(winner.boosters, top.folds[-len(winner.boosters) :], strict=False)]
    models = [
        decode(booster, top.encoding, fold, top.scale.intercept)
        for booster, fold in [*pairs, *filter(None, [refit])]
    ]
    folds = models[: len(pairs)] if len(pairs) == len(top.folds) and top.folds[0].valid else []
    return Shipment(models[-1], folds, models[-1].trained_rounds, winner.record.outcome.threshold)


def mixed(
    top: Assignment, candidates: Sequence[Candidate], params: Params, outputs: int
) -> Shipment:
    """Ship the mean of the best trials' fold models."""
    winner, count = candidates[0].record.outcome, len(top.folds)
    each_round = outputs * params.get("num_parallel_tree", 1)
    sizes = [each_round * each.record.outcome.best_rounds for each in candidates]
    mix, scores, threshold = Mix((0,), [(0,)] * count), None, winner.threshold
    if len(sets := affordable(sizes, count)) > 1:
        mix, scores, threshold = _scored_mix(top, candidates, sets, params)
    kept = folds_to_keep(sum(sizes[i] for i in mix.members), count)

    def trees(member: int, fold: int) -> Document:
        booster = candidates[member].boosters[fold]
        return decoded_trees(booster, top.encoding, top.folds[fold], top.scale.intercept)

    def mean_of(parts: list[tuple[int, int]], untrained: Untrained) -> Model:
        return to_model(merged([decoded[part].result() for part in parts]), top.encoding, untrained)

    whole = [(member, fold) for fold in range(kept) for member in mix.members]
    by_fold = [[(member, fold) for member in own] for fold, own in enumerate(mix.by_fold)]
    # XGBoost reads and writes JSON without the GIL, which is half of this work.
    with ThreadPoolExecutor(_THREADS) as threads:
        decoded = {part: threads.submit(trees, *part) for part in set(whole).union(*by_fold)}
        untrained = [{}, *(fold.untrained for fold in top.folds)]
        model, *folds = threads.map(mean_of, [whole, *by_fold], untrained)
    members = tuple(candidates[i].record.config.trial for i in mix.members)
    return Shipment(model, folds, winner.best_rounds, threshold, members, scores)


def _scored_mix(
    top: Assignment, candidates: Sequence[Candidate], sets: Sequence[Members], params: Params
) -> tuple[Mix, dict[str, float], float | None]:
    """Choose a mix, and return with it its out-of-fold scores and threshold."""
    truths, margins = [], []
    for number, fold in enumerate(top.folds):
        matrix = plain_matrix(top, fold)
        boosters = (xgb.Booster(model_file=bytearray(c.boosters[number])) for c in candidates)
        each = np.array([booster.predict(matrix, output_margin=True) for booster in boosters])
        margins.append({members: each[list(members)].mean(axis=0) for members in sets})
        truths.append(
            Truth(matrix.get_label(), matrix.get_weight() if top.encoding.weight else None)
        )
    folds, first = list(zip(truths, margins, strict=True)), top.metrics[0]
    mix = choose_mix(
        {
            members: [
                first.loss(t.score([first], m[members], params)[first.name]) for t, m in folds
            ]
            for members in sets
        }
    )
    chosen = [(truth, each[own]) for (truth, each), own in zip(folds, mix.by_fold, strict=True)]
    by_fold = [truth.score(top.metrics, own, params) for truth, own in chosen]
    means = {metric.name: fmean(fold[metric.name] for fold in by_fold) for metric in top.metrics}
    pooled, threshold = pooled_scores(top.metrics, chosen, params)
    return mix, means | pooled, threshold


def model_notes(shipment: Shipment) -> Iterator[str]:
    model, members = shipment.model, shipment.members
    if not any(model.importances.values()):
        yield _NO_SPLIT
    if members:
        yield (
            f"The model is the mean of the fold models of trial{'s' * (len(members) > 1)} "
            f"{listing(members)}, with {model.booster.num_boosted_rounds():,} rounds in all. "
            "`ensemble: false` gives the winner alone, trained again on every row."
        )
    if shipment.threshold == 1:
        yield "No threshold reaches the precision asked for, so no row is predicted as positive."
