"""Whole batches, simulated."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raytune_xgb.runs.records import REFERENCE
from raytune_xgb.training.messages import Layout
from raytune_xgb.training.stopping import usable_rounds
from tests.search.simulation import Batch

SEEDS = st.integers(0, 999)
BATCHES = st.fixed_dictionaries(
    {
        "rows": st.lists(st.sampled_from([2000, 50_000, 3_000_000]), min_size=1, max_size=3),
        "trials": st.sampled_from([0, 1, 5, 12]),
        "nodes": st.integers(1, 2),
        "cores": st.sampled_from([1, 2, 4]),
    }
)


def finished(batch, **attempt):
    assert batch.attempt(**attempt)
    assert not any(worker.held or worker.running.total() for worker in batch.workers)
    return batch


def answers(batch):
    return {name: folder.answer for name, folder in batch.folders.items()}


def repeated_fits(batch):
    """Return the fits that were started again after they had been recorded."""
    counts = Counter(
        (n, r.rung, r.config.trial) for n, f in batch.folders.items() for r in f.records
    )
    return [fit for fit, count in counts.items() if count > 1]


@settings(max_examples=15)
@given(BATCHES, SEEDS)
def test_the_answer_is_the_same_in_whatever_order_trials_end_and_workers_die(job, seed):
    expected = finished(Batch(**job), seed=1000)
    assert answers(finished(Batch(**job), seed=seed, lost=0.03)) == answers(expected)
    for folder in expected.folders.values():
        on_rung = Counter(record.rung for record in folder.records)
        assert [on_rung[i] for i in range(len(on_rung))] == [r.trials for r in folder.plan.ladder]
        assert folder.saved.winner.config.trial in folder.boosters
        assert (folder.saved.trials, folder.saved.was_cut_short) == (max(job["trials"], 1), False)


@pytest.mark.parametrize(("needed", "kept"), [(20, range(20, 81)), (90, [100])])
def test_every_trial_has_the_layout_of_the_final_fit(needed, kept):
    fits = finished(Batch([300_000], needed=needed)).started["t0"]
    (layout,) = {start.fit.layout for start in fits if start.purpose in ("trial", "refit")}
    assert len(layout.columns or range(100)) in kept
    assert (layout.dense, layout.target_encoded) == (False, True)


@pytest.mark.parametrize("needed", [5, 20, 45, 90])
@pytest.mark.parametrize("rows", [30_000, 300_000, 3_000_000])
def test_no_check_is_made_twice(rows, needed):
    fits = finished(Batch([rows], needed=needed)).started["t0"]
    checks = [(s.rung, s.config.parent, s.fit.layout) for s in fits if s.purpose == "column check"]
    assert len(set(checks)) == len(checks) > 0


@pytest.mark.parametrize(
    ("rows", "needed", "expected_rung"), [(2000, 0, 0), (20_000, 0, 1), (30_000_000, 20, 2)]
)
def test_reference_fit_has_no_transform_and_the_highest_affordable_rung(
    rows, needed, expected_rung
):
    fits = finished(Batch([rows], needed=needed)).started["t0"]
    (reference,) = (start for start in fits if start.purpose == "reference")
    assert (reference.rung, reference.fit.layout) == (expected_rung, Layout())


HARMFUL_LAYOUT = {"needed": 20, "reference_handicap": 0, "hidden_layout_cost": 0.5}


@pytest.mark.parametrize("rows", [30_000, 300_000, 3_000_000])
def test_search_goes_on_from_a_reference_fit_that_wins(rows):
    batch = finished(Batch([rows], **HARMFUL_LAYOUT, params={"max_depth": {"low": 6, "high": 9}}))
    folder, trials = batch.folders["t0"], [s for s in batch.started["t0"] if s.purpose == "trial"]
    (successor,) = (start for start in trials if start.config.parent == REFERENCE)
    assert (successor.rung, successor.config.params) == (folder.reference.rung, {"max_depth": 6})
    assert {start.fit.layout for start in trials[trials.index(successor) :]} == {Layout()}
    assert batch.started["t0"][-1].fit.layout == Layout() != folder.decision.layout
    assert (folder.saved.trials, folder.saved.notes) == (12, ())


def test_target_encoding_is_not_checked_if_its_columns_are_dropped():
    batch = Batch([300_000], needed=20)
    batch.shape = replace(batch.shape, leveled=(99,))
    notes = finished(batch).folders["t0"].saved.notes
    assert [note.split()[0] for note in notes] == ["Dropped", "Missing-value"]


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ([2000], {}),
        ([3_000_000], {}),
        ([2000, 50_000], {}),
        ([300_000], {"needed": 20}),
        ([300_000], HARMFUL_LAYOUT),
    ],
)
def test_a_resume_after_any_event_repeats_nothing_and_gives_the_same_answer(rows, options):
    expected = answers(finished(Batch(rows, trials=10, **options)))
    for events in range(1, 1000):
        batch = Batch(rows, trials=10, **options)
        if batch.attempt(seed=events, events=events):
            break
        assert answers(finished(batch, seed=-events)) == expected
        assert repeated_fits(batch) == []
    assert events > 12


def test_raising_trials_extends_a_search():
    batch = finished(Batch([3_000_000]))
    before, batch.trials = list(batch.folders["t0"].records), 14
    records = finished(batch).folders["t0"].records
    assert (records[: len(before)], repeated_fits(batch)) == (before, [])
    assert sum(record.rung == 0 for record in records) == 14


def test_capacity_grows_with_the_rows_as_new_trials_with_parents():
    folder = finished(Batch([3_000_000], trials=24)).folders["t0"]
    by_trial = {record.config.trial: record.config for record in folder.records}
    line = [folder.saved.winner.config]
    while line[-1].parent is not None:
        line.append(by_trial[line[-1].parent])
    depths = [config.params["max_depth"] for config in reversed(line)]
    assert depths == sorted(depths)
    assert depths[0] < depths[-1] == 9


def test_growth_stays_inside_the_users_bounds_and_leaves_constants_alone():
    def tried(params):
        batch = finished(Batch([3_000_000], params=params))
        return [start.fit.params for start in batch.started["t0"] if start.purpose != "reference"]

    ranged = tried(
        {"max_depth": {"low": 2, "high": 5}, "learning_rate": {"low": 0.1, "high": 0.11}}
    )
    assert max(params["max_depth"] for params in ranged) == 5
    assert all(0.1 <= params["learning_rate"] <= 0.11 for params in ranged)
    assert {p["max_depth"] for p in tried({"max_depth": {"choices": [4, 12]}})} == {4, 12}
    assert {p["max_depth"] for p in tried({"max_depth": 3})} == {3}


def test_full_fidelity_tries_the_whole_space_and_prunes_nothing():
    records = finished(Batch([50_000], trials=30, is_plain=True)).folders["t0"].records
    assert {(r.rows, r.config.parent, r.outcome.state) for r in records} == {
        (40_000, None, "complete")
    }
    assert min(record.config.params["eta"] for record in records) < 0.03


def test_a_failure_on_the_top_rung_makes_room_for_another_trial():
    failed = []

    def fails(start):
        failed.extend([start.config] * (start.rung == 3 and not failed))
        return start.config in failed

    folder = finished(Batch([3_000_000], fails=fails)).folders["t0"]
    assert [r.outcome.state for r in folder.records if r.rung == 3] == ["failed", "complete"]


def test_a_table_whose_trials_all_fail_ends_early_and_alone():
    batch = Batch([2000, 3000], trials=40)
    batch.fails = lambda start: start in batch.started["t0"]
    bad, good = finished(batch).folders.values()
    assert "The first cause: diverged" in str(bad.error)
    assert (len(bad.records) < 12, good.error, good.saved.trials) == (True, None, 40)


def test_a_table_begins_with_the_best_of_the_one_before():
    first, second = finished(Batch([2000, 3000])).folders.values()
    best = min(
        (r for r in first.records if r.config.parent is None),
        key=lambda r: r.outcome.scores["rmse"],
    )
    assert second.answer[1][0, 0][0].params == pytest.approx(best.config.params)


@settings(max_examples=8)
@given(st.floats(3, 30), SEEDS)
def test_in_a_limited_batch_a_table_gets_a_usable_model_or_is_not_reached(limit, seed):
    batch = finished(Batch([5000 + i for i in range(60)], trials=50), seed=seed, time_limit=limit)
    assert batch.now <= limit + 0.1
    assert batch.folders["t0"].saved
    for folder in batch.folders.values():
        if folder.saved:
            config = folder.saved.winner.config
            assert folder.boosters[config.trial] >= usable_rounds(config.params)
            assert folder.saved.was_cut_short
        else:
            assert str(folder.error).startswith("Not reached")


@settings(max_examples=8)
@given(st.floats(150, 400), SEEDS)
def test_a_limited_run_says_that_it_was_cut_and_goes_on_with_more_time(limit, seed):
    batch = finished(Batch([3_000_000], trials=60), seed=seed, time_limit=limit)
    folder = batch.folders["t0"]
    cut, kept = folder.saved, [r for r in folder.records if r.outcome.stopped_by != "time_limit"]
    assert (batch.now <= limit, cut.was_cut_short) == (True, True)
    assert cut.trials == sum(record.rung == 0 for record in folder.records)
    finished(batch, seed=seed)
    assert (folder.saved.trials, folder.saved.was_cut_short) == (60, False)
    assert folder.records[: len(kept)] == kept
    assert folder.saved.winner.outcome.scores["rmse"] <= cut.winner.outcome.scores["rmse"]


@settings(max_examples=10)
@given(st.integers(5, 40), SEEDS)
def test_a_limited_run_that_resumes_repeats_no_finished_rung(events, seed):
    batch = Batch([3_000_000], trials=20)
    if not batch.attempt(seed, time_limit=300, events=events):
        folder = batch.folders["t0"]
        reached, batch.started["t0"] = max(record.rung for record in folder.records), []
        finished(batch, seed=seed + 1, time_limit=300)
        assert min(start.rung for start in batch.started["t0"]) >= reached
        counts = Counter(record.rung for record in folder.records)
        assert all(count <= folder.plan.rungs[rung].trials for rung, count in counts.items())


def test_under_a_limit_only_a_needed_fit_may_outlast_its_rung():
    batch = Batch([3_000_000], trials=60, params={"eta": {"low": 0.01, "high": 0.3}})
    lowest = [s for s in finished(batch, time_limit=300).started["t0"] if s.rung == 0]
    trials = [start.fit for start in lowest if start.purpose == "trial"]
    assert [fit.deadline > fit.soft_deadline for fit in trials[:2]] == [True, False]
