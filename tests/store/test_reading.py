import datetime as dt
import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import ray

from raytune_xgb import Error, Job
from raytune_xgb.files import locate
from raytune_xgb.planning.hardware import Hardware, Node
from raytune_xgb.planning.plan import make_plan
from raytune_xgb.planning.shape import Demand, FoldSize, Shape
from raytune_xgb.sources.opening import open_source
from raytune_xgb.sources.source import Source, Stream
from raytune_xgb.store import scanning
from raytune_xgb.store.data_profile import profile_tables
from raytune_xgb.store.piece_profile import describe_labels
from raytune_xgb.store.reading import save_profile
from raytune_xgb.store.roles import assign_roles
from raytune_xgb.store.selection import Reader, Selection
from raytune_xgb.store.store import build_store
from raytune_xgb.store.task_memory import reservation, task_bytes


def table(rows=1200, seed=0):
    rng = np.random.default_rng(seed)
    days = [dt.date(2026, 1, 1) + dt.timedelta(int(n)) for n in rng.integers(0, 90, rows)]
    return pa.table(
        {
            "order_id": np.arange(rows),
            "x": pa.array(rng.normal(size=rows), mask=rng.random(rows) < 0.1),
            "fine": 2**60 + rng.integers(0, 9, rows),
            "city": rng.choice(["Oslo", "Lima", "Köln"], rows),
            "day": days,
            "written": [str(day) for day in days],
            "amount": rng.gamma(2, size=rows),
            "kind": rng.choice(["a", "b", "c"], rows),
            "paid": rng.random(rows) < 0.3,
        }
    )


@pytest.fixture
def small_pieces(monkeypatch):
    for module in ("source", "frames"):
        monkeypatch.setattr(f"raytune_xgb.sources.{module}.piece_rows", lambda _: 400)


def profile(job, saved=None):
    others = [open_source(each) for each in job.validation.tables]
    test = None if job.test is None else open_source(job.test)
    return profile_tables(job, open_source(job.data), others, test, saved=saved)


def contents(found):
    store = build_store(found)
    blocks = [
        [a.tobytes() for a in (block.narrow, block.wide, *block.info.values())]
        for block in ray.get(store.blocks)
    ]
    totals = [replace(s.total, counts=None) for s in [*found.scans, found.test] if s]
    features = [column.feature for column in found.columns]
    facts = found.roles, found.notes, found.split, found.encoding.target, found.present.tolist()
    return blocks, totals, features, facts, found.test and [each.rows for each in found.test.labels]


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("amount", {"validation": {"time": "day", "folds": 2}, "test": table(500, 1)}),
        ("kind", {"sample": 700, "weight": "amount", "where": [["order_id", ">", 450]]}),
        ("paid", {"validation": {"data": table(500, 1)}, "max_categories": 2}),
        ("fine", {"validation": {"group": "order_id"}, "params": {"num_class": 9}}),
    ],
)
def test_a_restored_profile_gives_the_same_blocks_with_no_first_read(
    cluster, small_pieces, tmp_path, monkeypatch, target, settings
):
    job, file = Job(data=table(), target=target, **settings), locate(tmp_path / "profile.json")
    found = profile(job, file)
    save_profile(file, job, found)
    for name in ("_profile_piece", "_count", "_labels"):
        monkeypatch.setattr(scanning, name, None)
    assert contents(profile(job, file)) == contents(found)


def test_a_file_of_another_read_is_not_used(cluster, tmp_path):
    job, file = Job(data=table(), target="amount"), locate(tmp_path / "profile.json")
    save_profile(file, job, profile(job))
    whole = file.read()

    def is_restored(job):
        return profile(job, file).scans[0].restored is not None

    assert is_restored(job)
    for change in ({"data": table(seed=1)}, {"params": {"max_bin": 16}}, {"seed": 1}):
        assert not is_restored(job.model_copy(update=change))
    for content in (whole[:-9], json.dumps(json.loads(whole) | {"format": 99}).encode()):
        file.write(content)
        assert not is_restored(job)


@pytest.mark.parametrize(
    ("values", "params", "counted"),
    [
        (np.where(np.arange(9000) < 5000, 0, np.arange(9000.0)), {}, None),
        (np.where(np.arange(9000) < 5000, 0, np.arange(9000)), {"num_class": 3}, None),
        (np.arange(9000) % 300, {}, None),
        (np.arange(9000) % 300, {"objective": "multi:softprob"}, 300),
        (np.arange(9000) % 2, {}, 2),
    ],
)
def test_only_what_may_be_classes_is_counted_by_value(values, params, counted):
    data = pa.table({"x": values, "y": values})
    source = open_source(data)
    roles = assign_roles(Job(data=data, target="y", params=params), source)
    counts = describe_labels(Reader(next(source.pieces()), Selection("y")), roles).counts
    assert (counts and len(counts)) == counted


@pytest.mark.parametrize("count", [1, 16, 17, 256, 257, 4100])
def test_profiles_are_merged_in_sixteens_level_by_level(count):
    tree, level = scanning._MergeTree(lambda *parts: parts), list(range(count))
    for leaf in level:
        tree.add(leaf)
    while len(level) > 16:
        level = [tuple(level[i : i + 16]) for i in range(0, len(level), 16)]
    assert tree.root() == tuple(level)


def test_profiles_merged_a_few_columns_at_a_time_are_the_same(cluster, small_pieces):
    values = np.random.default_rng(0).normal(size=(131, 800))
    data = pa.table(list(values), names=[f"c{i}" for i in range(131)])
    wide, narrow = (
        profile(Job(data=data, target="c0", features=names, validation={"time": "c1"}))
        for names in (data.column_names[2:], ["c130"])
    )
    assert np.array_equal(wide.columns[-1].edges, narrow.columns[0].edges)
    assert wide.split == narrow.split


def test_a_huge_row_group_is_reserved_for_planned_or_refused(cluster):
    def need(rows):
        source = Source("huge", pa.schema([]), (), str, stream=Stream([rows], list))
        return task_bytes(source, 100)[0]

    assert reservation(need(2**18)) == {}
    assert reservation(need(5_000_000)) == {"memory": 2e9}
    with pytest.raises(Error, match=r"Reading huge needs 20,000.5 GB.*smaller row groups"):
        need(10**11)
    ones = np.ones(9, int)
    demand = Demand(Shape(ones, ones, ones < 0), (FoldSize(900, 100),), 1000, 1000, 1, 9, False)
    hardware = Hardware((Node(16, 20 * 10**9, 10**9),))
    assert not make_plan(demand, hardware).notes
    (note,) = make_plan(replace(demand, task_bytes=6 * 10**9), hardware).notes
    assert "needs 6.0 GB of RAM, so only 3 of 16 cores" in note
