"""The second read: a piece becomes a block of codes, ordered so that samples are slices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raytune_xgb.columns.feature import Feature, Target, offsets
from raytune_xgb.sources.source import Piece
from raytune_xgb.store.axis import read_axis
from raytune_xgb.store.bundles import Flags
from raytune_xgb.store.duplicates import DuplicateSketch, RowHasher, rank_copies_together
from raytune_xgb.store.encoding import Encoding
from raytune_xgb.store.piece_profile import read_weights
from raytune_xgb.store.roles import Roles
from raytune_xgb.store.samples import Firsts
from raytune_xgb.store.selection import Reader, Selection
from raytune_xgb.store.splits import Split


@dataclass(frozen=True)
class Block:
    """Codes are held column by column. The largest value of each type means missing."""

    narrow: np.ndarray  # uint8, (columns, rows)
    wide: np.ndarray  # uint16, (columns, rows)
    info: dict[str, np.ndarray]  # XGBoost's `label`, and any `weight` and `base_margin`

    @property
    def labels(self) -> np.ndarray:
        return self.info["label"]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | np.ndarray) -> "Block":
        info = {name: values[rows] for name, values in self.info.items()}
        if isinstance(rows, slice):
            return Block(self.narrow[:, rows], self.wide[:, rows], info)
        return Block(self.narrow.take(rows, axis=1), self.wide.take(rows, axis=1), info)

    @classmethod
    def join(cls, blocks: Sequence["Block"]) -> "Block":
        return cls(
            np.concatenate([block.narrow for block in blocks], axis=1),
            np.concatenate([block.wide for block in blocks], axis=1),
            {name: np.concatenate([b.info[name] for b in blocks]) for name in blocks[0].info},
        )

    def without_unused(self, encoding: Encoding) -> "Block":
        """Return the block with only the columns that `encoding` keeps."""
        if encoding.kept is None:
            return self
        narrow, wide = encoding.used_by_width
        return Block(self.narrow[narrow], self.wide[wide], self.info)

    def columns(self, encoding: Encoding) -> list[np.ndarray]:
        """Return a view of each column's codes, in the order of the features."""
        narrow, wide = iter(self.narrow), iter(self.wide)
        return [next(wide if is_wide else narrow) for is_wide in encoding.wide]


@dataclass(frozen=True)
class BlockInfo:
    """What the driver knows of a block."""

    segment_rows: np.ndarray
    firsts: Firsts
    missing: np.ndarray  # of each column
    unseen: dict[str, int]  # cells whose category `data` lacks
    flags: Flags
    nbytes: int
    duplicates: DuplicateSketch | None  # where the split could separate copies of a row


def encode_piece(
    piece: Piece,
    selection: Selection,
    roles: Roles,
    encoding: Encoding,
    split: Split,
    segment: int | None,
    rows_before: np.ndarray,
    number: int,
) -> tuple[BlockInfo, Block]:
    """Encode a piece of `data`, or of the table that is `segment`, as the block `number`.

    `rows_before` has the rows of each class in the table's earlier pieces.
    """
    reader = Reader(piece, selection)
    labels = encoding.target.values(reader.target)
    if segment is None:
        features = [column.feature for column in encoding.columns]
        segments = assign_segments(
            reader, selection, roles, split, features, encoding.target, rows_before
        )
    else:
        segments = np.full(reader.rows, segment)
    order = selection.random(3).permutation(reader.rows)
    order = order[np.argsort(segments.astype(np.int16)[order], kind="stable")]

    info = {"label": labels, "weight": read_weights(reader, roles.weight)}
    if roles.offset:
        info["base_margin"] = offsets(roles.offset, reader.column(roles.offset))
    block = Block(
        np.empty((np.sum(~encoding.wide), reader.rows), np.uint8),
        np.empty((np.sum(encoding.wide), reader.rows), np.uint16),
        {name: values[order] for name, values in info.items() if values is not None},
    )
    missing, unseen = [], {}
    may_leak = split.is_random and not (split.duplicate_fraction or roles.predates_format_3)
    hasher = RowHasher(reader.rows) if may_leak else None
    raw = reader.columns(encoding.names)
    for column, values, codes in zip(encoding.columns, raw, block.columns(encoding), strict=True):
        numbers, unknown = column.feature.values_and_unknown(values)
        if hasher:
            hasher.add_feature(numbers)
        column.codes(numbers).take(order, out=codes, mode="clip")
        missing.append(np.count_nonzero(codes == np.iinfo(codes.dtype).max))
        if unknown and segment is not None and not column.feature.pooled:
            unseen[column.feature.name] = unknown
    sizes = np.bincount(segments, minlength=len(split.segment_rows))
    class_count = len(encoding.target.classes or ())
    described = BlockInfo(
        sizes,
        Firsts.of(number, block.columns(encoding), block.labels, sizes, encoding),
        np.array(missing),
        unseen,
        Flags.of(block.columns(encoding)),
        sum(array.nbytes for array in (block.narrow, block.wide, *block.info.values())),
        DuplicateSketch.from_partition(hasher, labels, class_count) if hasher else None,
    )
    return described, block


def assign_segments(
    reader: Reader,
    selection: Selection,
    roles: Roles,
    split: Split,
    features: Sequence[Feature],
    target: Target,
    rows_before: np.ndarray,
) -> np.ndarray:
    """Return the segment of each row of a piece of `data`."""
    labels = target.values(reader.target)
    ranks = _random_ranks(target.class_numbers(labels), rows_before, selection.random(2))
    if split.duplicate_fraction:
        hasher, columns = RowHasher(reader.rows), reader.columns([f.name for f in features])
        for feature, column in zip(features, columns, strict=True):
            hasher.add_feature(feature.values(column))
        row_hashes = hasher.hash_rows(labels)
        ranks = rank_copies_together(row_hashes, ranks, split.rare_classes, selection.seed[0])
    return split.assign(ranks, read_axis(reader, roles, selection.seed[0]))


def _random_ranks(classes: np.ndarray, before: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Number each class's rows in a random order, carrying on from the pieces before."""
    order = rng.permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    counts = np.bincount(classes, minlength=len(before))
    ranks = np.empty(len(classes), np.int64)
    ranks[order] = np.arange(len(classes)) + np.repeat(before - np.cumsum(counts) + counts, counts)
    return ranks
