"""A rung's rows, made ready for whichever workers come to train on them."""

from collections.abc import Sequence
from dataclasses import replace

from raytune_xgb.driver.problem import Problem
from raytune_xgb.job.objectives import Metric
from raytune_xgb.planning.footprint import cached_nodes, plain_row_bytes
from raytune_xgb.planning.placement import Placement
from raytune_xgb.planning.plan import Rung
from raytune_xgb.planning.shape import Shape
from raytune_xgb.store.bundles import LARGEST_BUNDLE
from raytune_xgb.store.encoding import Encoding
from raytune_xgb.store.store import Slice, Store, copy_out, deal, deal_alike
from raytune_xgb.training.assignment import Assignment, FoldRows
from raytune_xgb.training.residual_sample import ResidualSample, get_sample_size
from raytune_xgb.training.target_encoding import Levels, fit_levels
from raytune_xgb.training.thinning import Thinning

_BATCHES_AHEAD = 4


def rung_rows(store: Store, rung: Rung, is_spread: bool) -> list[FoldRows]:
    """Return each fold's slices. `is_spread` says that blocks may be on other nodes or on disk."""

    def take(segments: tuple[int, ...], rows: int) -> list[Slice]:
        share = rows / max(store.split.rows(segments), 1)
        slices = store.slices(segments, share) if segments else []
        return copy_out(slices) if is_spread and share < 0.2 else slices

    folds = (store.split.everything,) if rung.is_refit else store.split.folds[-len(rung.folds) :]
    chosen = []
    for fold, size in zip(folds, rung.folds, strict=True):
        train = take(fold.train, size.train)
        valid, levels = take(fold.valid, size.valid), fit_levels(train, store.encoding)
        chosen.append(FoldRows(train, valid, store.untrained_codes(train), levels))
    return chosen


def create_residual_sample(
    store: Store,
    problem: Problem,
    column_count: int,
    is_spread: bool,
    thinning: Thinning | None = None,
    levels: Levels | None = None,
) -> ResidualSample:
    """Return a sample of the final fit's rows, of which `column_count` columns are used at once.

    `levels` are for a target-encoded `store`.
    """
    split, encoding, profile = store.split, store.encoding, problem.profile
    segments = split.everything.train
    row_count = get_sample_size(column_count, len(encoding.target.classes or ()))
    fraction = row_count * (thinning.factor if thinning else 1) / split.rows(segments)
    trained = [s for s in segments if s in split.folds[-1].train and split.segment_rows[s]]
    groups = trained or segments, [s for s in segments if trained and s not in trained]
    slices = [store.slices(group, fraction) if group else [] for group in groups]
    train, rest = map(copy_out, slices) if is_spread and fraction < 1 else slices
    assignment = Assignment(
        encoding,
        profile.metrics,
        [FoldRows(train, rest, levels=levels or {})],
        encoding.max_bin,
        batch_rows=sum(piece.rows for piece in (*train, *rest)),
        scale=problem.space.scale,
        thinning=thinning,
        loss=profile.objective.function,
        params=_get_encoding_params(encoding),
    )
    return ResidualSample(assignment)


def assignments(
    store: Store,
    folds: list[FoldRows],
    metrics: tuple[Metric, ...],
    bins: int,
    shape: Shape,
    placement: Placement,
    nodes: Sequence[str],
) -> list[Assignment]:
    """Return what each of the workers on `nodes` trains on."""
    params = {"max_cached_hist_node": cached_nodes(shape, placement.device)}
    params |= _get_encoding_params(store.encoding)
    has_missing = bool(store.present.min() < 1) or any(fold.untrained for fold in folds)
    whole = Assignment(
        store.encoding,
        metrics,
        folds,
        bins,
        placement.need.batch_rows,
        placement.need.plain_validation or _has_room_for_plain(store, folds, shape, placement),
        # A card takes batches faster than one core assembles them. A CPU's cores are all busy.
        batches_ahead=min(placement.cores, _BATCHES_AHEAD) if placement.device == "cuda" else 0,
        paged=placement.kind == "paged",
        page_bytes=placement.need.page_bytes or None,
        # Decided for all shards alike: XGBoost cannot add up a weighted and an unweighted one.
        complete_row=placement.device == "cuda" and has_missing,
        params=params,
        shared=placement.concurrency > 1,
    )
    if len(nodes) == 1:
        return [whole]

    def shards(slices: list[Slice]) -> list[list[Slice]]:
        # No worker may be left without rows. If all score the same few, the means are unchanged.
        is_tiny = sum(piece.rows for piece in slices) < len(nodes)
        if is_tiny:
            return [slices] * len(nodes)
        # A mean of the shards' leaves is right only if each shard is a random sample.
        return deal_alike(slices, len(nodes)) if shape.averages_leaves else deal(slices, nodes)

    dealt = [(fold, shards(fold.train), shards(fold.valid)) for fold in folds]
    return [
        replace(
            whole,
            folds=[replace(fold, train=train[i], valid=valid[i]) for fold, train, valid in dealt],
        )
        for i in range(len(nodes))
    ]


def _get_encoding_params(encoding: Encoding) -> dict[str, int]:
    params = {"max_cat_to_onehot": LARGEST_BUNDLE + 2} if encoding.bundles else {}
    return params | ({"max_bin": encoding.max_bin + 1} if encoding.dense else {})


def _has_room_for_plain(
    store: Store, folds: list[FoldRows], shape: Shape, placement: Placement
) -> bool:
    """Whether the columns that are left out free enough memory for a plain validation matrix."""
    train, valid = (sum(s.rows for f in folds for s in getattr(f, n)) for n in ("train", "valid"))
    kept = len(store.encoding.matrix_columns)
    freed = 2 * (train + valid) * (shape.columns - kept)
    needed = valid * plain_row_bytes(kept, shape.columns + shape.bundled)
    return placement.device == "cpu" and placement.kind != "paged" and 0 < needed <= freed
