"""Joining slices of the store into the arrays that XGBoost is given."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from raytune_xgb.store.blocks import Block
from raytune_xgb.store.encoding import Encoding
from raytune_xgb.store.store import Slice, in_batches
from raytune_xgb.training import dense
from raytune_xgb.training.assignment import Assignment, FoldRows
from raytune_xgb.training.target_encoding import PARTS, parts_of

Batch = dict[str, np.ndarray]  # XGBoost's arguments


def assembled(
    assignment: Assignment, fold: FoldRows, is_training: bool, batch_rows: int | None = None
) -> Iterator[Batch]:
    """Yield a fold's training or validation rows. A few are assembled while XGBoost takes one."""
    slices = fold.train if is_training else fold.valid
    weight_factor = assignment.scale.weight_factor if is_training else 1
    rows, step = sum(piece.rows for piece in slices), batch_rows or assignment.batch_rows

    def assemble(position: int, parts: list[Slice]) -> Batch:
        block = Block.join([part.fetch().without_unused(assignment.encoding) for part in parts])
        is_last = position + len(block) == rows
        if is_training and assignment.encoding.leveled:
            block = replace(block, info=block.info | {"part": parts_of(parts)})
        if assignment.thinning:
            block = assignment.thinning.apply(block, position)
        info = dict(block.info)
        codes = _codes(block, assignment.encoding, fold, is_training, info.pop("part", PARTS))
        if "weight" in info or assignment.complete_row or weight_factor != 1:
            ones = np.ones(len(block), np.float32)
            info["weight"] = info.get("weight", ones) * np.float32(weight_factor)
        if "base_margin" in info:
            info["base_margin"] = info["base_margin"] + np.float32(assignment.scale.intercept)
        if assignment.complete_row and is_last:
            # One complete row keeps a GPU on its dense layout, which is half the size. It weighs
            # nothing, and has a real label because some objectives refuse 0.
            codes = np.pad(codes, ((0, 0), (0, 1)))
            info = {name: np.pad(values, (0, 1), "edge") for name, values in info.items()}
            info["weight"][-1] = 0
        return {"data": codes.T, **info}

    with ThreadPoolExecutor(assignment.batches_ahead or 1) as threads:
        ahead: deque[Future[Batch]] = deque()
        for number, parts in enumerate(in_batches(slices, step)):
            ahead.append(threads.submit(assemble, number * step, parts))
            if len(ahead) > assignment.batches_ahead:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def missing_code(encoding: Encoding) -> int:
    return np.iinfo(np.uint16 if encoding.wide.any() else np.uint8).max


def _codes(
    block: Block, encoding: Encoding, fold: FoldRows, is_training: bool, parts: np.ndarray | int
) -> np.ndarray:
    """Return the matrix's columns in one array of one type, from a block of the used features."""
    wide, codes, missing = encoding.wide[encoding.used], block.narrow, missing_code(encoding)
    if encoding.wide.any():
        codes = np.empty((len(wide), len(block)), np.uint16)
        codes[~wide] = np.where(block.narrow == 255, np.uint16(missing), block.narrow)
        codes[wide] = block.wide
    leveled = set(encoding.leveled)
    for own, column in zip(codes, encoding.used, strict=True):
        # A category that training never saw must score as it would predict: as missing.
        if not is_training and column in fold.untrained:
            own[np.isin(own, fold.untrained[column])] = missing
        if column in leveled:
            levels = fold.levels[column]
            own[:] = levels[parts, np.minimum(own, levels.shape[1] - 1)]
    codes = encoding.to_matrix(codes)
    return dense.filled(codes, encoding) if encoding.dense else codes
