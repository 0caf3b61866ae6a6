"""Throttling, outages and file systems that lack an operation."""

import errno
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from raytune_xgb import Error
from raytune_xgb.files import locate, retry
from raytune_xgb.model.prediction import write_predictions
from raytune_xgb.sources.listing import list_files
from tests.sources.servers import Throttling, serving

REFUSED = "AWS Error NETWORK_CONNECTION during HeadObject operation: curlCode: 7"


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only in the pauses between tries."""
    fake = mock.Mock(now=1.0)
    fake.monotonic = lambda: fake.now
    fake.sleep = lambda seconds: setattr(fake, "now", fake.now + seconds + 1e-6)
    monkeypatch.setattr(retry, "time", fake)
    return fake


@pytest.fixture
def throttled(bucket, clock):
    with serving(Throttling) as server:
        server.target, server.left = bucket.options["aws_endpoint_url"], 0
        server.root = locate(bucket.uri, bucket.options | {"aws_endpoint_url": server.url})
        yield server


@pytest.mark.parametrize(
    ("text", "seconds", "advice"),
    [
        ("AWS Error SLOW_DOWN during GetObject operation", 300, "limiting requests"),
        ("Azure Error: [ServerBusy] 503 on http://a/b?sig=secret", 300, "limiting requests"),
        ("Azure Error: [] 500 Internal Server Error", 300, "is failing"),
        ("google::cloud::Status(UNAVAILABLE: Retry policy exhausted", 300, "is failing"),
        (REFUSED, 300, "every node can reach it"),
        ("Unable to parse ExceptionName: ExpiredToken", 2, "Renew them"),
    ],
)
def test_the_wait_and_the_advice_suit_the_cause(clock, text, seconds, advice):
    with pytest.raises(Error, match=f"Cannot read a, after trying for {seconds} s") as caught:
        retry.retried(mock.Mock(side_effect=OSError(text)), "read a")
    assert advice in str(caught.value)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "error", [OSError("AWS Error ACCESS_DENIED"), FileNotFoundError("THROTTLING"), Error(REFUSED)]
)
def test_other_failures_pass_at_once(clock, error):
    with pytest.raises(type(error)) as caught:
        retry.retried(mock.Mock(side_effect=error), "read a")
    assert (caught.value, clock.now) == (error, 1)


def test_only_a_store_that_has_answered_is_waited_for(bucket, clock):
    root, down = locate(bucket.uri, bucket.options), mock.Mock(side_effect=OSError(REFUSED))
    file = root / "a"
    with pytest.raises(Error, match=r"for 2 s.*Check the address"):
        file.attempt(down)
    root.exists()
    with pytest.raises(Error, match="for 300 s"):
        file.attempt(down)


def test_writing_listing_and_reading_outlast_throttling(throttled):
    root, file = throttled.root, throttled.root / "a" / "b"
    for part, action, expected in [
        ("P", lambda: file.write(b"rows"), None),
        ("GET", file.read, b"rows"),
        ("GET", lambda: len((root / "a").children()), 1),
        # fsspec's glob would take this folder for an empty one.
        ("prefix=a/", lambda: len(list_files(root / "*" / "*")[1]), 1),
        ("HEAD", file.delete, None),
    ]:
        throttled.part, throttled.left = part, 2
        assert (action(), throttled.left) == (expected, 0)
    assert not file.exists()


def test_predictions_outlast_throttling(throttled):
    model = mock.Mock(inputs=[], columns=["n"], predict_table=lambda table, tally: table)
    throttled.part, throttled.left = "PUT", 2
    file, rows = throttled.root / "scored", pa.table({"n": [1, 2]})
    write_predictions(model, rows, str(file), storage_options=file.options)
    assert (pq.read_table(pa.BufferReader(file.read())), throttled.left) == (rows, 0)


def test_a_mount_with_no_rename_is_written_to(tmp_path):
    file = locate(tmp_path / "run.json")
    mount = mock.Mock(wraps=file.filesystem)
    mount.move.side_effect = OSError(errno.ENOSYS, "Function not implemented")
    for content in (b"first", b"second"):
        replace(file, filesystem=mount).write(content)
        assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs LD_PRELOAD")
def test_delta_is_written_where_there_are_no_hard_links(tmp_path):
    refuse = "(void) { errno = ENOSYS; return -1; }"
    source = f"#include <errno.h>\nint link{refuse}\nint linkat{refuse}"
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "volume.so"]
    subprocess.run(build, input=source, text=True, check=True)
    script = """if True:
        import pyarrow as pa
        from raytune_xgb.model.prediction import _write_delta, locate
        _write_delta(locate("scored"), (rows := pa.table({"n": [1, 2]})).schema, iter([rows]))
    """
    environment = os.environ | {"LD_PRELOAD": str(tmp_path / "volume.so")}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert pa.table(DeltaTable(tmp_path / "scored").scan()).num_rows == 2


@pytest.mark.parametrize("failure", [OSError("os error 38"), KeyboardInterrupt()])
def test_a_failed_delta_write_does_not_block_the_next(tmp_path, failure):
    def fail(*_, **__):
        (tmp_path / "scored" / "_delta_log").mkdir(parents=True)
        raise failure

    model = mock.Mock(inputs=[], columns=["n"], predict_table=lambda table, tally: table)
    with mock.patch("deltalake.write_deltalake", fail), pytest.raises((Error, KeyboardInterrupt)):
        write_predictions(model, pa.table({"n": [1]}), f"{tmp_path}/scored", format="delta")
    assert not any(tmp_path.iterdir())
