"""Which features, date forms and transforms the trials are given."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raytune_xgb.job.objectives import Metric
from raytune_xgb.planning.hardware import Hardware, Node
from raytune_xgb.planning.plan import make_plan
from raytune_xgb.planning.shape import Demand, FoldSize
from raytune_xgb.runs.records import TrialConfig, TrialRecord
from raytune_xgb.search.date_forms import select_date_forms
from raytune_xgb.search.feature_selection import find_informative_columns
from raytune_xgb.search.ladder import Ladder
from raytune_xgb.search.layout_selection import LayoutSelection
from raytune_xgb.search.messages import Encoded
from raytune_xgb.search.spec import SearchSpec
from raytune_xgb.training.comparison import PairedDifference
from raytune_xgb.training.messages import DateForms, Layout, Outcome, ResidualTestResult
from tests.search.simulation import METRICS, WIDE, create_outcome, space_of

COLUMN_COUNT = 100
DEMAND = Demand(WIDE, (FoldSize(240_000, 60_000),), 300_000, 300_000, 10, 100, True, may_cut=True)
PLAN = make_plan(DEMAND, Hardware((Node(2, 10**11, 10**11),)))
TABLE = Encoded(PLAN, WIDE, [[f"x{index}"] for index in range(COLUMN_COUNT)])


def select_layout(
    useful_count,
    hidden=(),
    untested=(),
    used_count=COLUMN_COUNT,
    stopped_by="rounds",
    transform_costs=(0, 0),
    standard_error=0.001,
    **spec_fields,
):
    """Return the decision and the layouts that were trained.

    The first `useful_count` columns lower the loss of a fit. Only the residual test sees `hidden`.
    """
    spec = SearchSpec(space_of({}), METRICS, 10, 100, **spec_fields)
    steps, answer, trained = LayoutSelection(spec, TABLE).run_steps(), None, []
    while True:
        try:
            step = steps.send(answer)
        except StopIteration as end:
            return end.value, trained
        if isinstance(step, Layout):
            trained.append(step)
            missing_count = len(set(range(useful_count)) - set(step.columns or range(COLUMN_COUNT)))
            loss = 1 + 0.01 * missing_count + np.dot(transform_costs, step[1:])
            gains = {column: 2 - column / COLUMN_COUNT for column in range(used_count)}
            outcome = create_outcome(loss, standard_error * len(trained))
            answer = replace(outcome, gains=gains, stopped_by=stopped_by)
        else:
            dropped = set(range(COLUMN_COUNT)) - set(step.kept)
            z_scores = {column: 9.0 * (column in hidden) for column in dropped}
            answer = ResidualTestResult(1000, z_scores, tuple(dropped & set(untested)), {})


@given(st.integers(1, COLUMN_COUNT), *[st.sets(st.integers(0, 99), max_size=5)] * 3)
def test_useful_untested_and_constrained_columns_are_kept(count, hidden, untested, constrained):
    decision, trained = select_layout(count, hidden, untested, constrained=frozenset(constrained))
    assert {*range(count), *hidden, *untested, *constrained} <= set(decision.columns or range(100))
    assert len(set(trained)) == len(trained) <= 4


def test_selection_is_one_step_wider_than_few_rows_need():
    counts = [len(select_layout(count)[0].columns or range(100)) for count in (10, 20, 40, 70)]
    assert counts == [25, 50, 50, 100]


def test_selection_that_keeps_every_used_column_needs_no_fit():
    decision, trained = select_layout(20, used_count=25)
    assert decision.columns == tuple(range(50))
    assert [layout.columns for layout in trained] == [None, tuple(range(12))]


def test_all_columns_are_kept_if_the_residual_test_restores_most():
    assert select_layout(10, hidden=range(90))[0].layout == Layout()


def test_no_selection_is_tried_if_nearly_every_column_is_constrained():
    decision, trained = select_layout(10, constrained=frozenset(range(COLUMN_COUNT)))
    assert (decision.layout, trained) == (Layout(), [Layout()])


def test_fit_that_the_time_limit_stopped_is_no_evidence():
    decision, _ = select_layout(10, stopped_by="time_limit", dense=True, target_encoded=True)
    assert decision.layout == Layout()


@pytest.mark.parametrize(("standard_error", "is_used"), [(0.001, False), (0.01, True)])
def test_transform_is_removed_only_if_its_cost_exceeds_the_standard_error(standard_error, is_used):
    decision, _ = select_layout(
        100,
        transform_costs=(0, 0.005),
        standard_error=standard_error,
        dense=True,
        target_encoded=True,
    )
    assert (decision.dense, decision.target_encoded) == (True, is_used)


def test_notes_give_the_evidence():
    notes = select_layout(10, hidden=[70], untested=[80], target_encoded=True)[0].notes
    assert "Dropped 73 features" in notes[0]
    assert "rmse is 1 with the selected features and 1 with all (standard error" in notes[0]
    assert "restored 'x70', with z-scores from 9.0" in notes[1]
    assert "Kept 'x80' untested" in notes[2]
    assert "Target encoding of 'x0' is used" in notes[3]


@given(st.integers(0, 999))
def test_restoration_adapts_to_the_number_of_informative_columns(seed):
    noise = np.random.default_rng(seed).normal(size=1000)
    assert len(find_informative_columns(dict(enumerate(noise)))) < 10
    assert len(find_informative_columns(dict(enumerate(noise + 2)))) > 750


def test_standard_error_is_of_the_paired_difference():
    shared_noise, auc = np.random.default_rng(0).normal(0, 0.1, 16), Metric("auc", maximize=True)

    def create_auc_outcome(score, offsets):
        blocks = [None, *(score + shared_noise + offsets)]
        return Outcome("complete", {"auc": score}, block_scores={"auc": blocks})

    control, offsets = create_auc_outcome(0.7, 0), np.resize([0.004, -0.004], 16)
    near, far = (
        PairedDifference.from_outcomes(auc, create_auc_outcome(score, offsets), control)
        for score in (0.6995, 0.698)
    )
    assert near.standard_error == pytest.approx(0.004 / np.sqrt(15))
    assert (near.is_worse, far.is_worse, far.is_better) == (False, True, False)


@pytest.mark.parametrize(
    ("without_timestamp", "with_parts", "expected"),
    [
        ([1.0, 1.0, 1.0, 9.0], [1.1, 1.1, 1.1, 1.1], (0,)),  # a recent change of level
        ([0.8, 0.9, 0.7, 0.8], [1.1, 1.1, 1.1, 1.1], ()),  # daily noise
        ([0.8, 1.3, 0.8, 1.2], [1.1, 1.1, 1.1, 1.1], ()),  # gains and losses that cancel
        ([1.5, 1.5, 1.5, 1.5], [1.0, 1.0, 0.5, 0.5], (0,)),  # parts that help only at short range
        ([1.5, 1.5, 1.5, 1.5], [0.5, 0.6, 0.5, 0.6], (0, 1, 2)),  # a season and a trend
    ],
)
def test_date_forms_are_kept_if_they_improve_forecasts(without_timestamp, with_parts, expected):
    losses = {(0,): [1.0] * 4, (): without_timestamp, (0, 1, 2): with_parts, (1, 2): [2.0] * 4}
    assert select_date_forms(DateForms(0, (1, 2)), losses)[0] == expected


def test_only_trials_with_the_best_trials_layout_join_its_ensemble():
    layouts = [((0, 1), False), ((0, 2), False), ((0, 1), True), ((0, 1), False)]
    records = [
        TrialRecord(TrialConfig(i, {}), 1, 9, Outcome("complete", {"rmse": i}), columns=c, dense=d)
        for i, (c, d) in enumerate(layouts)
    ]
    spec = SearchSpec(space_of({}), METRICS, 10, 100, candidates=3, records=records)
    assert [record.config.trial for record in Ladder(spec, 2).candidates()] == [0, 3]
