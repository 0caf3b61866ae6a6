from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray

from benchmarks import wide123
from raytune_xgb import Error, Job
from raytune_xgb.driver.briefing import opening_notes
from raytune_xgb.sources.frames import Rows
from raytune_xgb.sources.source import Source
from raytune_xgb.store.data_profile import profile_tables
from raytune_xgb.store.store import build_store, deal
from tests.stores import ids, problem_of, profile_of, rows_of, store_of
from tests.tables import shop

pytestmark = pytest.mark.usefixtures("cluster")


def numbered(rows):
    row = np.arange(rows)
    return pa.table({"x": row % 7, "user": row * 31 % 997, "w": row % 5 + 1.0, "y": row * 1.0})


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("numbered"), numbered(600_000)
    for i in range(4):
        pq.write_table(table.slice(i * 150_000, 150_000), folder / f"{i}.parquet")
    return folder


def test_folds_and_samples_are_the_same_on_one_node_and_on_two(files, request):
    def chosen():
        store = store_of(files, "y", sample=50_000, validation={"folds": 3}, seed=4)
        return [ids(rows_of(store, f.valid, s)) for f in store.split.folds for s in (1, 0.1)]

    alone = chosen()
    request.getfixturevalue("second_node")
    together = chosen()
    assert alone == together
    assert len(set().union(*alone)) == sum(map(len, alone[::2])) == 50_000
    assert set(alone[1]) < set(alone[0])
    assert abs(len(alone[1]) - len(alone[0]) / 10) <= 4
    assert ids(rows_of(store_of(files, "y", sample=50_000, seed=5), [0, 1])) != sorted(
        set().union(*alone)
    )

    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    store = store_of(files, "y")  # large enough for its blocks to live on the nodes
    shards = deal(store.slices([0, 1]), nodes)
    sizes = [sum(piece.rows for piece in shard) for shard in shards]
    assert sum(sizes) == store.split.rows((0, 1))
    assert max(sizes) - min(sizes) <= 1
    homes = ray.experimental.get_local_object_locations(store.blocks)
    for node, shard in zip(nodes, shards, strict=True):
        assert node in homes[shard[0].block]["node_ids"]


def test_a_group_is_never_split_and_rows_keep_their_weights():
    store = store_of(numbered(20_000), "y", weight="w", validation={"folds": 4, "group": "user"})
    blocks = [rows_of(store, fold.valid) for fold in store.split.folds]
    users = [set(block.labels.astype(int) * 31 % 997) for block in blocks]
    assert sum(map(len, users)) == len(set().union(*users)) == 997
    assert all(abs(len(block) - 5000) < 50 for block in blocks)
    assert all(np.array_equal(block.info["weight"], block.labels % 5 + 1) for block in blocks)


def test_where_applies_before_the_sample_and_rows_without_a_target_are_counted():
    table = numbered(7000).set_column(
        3, "y", pa.array(np.arange(7000.0), mask=np.arange(7000) < 70)
    )
    found = profile_of(table, "y", where=[["x", "in", [2, 3]]], sample=0.5)
    rows = np.array(ids(rows_of(build_store(found), range(5))))
    assert len(rows) == 990
    assert set(rows % 7) == {2, 3}
    assert any(note.startswith("20 rows") and "no target" in note for note in found.notes)


def test_pieces_that_where_empties_and_columns_without_values_do_no_harm(files):
    store = store_of(
        files, "y", where=[["y", "<", 100]], categorical="x", validation={"time": "user"}
    )
    assert sum(store.split.segment_rows) == 100
    nothing = {"a": pa.nulls(6), "b": pa.nulls(6, pa.string()), "y": np.float32([0.1, 0.9] * 3)}
    store = store_of(pa.table(nothing), "y", validation={"folds": 2})
    assert (store.present.tolist(), set(rows_of(store, [0]).labels)) == ([0, 0], {0, 1})


def test_a_dated_table_says_how_it_is_validated():
    assert any(
        "later rows, by 'day'" in note for note in opening_notes(problem_of(shop(400), "demand"))
    )


def test_a_class_of_nine_rows_is_in_every_sample():
    labels = np.where(np.arange(100_000) % 11_112 == 11, "rare", np.tile(["a", "b"], 50_000))
    store = store_of(pa.table({"x": np.arange(100_000) % 9, "y": labels}), "y")
    assert store.encoding.target.classes == ("a", "b", "rare")
    assert set(rows_of(store, [0], 1 / 256).labels) == {0, 1, 2}


