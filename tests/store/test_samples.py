import numpy as np
import pyarrow as pa
import pytest

from raytune_xgb.store.samples import PINNED
from raytune_xgb.store.store import copy_out
from tests.stores import rows_of, store_of

pytestmark = pytest.mark.usefixtures("cluster")

ROWS = 20_000


@pytest.fixture(scope="module", params=[{"time": "t", "folds": 2}, {"group": "t", "folds": 3}])
def store(request, cluster):
    """Forty blocks, with a rare class and many rare categories."""
    rng = np.random.default_rng(0)
    table = {
        "t": np.arange(ROWS),
        "shop": rng.zipf(1.5, ROWS).clip(max=400).astype(str).astype(object) + "s",
        "kind": pa.array(rng.choice(["a", "b"], ROWS), mask=rng.random(ROWS) < 0.1),
        "y": rng.choice(["a", "b", "rare"], ROWS, p=[0.9, 0.096, 0.004]),
    }
    with pytest.MonkeyPatch.context() as patch:
        for module in ("source", "frames"):
            patch.setattr(f"raytune_xgb.sources.{module}.piece_rows", lambda _: 500)
        return store_of(pa.table(table), "y", categorical="shop", validation=request.param)


def class_rows(store, segment, share):
    return np.bincount(rows_of(store, [segment], share).labels.astype(int), minlength=3)


def test_every_sample_of_a_segment_has_its_classes_and_no_more_of_them_than_that_takes(store):
    for segment in np.flatnonzero(store.split.segment_rows):
        whole = class_rows(store, segment, 1)
        assert whole.sum() == store.split.segment_rows[segment]
        assert class_rows(store, segment, 1e-9).tolist() == whole.clip(max=PINNED).tolist()
        sample = class_rows(store, segment, 0.1)
        assert sample[2] == min(whole[2], PINNED)
        assert sample[:2] == pytest.approx(0.1 * whole[:2], abs=25)


def test_samples_nest_and_repeat_no_row(store):
    def rows(share):
        return [(s.block, i) for s in store.slices([0, 1], share) for i in range(s.start, s.stop)]

    small, large = rows(0.01), rows(0.3)
    assert set(small) < set(large)
    assert len(set(large)) == len(large)


@pytest.mark.parametrize("share", [1e-9, 1 / 16, 0.25, 1])
def test_untrained_codes_are_known_without_reading_a_block(store, share, monkeypatch):
    def lacking(block):
        columns, bins = block.columns(store.encoding), store.encoding.bins
        absent = {j: sorted(set(range(bins[j])) - set(columns[j].tolist())) for j in (0, 1)}
        return {j: codes for j, codes in absent.items() if codes}

    def untrained(slices):
        return {j: codes.tolist() for j, codes in store.untrained_codes(slices).items()}

    slices = store.slices([0, 1], share)
    assert untrained(slices[:1]) == lacking(slices[0].fetch())  # no whole sample, so it is read
    monkeypatch.setattr("raytune_xgb.store.store._found_codes", None)
    assert (
        untrained(slices) == untrained(copy_out(slices)) == lacking(rows_of(store, [0, 1], share))
    )
