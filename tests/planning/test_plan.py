from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raytune_xgb import Error
from raytune_xgb.planning.duration import round_seconds
from raytune_xgb.planning.footprint import footprint, process_bytes
from raytune_xgb.planning.hardware import Hardware, Node, Slot
from raytune_xgb.planning.placement import placements
from raytune_xgb.planning.plan import make_plan
from raytune_xgb.planning.reservations import WorkerState, reserve
from raytune_xgb.planning.shape import Demand, FoldSize, Shape
from raytune_xgb.planning.sizing import Sizing

T4 = {"nodes": 2, "cores": 64, "memory": "440GB", "gpus": 4, "gpu_memory": "16GB"}
A10 = {"nodes": 2, "cores": 72, "memory": "880GB", "gpus": 1, "gpu_memory": "24GB"}
H200 = {"cores": 128, "memory": "1500GB", "gpus": 8, "gpu_memory": "141GB"}
GB = 10**9


def shape(columns, bins=255, holes=0.0, **rest):
    ones = np.ones(columns, int)
    return Shape(bins * ones, (1 - holes) * ones, ones < 0, **rest)


def demand(rows, columns, **rest):
    return Demand(shape(columns, **rest), (FoldSize(rows, rows // 5),), rows, rows, 50, 100, False)


def test_only_a_large_ladder_cuts_columns_which_shortens_its_estimate_but_not_its_memory():
    hardware = Hardware((Node(8, 100 * GB, 100 * GB),))

    def plan(rows, columns, **changes):
        return make_plan(replace(demand(rows, columns), **{"may_cut": True} | changes), hardware)

    cut, whole = plan(10**6, 500), plan(10**6, 500, may_cut=False)
    assert (cut.cuts_columns, whole.cuts_columns) == (True, False)
    assert 2 < whole.seconds / cut.seconds < 4
    assert [rung.bytes for rung in cut.rungs] == [rung.bytes for rung in whole.rungs]
    others = plan(10**6, 31), plan(15_000, 40), plan(10**6, 500, ladder=False)
    assert not any(each.cuts_columns for each in others)


@pytest.mark.parametrize(
    ("sizing", "device", "placement"),
    [
        ({"rows": "538M", "columns": 123} | T4, "cuda", "sharded"),
        ({"rows": "1.2B", "columns": 123} | T4, "cuda", "paged"),
        ({"rows": "538M", "columns": 123} | A10, "cuda", "paged"),
        ({"rows": "1.2B", "columns": 123} | A10, "cpu", "sharded"),
        ({"rows": "538M", "columns": 123, "folds": 3} | T4, "cuda", "sharded"),
        ({"rows": "1.2B", "columns": 123, "folds": 3} | T4, "cuda", "paged"),
        ({"rows": "1.2B", "columns": 123, "folds": 3} | A10, "cpu", "sharded"),
        (
            {
                "rows": "600M",
                "columns": 50,
                "holes": 0.1,
                "nodes": 8,
                "cores": 32,
                "memory": "122GB",
            },
            "cpu",
            "sharded",
        ),
        ({"rows": "53.8M", "columns": 3391, "bins": 128, "holes": 0.1} | H200, "cuda", "sharded"),
    ],
)
def test_the_three_users_get_a_placement_on_all_rows(sizing, device, placement):
    plan = Sizing(**sizing).plan()
    top = plan.ladder[-1]
    assert (top.device, top.placement) == (device, placement)
    assert plan.rungs[-1].rows >= plan.rows - 2_000_000
    assert any("the CPU trains" in note for note in plan.notes) == (
        "gpus" in sizing and device == "cpu"
    )


@pytest.mark.parametrize(
    ("rows", "columns", "bins", "measured"),
    [(228e6, 123, 255, 39_191 * 2**20), (538e6, 83, 255, 68_997 * 2**20)],
)
def test_the_gpu_estimate_bounds_peaks_measured_with_plain_xgboost(rows, columns, bins, measured):
    need = footprint(shape(columns, bins, depth=9), [FoldSize(int(rows), 0)], "cuda")
    assert measured <= process_bytes("cuda") + need.matrices + need.trial <= 1.25 * measured


def test_only_the_lowest_rung_and_a_lone_top_trial_leave_out_the_earlier_periods():
    plans = [
        Sizing(rows=rows, columns=9, folds=3, cores=2, memory="9GB").plan() for rows in (5e4, 5e6)
    ]
    assert [[len(r.folds) for r in plan.ladder] for plan in plans] == [[1, 3], [1, 3, 3, 3, 1]]
    assert ["last period alone" in "".join(plan.notes) for plan in plans] == [False, True]


def test_a_paged_gpu_has_room_for_two_pages_of_every_matrix():
    paged = Sizing(rows="538M", columns=123, folds=3, trials=1, **T4).plan().ladder[-1].options[0]
    labels = 4 * 538e6 * (0.4 + 0.6 + 0.8 + 3 * 0.2) / 8
    assert paged.need.page_bytes > 50e6
    assert paged.need.matrices > labels + (2 * 6 + 1) * paged.need.page_bytes
    assert paged.bytes <= paged.available


def test_a_gpus_histograms_are_counted_as_its_cache_doubles():
    # At depth 10 the cache holds 511 histograms while it is copied into room for 1,023.
    need = footprint(shape(3391, 128, depth=10), [FoldSize(1000, 0)], "cuda")
    assert need.trial == pytest.approx((511 + 1023) * 16 * 3391 * 128, rel=0.05)


def test_a_paged_round_on_a_gpu_takes_as_long_as_its_pages_take_to_cross():
    seconds = round_seconds(shape(123, depth=9), [FoldSize(10**8, 0)], "cuda", 16, 9, paged=True)
    assert seconds > 9 * 123e8 / 16e9  # the most that PCIe 3 carries


@given(
    st.integers(3, 9).map(lambda power: 10**power),
    st.integers(1, 4000),
    st.integers(1, 14),
    st.lists(
        st.tuples(st.integers(1, 64), st.integers(1, 400), st.integers(0, 4)),
        min_size=1,
        max_size=4,
    ),
)
def test_a_plan_fits_and_can_be_reserved_or_the_job_is_refused(rows, columns, depth, machines):
    nodes = tuple(
        Node(cores, ram * GB, 10 * GB, None, (16 * GB,) * gpus) for cores, ram, gpus in machines
    )
    hardware = Hardware(nodes)
    try:
        plan = make_plan(demand(rows, columns, depth=depth), hardware)
    except Error as refusal:
        assert f"{rows:,} rows by {columns:,} columns need" in str(refusal)
        return
    assert plan.rungs[-1].rows == rows
    assert [rung.rows for rung in plan.rungs] == sorted({rung.rows for rung in plan.rungs})
    for option in (option for rung in plan.rungs for option in rung.options):
        slots = [slot for device in hardware.devices for slot in hardware.slots(device)]
        workers = reserve(list(map(WorkerState, slots)), "rung", option).workers
        assert len(workers) == option.shards
        assert all(option.bytes <= worker.slot.memory for worker in workers)


def test_a_small_table_explores_on_fewer_bins_and_a_tiny_one_has_one_rung():
    def ladder(rows):
        plan = make_plan(demand(rows, 100), Hardware((Node(2, 8 * GB, GB),)))
        return [(rung.rows, rung.bins, rung.trials) for rung in plan.ladder]

    assert ladder(15_000) == [(8000, 32, 50), (15_000, 255, 2)]
    assert ladder(9000) == [(9000, 255, 50)]


def test_less_memory_moves_a_job_down_the_placements():
    def chosen(gigabytes):
        hardware = Hardware((Node(8, 100 * GB, GB),) * 2, memory_cap=int(gigabytes * GB))
        return next(placements(shape(100), [FoldSize(10**7, 0)], 8, hardware)).kind

    assert [chosen(cap) for cap in (50, 3.1, 2, 1)] == ["packed", "whole", "sharded", "paged"]


def test_each_remedy_of_a_refusal_works():
    hardware, job = Hardware((Node(8, 50 * GB, 30 * GB),), memory_cap=2 * GB), demand(10**8, 50)
    with pytest.raises(
        Error, match=r"Raise `cluster.memory` to .*, or use 4 such nodes, or set `sample` to 0.25"
    ) as refusal:
        make_plan(job, hardware)
    cap = float(str(refusal.value).partition("memory` to ")[2].split()[0])
    assert make_plan(job, replace(hardware, memory_cap=int(cap * GB)))
    assert make_plan(job, replace(hardware, nodes=hardware.nodes * 4))
    assert make_plan(demand(25 * 10**6, 50), hardware)


def test_only_device_auto_moves_work_to_the_cpu():
    with pytest.raises(Error, match=r'GPU memory.*`cluster.device` to "auto"'):
        Sizing(rows="1.2B", columns=123, device="cuda", **A10).plan()
    with pytest.raises(Error, match="has no GPU"):
        Sizing(rows=1000, columns=3, cores=2, memory="8GB", device="cuda").plan()


def test_a_store_that_outgrows_the_disk_is_refused():
    node = Node(8, 100 * GB, GB, disk=100 * GB)
    assert "spill to disk" in make_plan(demand(10**8, 50), Hardware((node,))).notes[0]
    with pytest.raises(Error, match="of disk"):
        make_plan(demand(10**8, 50), Hardware((replace(node, disk=GB),)))


def test_a_worker_admits_trials_while_its_memory_and_lanes_last():
    hardware = Hardware((Node(2, 4 * GB, GB),))
    small, large = (
        next(placements(shape(100), [FoldSize(n, 0)], 8, hardware)) for n in (10**4, 10**7)
    )
    worker = WorkerState(Slot("cpu", 0, 2, 4 * GB), {"a": large})
    worker.running["a"] = 1
    assert worker.admits("b", small)
    assert not worker.admits("b", large)
    worker.running["a"] = 2
    assert not worker.admits("b", small)


def test_the_estimate_bounds_a_cpu_matrix_with_one_sparse_column_or_with_filled_categories():
    def row_bytes(present, **rest):
        sparse = replace(shape(40), present=np.array(present), **rest)
        return footprint(sparse, [FoldSize(10**8, 0)], "cpu").matrices / 10**8

    assert 526 < row_bytes([1] * 39 + [0.15]) < 600  # as measured with XGBoost 3.2
    leveled = tuple(range(29))
    assert row_bytes([0.05] * 29 + [0.5] * 11, leveled=leveled) > 4 * 34.5 + 40


def test_the_lowest_rung_keeps_as_many_periods_as_it_needs_to_rank_by():
    def periods(valid):
        folds = tuple(FoldSize(100_000 + i * valid, valid) for i in range(3))
        plan = make_plan(
            replace(demand(10**6, 10), folds=folds, in_time=True), Hardware((Node(2, GB, GB),))
        )
        return [len(rung.folds) for rung in plan.rungs]

    assert [periods(valid) for valid in (400, 800, 5000)] == [[3, 3], [2, 3], [1, 3]]
