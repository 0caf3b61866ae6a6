import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from raytune_xgb.store.bundles import Flags
from raytune_xgb.store.distributions import POINTS, Distribution
from raytune_xgb.store.encoding import bin_numbers
from raytune_xgb.store.selection import spread

seeds = st.integers(0, 2**32 - 1)


def awkward(seed, rows):
    """Values over many magnitudes, or crowded far from zero, with ties and both zeros."""
    rng = np.random.default_rng(seed)
    values = rng.normal(rng.choice([0, 5, -1e6]), 10.0 ** rng.integers(-8, 8), rows)
    values[rng.random(rows) < rng.choice([0, 0.9])] = rng.choice([0.0, -0.0])
    return values.astype(np.float32)


def test_the_lookup_tells_apart_the_floats_around_zero():
    tiny = np.finfo("f4").smallest_subnormal
    probes = np.tile(np.float32([-2, -2 * tiny, -tiny, -0.0, 0, tiny, 2 * tiny, 2]), 1000)
    for inner in ([0], [-0.0], [-tiny, 0], [0, tiny], [-tiny, tiny]):
        edges = np.float32([-3, -1, *inner, 1, 3])
        assert np.array_equal(bin_numbers(edges, probes), np.searchsorted(edges, probes, "right"))


def merged(values, pieces):
    rng = np.random.default_rng(0)
    parts = np.array_split(values, pieces)
    return Distribution.merge(
        [Distribution.from_sample(p, 255, POINTS // pieces, rng.random()) for p in parts]
    )


@given(seeds, st.integers(2, 1000))
def test_the_lookup_equals_a_binary_search(seed, bins):
    values = awkward(seed, 25_000)
    edges = merged(values, 1).edges(bins)
    assert len(edges) < bins
    assert np.all(np.diff(edges) > 0)
    probes = np.concatenate([values, edges, np.nextafter(edges, -np.inf), [0, -0.0]], dtype="f4")
    assert np.array_equal(bin_numbers(edges, probes), np.searchsorted(edges, probes, "right"))


@given(seeds, st.sampled_from([1, 7, 200]), st.booleans())
def test_bins_hold_about_equal_rows_however_the_table_is_cut(seed, pieces, is_sorted):
    values = np.random.default_rng(seed).lognormal(size=100_000).astype("f4")
    edges = merged(np.sort(values) if is_sorted else values, pieces).edges(64)
    counts = np.bincount(np.searchsorted(edges, values, "right"))
    assert len(counts) == 64
    assert counts.max() < 1.25 * len(values) / 64


@given(seeds, st.sampled_from([1, 7]), st.sampled_from(["random", "sorted", "periodic"]))
def test_a_sample_gives_even_bins_and_counts_every_value(seed, pieces, order):
    rng = np.random.default_rng(seed)
    values = rng.random(2**20, "f4")
    if order == "periodic":
        values += np.arange(len(values)) % 8
    values[rng.random(len(values)) < 0.1] = np.nan
    summary = merged(np.sort(values) if order == "sorted" else values, pieces)
    present = values[~np.isnan(values)]
    counts = np.bincount(bin_numbers(summary.edges(64), present))
    assert summary.rows == len(present)
    assert len(counts) == 64
    assert counts.max() < 1.15 * len(present) / 64


@given(seeds, st.sampled_from(["i1", "u1", "i4", "u4", "i8", "u8"]), st.sampled_from([3, 255]))
def test_integers_are_counted_exactly_at_either_end_of_their_type(seed, dtype, span):
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    low = limits.min if seed % 2 else limits.max - span
    values = rng.integers(low, low + span, 20_000, dtype, endpoint=True)
    found, (distinct, counts) = merged(values, 1), np.unique(values, return_counts=True)
    assert (found.values.tolist(), found.weights.tolist()) == (distinct.tolist(), counts.tolist())


def test_a_value_in_one_row_of_the_last_piece_keeps_its_own_bin():
    values = np.append(np.arange(1_000_000) % 200, 77.5).astype("f4")
    assert {77.5, 78} <= set(merged(values, 1000).edges(255))


def test_a_common_value_does_not_use_up_the_bins():
    values = np.random.default_rng(0).random(100_000, "f4")
    assert len(merged(np.where(values < 0.9, 0, values), 4).edges(255)) > 240


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=30), st.integers(0, 20_000))
def test_a_quota_is_spread_exactly(sizes, total):
    quotas = spread(total, sizes)
    assert quotas.sum() == min(total, sum(sizes))
    assert np.all((quotas >= 0) & (quotas <= sizes))


@given(
    seeds, st.lists(st.integers(2, 6), min_size=1, max_size=4), st.sampled_from([None, 0, 1, 255])
)
def test_a_bundle_has_exactly_one_raised_flag_in_every_row(seed, sizes, flaw):
    rng = np.random.default_rng(seed)
    codes = np.concatenate(
        [np.eye(size, dtype="u1")[:, rng.integers(0, size, 300)] for size in sizes]
    )
    if flaw is not None:
        codes[rng.integers(len(codes)), -1] = flaw
    found = (Flags.of(codes[:, :7]) + Flags.of(codes[:, 7:])).bundles()
    assert all(np.all(codes[run].sum(axis=0) == 1) for run in found)
    assert len(found) >= len(sizes) - 1
    assert flaw is not None or list(map(len, found)) == sizes
