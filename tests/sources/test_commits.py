"""Folders that Databricks wrote, with what its failed writes leave."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raytune_xgb import Error
from raytune_xgb.sources.opening import open_source
from tests.sources.reading import read


def part(folder, write, n):
    """Write a file of the one row `n`, as a task of the write with that id would."""
    folder.mkdir(exist_ok=True)
    (folder / f"_started_{write}").touch()
    name = f"part-00000-tid-{write}-9b2c-{n}-1.c000.snappy.parquet"
    pq.write_table(pa.table({"n": [n]}), folder / name)
    return name


def commit(folder, write, added, removed=()):
    (folder / f"_committed_{write}").write_text(json.dumps({"added": added, "removed": removed}))


@pytest.mark.parametrize("glob", ["", "/*", "/*/*.parquet", "/**/*.parquet"])
def test_only_committed_files_are_read(tmp_path, glob):
    day, other = tmp_path / "day=1", tmp_path / "day=2"
    commit(day, 1, [replaced := part(day, 1, -1)])
    commit(day, 2, [part(day, 2, 1)], [replaced])
    part(day, 2, -2)  # a task that was run again
    part(day, 3, -3)  # a write that failed
    part(other, 4, -4)
    (other / "_committed_4").touch()  # one that was cancelled
    part(other, 5, 2)
    (other / "_started_5").unlink()  # one whose markers were vacuumed
    pq.write_table(pa.table({"n": [3]}), other / "by-hand.parquet")
    assert sorted(read(open_source(f"{tmp_path}{glob}"))["n"].to_pylist()) == [1, 2, 3]


def test_markers_and_failed_writes_leave_the_fingerprint_alone(tmp_path):
    name = part(tmp_path, 1, 1)
    (tmp_path / "_started_1").unlink()
    before = open_source(tmp_path).fingerprint()
    commit(tmp_path, 1, [name])
    part(tmp_path, 2, 2)
    assert open_source(tmp_path).fingerprint() == before


def test_an_unfinished_write_and_a_damaged_marker_are_named(tmp_path):
    part(tmp_path, 1, 1)
    with pytest.raises(Error, match=r"No write to .* has finished"):
        open_source(tmp_path)
    (tmp_path / "_committed_1").write_text("{")
    with pytest.raises(Error, match="_committed_1 should list"):
        open_source(tmp_path)
