from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from raytune_xgb import Error
from raytune_xgb.sources.opening import open_source
from raytune_xgb.sources.tasks import beside_a_dataset
from tests.sources.reading import read
from tests.stores import rows_of, store_of


def test_untidy_pandas_columns():
    frame = pd.DataFrame(
        {
            0: pd.array([1, None], "Int8"),
            "mixed": [1, "a"],
            "sparse": pd.arrays.SparseArray([0, 1]),
            "band": pd.cut([1, 5], [0, 2, 9]),
        },
        index=[7, 7],
    )
    expected = {"0": [1, None], "mixed": ["1", "a"], "sparse": [0, 1], "band": ["(0, 2]", "(2, 9]"]}
    assert read(open_source(frame)).to_pydict() == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros(2), "needs two dimensions"),
        (pd.Series([1]), "Series as a table"),
        ({"a": [1], "b": [1, 2]}, "one length"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "2 columns named 'a'"),
    ],
)
def test_what_is_no_table_is_refused(data, message):
    with pytest.raises(Error, match=message):
        open_source(data)


def test_a_small_ray_dataset_runs_once(cluster, tmp_path):
    import ray.data

    def draw(batch):
        with (tmp_path / "runs").open("a") as runs:
            runs.write("x" * len(batch["id"]))
        return {"n": np.random.default_rng().random(len(batch["id"]))}

    source = open_source(ray.data.range(10, override_num_blocks=2).map_batches(draw))
    first, second = ([piece.read(["n"]) for piece in source.pieces()] for _ in range(2))
    assert (first, source.fingerprint()) == (second, source.fingerprint())
    assert (tmp_path / "runs").read_text() == "x" * 10


def test_a_ray_datasets_pieces_do_not_depend_on_its_blocks(cluster):
    import ray.data

    n = np.arange(300_000)
    table = pa.table({"n": n, "city": pa.array(np.where(n % 2, "Oslo", "Lima"), mask=n < 5)})
    blocks = [table[:5].set_column(1, "city", pa.nulls(5, pa.float64())), table[5:270_000]]
    layouts = [[table], [*blocks, table[270_000:]]]
    sources = [open_source(table), *(open_source(ray.data.from_arrow(each)) for each in layouts)]
    pieces = [[piece.read(["n", "city"]) for piece in source.pieces()] for source in sources]
    assert len(pieces[0]) == 2
    assert pieces[0] == pieces[1] == pieces[2]
    assert len({source.fingerprint() for source in sources}) == 1


@pytest.fixture
def streamed(cluster, monkeypatch):
    """Makes a lazy Dataset of some tables, which counts as large."""
    import ray.data

    monkeypatch.setattr("raytune_xgb.sources.dataset.KEPT_SHARE", 0)

    def make(*tables, change=lambda table: table):
        numbers = ray.data.range(len(tables), override_num_blocks=len(tables))
        return numbers.map_batches(lambda batch: change(tables[batch["id"][0]]), batch_size=1)

    return make


def test_a_streamed_dataset_gives_the_blocks_and_fingerprint_of_its_rows(streamed):
    n = np.arange(270_000)
    city = pa.array(np.where(n % 2, "Oslo", "Lima"), mask=n < 5)
    day = pa.array(n.astype("i4") // 3000, pa.date32())
    table = pa.table({"x": n % 1000, "city": city, "day": day, "y": n * 0.5})
    dataset = streamed(table[:5].set_column(1, "city", pa.nulls(5)), table[5:])
    source = open_source(dataset)
    assert (source.parts, source.rows) == ((), 270_000)
    assert source.fingerprint() == open_source(table).fingerprint()
    ours, expected = (rows_of(store_of(data, "y"), [0, 1]) for data in (dataset, table))
    assert np.array_equal(ours.narrow, expected.narrow)
    assert np.array_equal(ours.labels, expected.labels)


@pytest.mark.parametrize("kind", ["order", "rows"])
def test_a_streamed_dataset_that_changes_is_refused(streamed, tmp_path, kind):
    def change(table):
        if not (tmp_path / "changed").exists():
            return table
        return table[::-1] if kind == "order" else table[1:]

    source = open_source(streamed(pa.table({"n": [1, 2, 3]}), change=change))
    (tmp_path / "changed").touch()
    with pytest.raises(Error, match=r"other rows, or another order.*materialize"):
        [piece.read(["n"]) for piece in source.pieces()]


def test_a_datasets_readers_go_to_nodes_in_proportion_to_their_cores(monkeypatch):
    cores = {"0" * 56: 0, "a" * 56: 1, "b" * 56: 3}
    nodes = [{"NodeID": n, "Alive": True, "Resources": {"CPU": c}} for n, c in cores.items()]
    monkeypatch.setattr("ray.nodes", lambda: nodes)
    chosen = [each["scheduling_strategy"].node_id for each in islice(beside_a_dataset(), 8)]
    assert [chosen.count(node) for node in cores] == [0, 2, 6]
