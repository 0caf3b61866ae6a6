"""The encoded table in Ray's object store, and the slices that make up folds and samples."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np
import ray

from raytune_xgb.store.blocks import Block, encode_piece
from raytune_xgb.store.bundles import Flags
from raytune_xgb.store.data_profile import DataProfile, class_rows
from raytune_xgb.store.duplicates import DuplicateSketch
from raytune_xgb.store.encoding import Encoding
from raytune_xgb.store.samples import Firsts, phases
from raytune_xgb.store.selection import spread
from raytune_xgb.store.splits import Split, check_folds

Sample = tuple[tuple[int, ...], float]  # segments, and the share of their rows


@dataclass(frozen=True)
class Slice:
    block: ray.ObjectRef
    start: int
    stop: int
    sample: Sample | None = field(default=None, compare=False)  # that it is a part of

    @property
    def rows(self) -> int:
        return self.stop - self.start

    def fetch(self) -> Block:
        return ray.get(self.block)[self.start : self.stop]


@dataclass(frozen=True)
class Store:
    encoding: Encoding
    split: Split
    blocks: list[ray.ObjectRef]
    segment_rows: np.ndarray  # (blocks, segments)
    firsts: Firsts
    present: np.ndarray
    unseen: Counter[str]
    nbytes: int

    def slices(self, segments: Sequence[int], share: float = 1.0) -> list[Slice]:
        """Return a random `share` of the segments' rows. Smaller samples nest in larger.

        A class that is too rare for that share to have a few rows of it is given those.
        """
        sizes, sample = self.segment_rows, (tuple(segments), share)
        starts = np.cumsum(sizes, axis=1) - sizes
        rounding = phases(np.arange(len(sizes)), sizes.shape[1])
        stops = starts + np.minimum((sizes * share + rounding).astype(int), sizes)
        spans = [(i, starts[i, s], stops[i, s]) for i in range(len(sizes)) for s in segments]
        pinned = self.firsts.places[self.firsts.pinned(segments)]
        spans += [(i, row, row + 1) for i, s, row in pinned if row >= stops[i, s]]
        spans.sort(key=lambda span: span[0])
        return [Slice(self.blocks[i], int(a), int(b), sample) for i, a, b in spans if a < b]

    def untrained_codes(self, slices: Sequence[Slice]) -> dict[int, np.ndarray]:
        """Return, by column, the categories that none of these rows has.

        The rows are only read if they are not one whole sample, as `slices` or `copy_out` gave it.
        """
        columns = np.flatnonzero(self.encoding.categorical).tolist()
        if not columns:
            return {}
        if (sample := _sample(slices)) and _rows(slices) == _rows(self.slices(*sample)):
            absent = self.firsts.absent(*sample)
        else:
            absent = [np.ones(self.encoding.bins[j], bool) for j in columns]
            encoding = ray.put(self.encoding)
            for ref in [_found_codes.remote(*each, encoding) for each in _by_block(slices)]:
                absent = [mask & ~found for mask, found in zip(absent, ray.get(ref), strict=True)]
        return {j: np.flatnonzero(m) for j, m in zip(columns, absent, strict=True) if m.any()}


def build_store(profile: DataProfile, bundle: bool = False) -> Store:
    """Encode a job's tables. `bundle` allows one-hot columns to be trained on as categories.

    A table that proves to have duplicated rows is encoded again, with each row's copies together.
    """
    store, duplicates = _encode_tables(profile, bundle)
    if duplicates and (fraction := duplicates.estimate_duplicate_fraction()):
        del store
        rare_classes = duplicates.list_rare_classes()
        split = replace(profile.split, duplicate_fraction=fraction, rare_classes=rare_classes)
        store, _ = _encode_tables(replace(profile, split=split), bundle)
    return store


def _encode_tables(profile: DataProfile, bundle: bool) -> tuple[Store, DuplicateSketch | None]:
    split = profile.split
    shared: list[Any] = [ray.put(value) for value in (profile.roles, profile.encoding, split)]
    blocks: list[ray.ObjectRef] = []
    sizes, nbytes = [], 0
    flags: Flags | None = None
    firsts: Any = None
    duplicates: DuplicateSketch | None = None
    missing, unseen = np.zeros(len(profile.encoding.columns)), Counter[str]()
    for number, scan in enumerate(profile.scans):
        segment = split.data_segments + number - 1 if number else None
        rows = np.array([class_rows(labels, profile.encoding) for labels in scan.labels])
        before = np.cumsum(rows, axis=0) - rows
        filled = enumerate(np.flatnonzero(rows.any(axis=1)).tolist(), len(blocks))
        arguments = {i: (*shared, segment, before[i], place) for place, i in filled}
        for info, (block,) in scan.map(_encode_piece, arguments, outputs=2):
            blocks.append(block)
            sizes.append(info.segment_rows.copy())
            missing += info.missing
            unseen.update(info.unseen)
            nbytes += info.nbytes
            flags = info.flags if flags is None else flags + info.flags
            firsts = info.firsts if firsts is None else firsts + info.firsts
            if info.duplicates:
                duplicates = duplicates + info.duplicates if duplicates else info.duplicates
    encoding = replace(profile.encoding, bundles=flags.bundles() if flags and bundle else ())
    split = replace(split, segment_rows=tuple(np.sum(sizes, axis=0).tolist()))
    check_folds(split)
    present = 1 - missing / np.sum(sizes)
    store = Store(encoding, split, blocks, np.array(sizes), firsts, present, unseen, nbytes)
    return store, duplicates


def copy_out(slices: Sequence[Slice]) -> list[Slice]:
    """Copy slices into blocks of their own, so that using them moves only their rows."""
    sample = _sample(slices)
    return [
        Slice(_copy.remote(block, spans), 0, sum(span.stop - span.start for span in spans), sample)
        for block, spans in _by_block(slices)
    ]


def deal(slices: Sequence[Slice], nodes: Sequence[str]) -> list[list[Slice]]:
    """Deal equal shards to workers on `nodes`, each from its own node's blocks where it can."""
    room = spread(total := _rows(slices), [total] * len(nodes))
    ray.wait(blocks := list({s.block for s in slices}), num_returns=len(blocks), fetch_local=False)
    homes = ray.experimental.get_local_object_locations(blocks)
    shards: list[list[Slice]] = [[] for _ in nodes]
    for local_only in (True, False):
        left = []
        for piece in slices:
            at = homes.get(piece.block, {}).get("node_ids", ())
            for i, node in enumerate(nodes):
                if (rows := int(min(room[i], piece.rows))) and (node in at or not local_only):
                    shards[i].append(replace(piece, stop=piece.start + rows))
                    piece = replace(piece, start=piece.start + rows)
                    room[i] -= rows
            if piece.rows:
                left.append(piece)
        slices = left
    return shards


