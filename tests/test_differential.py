"""A fixed subset of the differential benchmark, and the properties of its generator."""

import pandas as pd
import pytest

from benchmarks.differential.comparison import compare_with_plain_xgboost
from benchmarks.differential.tables import OBJECTIVES, Trait, choose_traits, generate_case

# Chosen for their coverage of traits and objectives, before any of them was run.
CI_SEEDS = (5, 24, 53, 55, 81, 100, 101, 103, 139, 167, 176, 195)


@pytest.mark.parametrize("seed", CI_SEEDS)
def test_default_run_is_within_regret_and_optimism_limits(cluster, tmp_path, seed):
    case = generate_case(seed)
    comparison = compare_with_plain_xgboost(case, tmp_path / "run")
    assert comparison.list_violations() == [], f"{', '.join(case.traits)}: {comparison}"


@pytest.mark.parametrize("seed", CI_SEEDS)
def test_generate_case_is_deterministic(seed):
    expected, actual = generate_case(seed), generate_case(seed)
    assert (actual.settings, actual.traits) == (expected.settings, expected.traits)
    for name in ("training_table", "test_table", "scoring_table"):
        pd.testing.assert_frame_equal(
            getattr(actual, name), getattr(expected, name), check_exact=True
        )


@pytest.mark.parametrize("seeds", [range(200), CI_SEEDS], ids=["benchmark", "ci"])
def test_seeds_cover_every_trait_and_objective(seeds):
    objectives, trait_sets = zip(*map(choose_traits, seeds), strict=True)
    assert set(objectives) == set(OBJECTIVES)
    assert set().union(*trait_sets) == set(Trait)