def test_categories_cost_what_they_number_and_match_by_value():
    train = pa.table({"c": [3, 17, 41_000_000] * 40, "y": np.arange(120.0)})
    valid = pa.table({"c": [41_000_000.0, 5.0, 3.0, None], "y": np.arange(4.0)})
    store = store_of(train, "y", categorical="c", validation={"data": valid})
    block, categories = rows_of(store, [1]), store.encoding.columns[0].feature.categories
    codes = block.narrow[0][np.argsort(block.labels)]
    assert codes.tolist() == [categories.index("41000000"), 255, categories.index("3"), 255]
    assert (store.encoding.bins.tolist(), store.unseen) == ([3], {"c": 1})


def test_rare_categories_are_pooled_and_this_is_said():
    table = pa.table({"c": ["a"] * 50 + ["b"] * 30 + list("cdef"), "y": np.arange(84.0)})
    found = profile_of(table, "y", max_categories=3)
    assert found.encoding.columns[0].encode(
        pa.chunked_array([["b", "f", "new", None]])
    ).tolist() == [1, 2, 2, 255]
    assert "pooled" in found.notes[0]


@dataclass(frozen=True)
class Logged(Rows):
    log: Path

    def read(self, columns):
        with self.log.open("a") as file:
            file.writelines(f"{name}\n" for name in columns)
        return super().read(columns)


def test_a_source_is_read_twice_and_wide123_takes_127_bytes_a_row(tmp_path):
    table = wide123.table(0, 4000)
    source = Source("logged", table.schema, [Logged(table, tmp_path / "log")], str)
    store = build_store(profile_tables(Job(data=table, target="target"), source))
    assert sorted((tmp_path / "log").read_text().split()) == sorted(2 * table.column_names)
    assert store.nbytes == 127 * 4000


def changed(**columns):
    table = shop(400).drop_columns(["sold_out", "size"])
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


AMOUNTS = np.linspace(1, 50, 400)


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (changed(), {"monotone": {"prize": -1}}, "'prize'. Did you mean 'price'"),
        (changed(), {"monotone": {"city": 1}}, "'city', whose categories have no order"),
        (changed(), {"drop": ["Price"]}, "Did you mean 'price'"),
        (changed(tags=[["a"]] * 400), {}, "'tags'.*`drop`"),
        (
            changed(price=[*AMOUNTS[1:].round(2).astype(str), "#DIV/0!"]),
            {},
            "'price' holds numbers stored as text",
        ),
        (changed(mass=[f"{n % 90} kg" for n in range(400)]), {}, "'mass' holds numbers stored"),
        (changed(mass=[f"{n / 8}kg" for n in range(400)]), {}, "'mass' holds numbers stored"),
        (changed(demand=np.arange(400).astype(str)), {}, "target 'demand' holds numbers stored"),
        (changed(demand=AMOUNTS, twin=AMOUNTS), {}, "'twin' is a copy of the target"),
        (changed(demand=["a", "b"] * 200, twin=["a", "b"] * 200), {}, "'twin' is a copy"),
        (changed(demand=["a"] * 400), {}, "is 'a' in every row"),
        (changed(demand=pa.nulls(400, pa.float64())), {}, "No row of .* has a 'demand'"),
        (changed(w=AMOUNTS - 2), {"weight": "w"}, "'w' holds -1.0"),
        (changed(demand=AMOUNTS - 2), {"params": {"objective": "count:poisson"}}, "from -1 to 48"),
        (changed(demand=np.append(AMOUNTS[1:], np.inf)), {}, "to inf"),
        (changed(demand=AMOUNTS - 1), {"metrics": "mape"}, "is 0 in 1 rows"),
        (changed(), {"params": {"objective": "binary:logistic"}}, "has 400 classes"),
        (changed(), {"metrics": "auc"}, "does not suit"),
        (changed(), {"test": changed().drop_columns("city")}, "lacks 'city'"),
        (changed(), {"validation": {"time": "city"}}, "as a time of 'city'"),
        (changed(demand=["a", "b"] * 200), {"test": changed(demand=["c"] * 400)}, "'c' in a valid"),
        (
            pa.table({"x": np.ones(3000), "demand": [f"c{i}" for i in range(3000)]}),
            {},
            "1,000 classes",
        ),
    ],
)
def test_what_would_mislead_the_model_is_refused(table, settings, message):
    with pytest.raises(Error, match=message):
        profile_of(table, "demand", **settings)


def test_codes_that_end_in_different_letters_are_categories():
    seats = [f"{n % 30}{'ABCDEFG'[n % 7]}" for n in range(400)]
    assert "seat" in profile_of(changed(seat=seats), "demand").roles.categorical


def test_identifiers_are_left_out_unless_asked_for():
    table = changed(order_id=np.arange(400), token=[f"t{i:x}z" for i in range(400)])
    found = profile_of(table, "demand")
    assert not {"order_id", "token"} & set(found.encoding.names)
    assert sum("identifies rows" in note for note in found.notes) == 2
    assert profile_of(table, "demand", features=["order_id"]).encoding.names == ["order_id"]