def deal_alike(slices: Sequence[Slice], count: int) -> list[list[Slice]]:
    """Deal every slice evenly, so that each of `count` shards is a random sample of the rows."""
    shards: list[list[Slice]] = [[] for _ in range(count)]
    dealt = 0
    for piece in slices:
        start = piece.start
        # The odd rows go to each shard in turn.
        for i in range(min(piece.rows, count)):
            stop = start + len(range(i, piece.rows, count))
            shards[(dealt + i) % count].append(replace(piece, start=start, stop=stop))
            start = stop
        dealt += piece.rows
    return shards


def in_batches(slices: Sequence[Slice], batch_rows: int) -> Iterator[list[Slice]]:
    """Yield slices that together have `batch_rows`, however the given ones are cut."""
    held: list[Slice] = []
    room = batch_rows
    for piece in slices:
        while piece.rows:
            rows = min(room, piece.rows)
            held.append(replace(piece, stop=piece.start + rows))
            piece, room = replace(piece, start=piece.start + rows), room - rows
            if not room:
                yield held
                held, room = [], batch_rows
    if held:
        yield held


def _rows(slices: Sequence[Slice]) -> int:
    return sum(piece.rows for piece in slices)


def _sample(slices: Sequence[Slice]) -> Sample | None:
    samples = {piece.sample for piece in slices}
    return samples.pop() if len(samples) == 1 else None


def _by_block(slices: Sequence[Slice]) -> list[tuple[ray.ObjectRef, list[slice]]]:
    grouped = groupby(slices, lambda piece: piece.block)
    return [(block, [slice(s.start, s.stop) for s in group]) for block, group in grouped]


_encode_piece: Any = ray.remote(scheduling_strategy="SPREAD")(encode_piece)


@ray.remote
def _copy(block: Block, spans: list[slice]) -> Block:
    return Block.join([block[span] for span in spans])


@ray.remote
def _found_codes(block: Block, spans: list[slice], encoding: Encoding) -> list[np.ndarray]:
    columns, masks = block.columns(encoding), []
    for j in np.flatnonzero(encoding.categorical):
        codes = np.concatenate([columns[j][span] for span in spans])
        masks.append(np.bincount(codes, minlength=encoding.bins[j])[: encoding.bins[j]] > 0)
    return masks
