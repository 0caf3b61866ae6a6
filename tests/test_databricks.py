"""Spark tables, Ray on Spark and the wheel task. Functions of `spark` run on the driver."""

import datetime as dt
import io
import os
import runpy
import shutil
import signal
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout
from importlib import metadata
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from packaging.version import Version

from raytune_xgb import Error, load_result, tune
from raytune_xgb.cluster.connection import connected, start_local
from raytune_xgb.files import locate
from raytune_xgb.job import Job
from raytune_xgb.job.batch import batch_jobs
from raytune_xgb.job.filters import parse_where
from raytune_xgb.model.spark_times import predict_in_session_zone
from raytune_xgb.sources.opening import open_source
from raytune_xgb.sources.spark import is_spark_table
from raytune_xgb.sources.spark_columns import condition
from raytune_xgb.sources.spark_copy import STAGING, copies_removed
from raytune_xgb.sources.where import matches
from raytune_xgb.tracking.packaging import package_model
from tests import loopback, tables
from tests.models import model_of
from tests.spark_driver import as_databricks

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def on_driver(with_spark, home):
    pq.write_table(tables.shop(2000).drop_columns(["sold_out", "size"]), home / "shop.parquet")
    with_spark(lambda spark: spark.read.parquet(f"{home}/shop.parquet").write.saveAsTable("shop"))
    return with_spark


def wheel_task(*parameters):
    """Run the package's entry point as Databricks does: in its own process, through `sys.argv`."""
    (entry,) = metadata.distribution("raytune-xgb").entry_points.select(
        name="raytune-xgb-databricks"
    )
    with mock.patch("sys.argv", ["raytune_xgb", *map(str, parameters)]):
        return entry.load()()


def read(source):
    return pa.concat_tables(piece.read(source.schema.names) for piece in source.pieces())


@contextmanager
def last_core_taken(spark):
    context = spark.sparkContext

    def occupy():
        context.setJobGroup("occupier", "")
        context.parallelize([300], 1).foreach(time.sleep)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(occupy)
        while not context.statusTracker().getJobIdsForGroup("occupier"):
            time.sleep(0.1)
        try:
            with mock.patch("raytune_xgb.cluster.spark_session._SECONDS_FOR_A_CORE", 1):
                yield
        finally:
            context.cancelJobGroup("occupier")


def test_the_same_rows_in_any_order_are_the_same_source(on_driver, home):
    def opened(spark):
        shop = spark.table("shop")
        changed = shop.replace("Oslo", "Bergen")
        sources = [open_source(t) for t in ("default.shop", shop.repartition(3), changed)]
        return [(read(source), source.fingerprint()) for source in sources]

    (rows, stamp), (shuffled, same_stamp), (_, other_stamp) = on_driver(opened)
    written = pq.read_table(home / "shop.parquet").cast(rows.schema)
    assert rows.sort_by("price") == written.sort_by("price")
    assert shuffled == rows
    assert stamp == same_stamp != other_stamp


def test_a_dataframe_runs_once_when_needed_and_its_copy_is_removed(on_driver, home):
    def check(spark):
        calls = spark.sparkContext.accumulator(0)

        def row(number):
            calls.add(1)
            return number, [number], "x"

        frame = (
            spark.sparkContext.range(9).map(row).toDF("`a.b<5` long, xs array<long>, `ö``` string")
        )
        before = set((home / "staging").iterdir())
        with copies_removed():
            source = open_source(frame, parse_where([["a.b<5", ">", 5]]))
            assert source.schema.names == ["a.b<5", "xs", "ö`"]
            assert calls.value == 0
            assert sorted(read(source)["a.b<5"].to_pylist()) == [6, 7, 8]
            source.fingerprint()
            assert calls.value == 9
            assert set((home / "staging").iterdir()) > before
        assert set((home / "staging").iterdir()) == before

    on_driver(check)


def test_spark_keeps_every_row_that_passes_where(on_driver):
    noon = dt.datetime(2026, 1, 1, 12)
    table = pa.table(
        {
            "n": [1, 2, 3, None],
            "x": [0.5, np.nan, 2.0, None],
            "city": ["Oslo", "' OR 1=1 --", "Lima", None],
            "day": [noon.date() + dt.timedelta(days) for days in range(3)] + [None],
            "at": [noon + dt.timedelta(hours=hours) for hours in range(3)] + [None],
        }
    )
    pushed = [
        [["n", "not in", [1]]],
        [["city", "=", "' OR 1=1 --"]],
        [["day", ">=", "2026-01-02"], ["n", "<", 3]],
        [[["at", "<", "2026-01-01 13:00:00"]], [["city", "in", ["Lima"]]]],
    ]
    left_for_later = [[["n", "<", 2.5]], [["x", "!=", 0.5]], [["n", "not in", [1, None]]]]

    def kept(spark):
        zoned = table.set_column(4, "at", table["at"].cast(pa.timestamp("us", "UTC")))
        frame = spark.createDataFrame(zoned)
        wheres = map(parse_where, pushed + left_for_later)
        marks = frame.select([condition(where, frame.schema, table.schema) for where in wheres])
        return [[bool(mark) for mark in column] for column in zip(*marks.collect(), strict=True)]

    exact = [matches(table, parse_where(where)).tolist() for where in pushed]
    assert on_driver(kept) == exact + [[True] * 4] * len(left_for_later)


def test_a_delta_table_is_read_at_one_version(on_driver):
    def check(spark):
        # Delta's jars are not at hand, so its history is faked. Parquet refuses time travel,
        # as a table with a row filter or a column mask does.
        with mock.patch.object(spark, "sql") as sql:
            sql.return_value.first.return_value = {"version": 7}
            unpinned = open_source("shop")
            assert (unpinned.version, unpinned.rows) == (None, 2000)
            with mock.patch("pyspark.sql.DataFrameReader.option", return_value=spark.read) as pin:
                assert open_source("shop").version == 7
                assert open_source("shop", version=3).version == 3
        assert pin.call_args_list == [mock.call("versionAsOf", 7), mock.call("versionAsOf", 3)]

    on_driver(check)


def test_names_paths_and_mistakes(on_driver, home):
    def check(spark):
        from pyspark.errors import AnalysisException

        assert all(map(is_spark_table, ["main.sales.shop", "main.`my sales`.shop", "shop"]))
        paths = ["staging", "gone.parquet", "lake/shop", "x.share#a.b.c", "shop; DROP TABLE shop"]
        assert not any(map(is_spark_table, paths))
        with pytest.raises(Error, match=r"table default\.shpo.*Check the name"):
            open_source("default.shpo")
        with pytest.raises(Error, match="no row that passes `where`"):
            open_source("shop", parse_where([["stock", "<", 0]])).fingerprint()
        spark.conf.unset(STAGING)
        try:
            with pytest.raises(Error, match=STAGING):
                open_source("shop")
            refusal = AnalysisException("[CONFIG_NOT_AVAILABLE]")  # as on serverless compute
            with mock.patch.object(type(spark.conf), "get", side_effect=refusal):
                with pytest.raises(Error, match="Set `staging`"):
                    open_source("shop")
                with copies_removed():
                    open_source(spark.range(3), staging=str(home / "given"))
                    assert any((home / "given").iterdir())
            assert not any((home / "given").iterdir())
        finally:
            spark.conf.set(STAGING, str(home / "staging"))

    on_driver(check)


def test_without_spark_a_name_is_a_path():
    with pytest.raises(Error, match="no table at"):
        open_source("main.sales.shop")


@pytest.fixture(scope="module")
def task(on_driver, home, mlflow_server):
    """One wheel task on Ray on Spark, and what could be seen while its cluster was up."""
    pytest.importorskip("grpc", reason="Ray on Spark needs ray[client]")
    job = {
        "data": "spark_catalog.default.shop",
        "target": "demand",
        "validation": {"time": "day"},
        "trials": 2,
        "rounds": 10,
        "mlflow": {"uri": mlflow_server, "experiment": "task", "register": "shop"},
    }
    (home / "job.yaml").write_text(yaml.safe_dump(job))

    def run(spark):
        import ray

        seen, earlier = {}, set((home / "staging").iterdir())

        @contextmanager
        def watched(address):
            with connected(address):
                yield
                look()

        def look():
            seen["nodes"] = [node["Resources"] for node in ray.nodes()]
            seen["hosts"] = loopback.listening_hosts(os.getpid())
            seen["raylets"] = [p.pid for p in loopback.family(os.getpid()) if p.name() == "raylet"]
            seen["rows beside ray"] = open_source(spark.range(3)).rows
            with last_core_taken(spark), pytest.raises(Error) as refusal:
                open_source("shop")
            seen["refusal"] = str(refusal.value)

        with (
            as_databricks(),
            mock.patch("raytune_xgb.driver.running.connected", watched),
            redirect_stdout(io.StringIO()) as output,
        ):
            seen["returned"] = wheel_task("tune", "job.yaml", "--out", home / "run")
        seen["copies"] = set((home / "staging").iterdir()) - earlier
        return seen | {"output": output.getvalue(), "address": os.environ.get("RAY_ADDRESS")}

    return on_driver(run)


def test_ray_gets_the_driver_and_the_worker(task):
    assert sorted(node["CPU"] for node in task["nodes"]) == [1, 2]
    for node in task["nodes"]:
        whole = node["memory"] + node["object_store_memory"]
        assert whole == pytest.approx(0.8 * psutil.virtual_memory().total, rel=0.01)
    assert task["hosts"] == {"127.0.0.1"}


def test_spark_reads_beside_ray_or_says_why_not(task):
    assert task["rows beside ray"] == 3
    assert "shutdown_ray_cluster()" in task["refusal"]


def test_the_registered_model_predicts_as_the_result_does(task, on_driver, home, mlflow_server):
    def predict(spark):
        import mlflow

        mlflow.set_tracking_uri(mlflow_server)
        frame = spark.table("shop").limit(200)
        udf = mlflow.pyfunc.spark_udf(spark, "models:/shop/1")
        rows = frame.withColumn("by_udf", udf()).toPandas()
        return rows, mlflow.pyfunc.load_model("models:/shop/1").predict(rows.drop(columns="by_udf"))

    result = load_result(home / "run")
    rows, by_pyfunc = on_driver(predict)
    expected = result.model.predict(rows)
    assert task["returned"] is None
    assert result.rows == 2000
    assert np.ptp(expected) > 1
    np.testing.assert_array_equal(np.ravel(by_pyfunc), expected)
    np.testing.assert_array_equal(rows["by_udf"], expected)


def test_timestamps_under_spark_udf_are_instants_in_any_session_zone(on_driver, home):
    # Clocks in New York went back at 06:00 UTC on that day.
    at = np.datetime64("2026-11-01T00:00:00", "us") + np.arange(12).astype("m8[h]")
    table = pa.table(
        {"at": pa.array(at, pa.timestamp("us", "UTC")), "clock": at, "y": np.arange(12.0)}
    )
    pq.write_table(table, home / "times.parquet")
    model = model_of(table, features=["at"])
    naive = model_of(table, features=["clock"])
    for name, saved in {"zoned": model, "naive": naive}.items():
        saved.save(locate(home / "saved"))
        files = {file.name: file.read_bytes() for file in (home / "saved").iterdir()}
        with package_model(files, table.schema) as packaged:
            shutil.copytree(packaged, home / name)

    def predict(spark):
        from mlflow.pyfunc import spark_udf

        key = "spark.sql.session.timeZone"
        udfs = {name: spark_udf(spark, str(home / name)) for name in ("zoned", "naive")}

        def scored(name, where="true"):
            rows = spark.read.parquet(f"{home}/times.parquet").where(where).coalesce(1)
            return [row[0] for row in rows.select(udfs[name]()).collect()]

        found, before = [scored("zoned"), scored("naive")], spark.conf.get(key)
        spark.conf.set(key, "America/New_York")
        try:
            found.append(scored("zoned", "y > 6"))
            with pytest.raises(Exception, match="occurs twice in America/New_York"):
                scored("zoned")
        finally:
            spark.conf.set(key, before)
        return found

    in_tokyo, by_clock, in_new_york = on_driver(predict)
    assert in_tokyo == model.predict(table).tolist()
    assert by_clock == naive.predict(table).tolist()
    assert in_new_york == in_tokyo[7:]
    assert len(set(in_tokyo)) == 12


def test_a_spark_timestamp_is_read_as_an_instant(on_driver):
    def types(spark):
        frame = spark.sql("SELECT timestamp'2026-01-03 09:00' a, timestamp_ntz'2026-01-03 09:00' b")
        with copies_removed():
            table = read(open_source(frame))
        return [str(time) for time in table.to_pylist()[0].values()]

    assert on_driver(types) == ["2026-01-03 00:00:00+00:00", "2026-01-03 09:00:00"]


def test_a_model_server_under_spark_refuses_times_whose_zone_it_cannot_find(monkeypatch):
    monkeypatch.setenv("PYTHON_WORKER_FACTORY_PORT", "0")
    with pytest.raises(Error, match="removed the time zone of 'at'"):
        predict_in_session_zone(len, pd.DataFrame({"at": ["2026-01-03T08:00:00"]}), ["at"])
    assert predict_in_session_zone(len, pd.DataFrame({"at": ["2026-01-03T08:00:00+09:00"]}), ["at"])


def test_a_task_leaves_nothing_behind(task, home):
    assert len(task["raylets"]) == 2
    raylets = [psutil.Process(pid) for pid in task["raylets"] if psutil.pid_exists(pid)]
    _, alive = psutil.wait_procs(raylets, timeout=30)
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    assert task["copies"] == set()
    assert task["address"] is None
    token = (home / ".ray" / "auth_token").read_bytes().strip()
    files = [file.read_bytes() for file in (home / "run").rglob("*") if file.is_file()]
    assert not any(token in text for text in [task["output"].encode(), *files])


@pytest.fixture
def ray_on_spark(tmp_path):
    """Ray's own start and stop, faked for the ends that are too slow to stage on real ones."""
    pytest.importorskip("pyspark")
    with (
        as_databricks(),
        mock.patch.dict(os.environ, HOME=str(tmp_path)),
        mock.patch.multiple(
            "raytune_xgb.cluster.connection",
            ray=mock.Mock(is_initialized=lambda: False),
            read_ray_address=lambda: None,
            spark_at_hand=mock.MagicMock(),
            _join=mock.Mock(),
        ),
        mock.patch("raytune_xgb.cluster.ray_on_spark.setup_ray_cluster") as start,
        mock.patch("raytune_xgb.cluster.ray_on_spark.shutdown_ray_cluster") as stop,
    ):
        start.return_value = ("127.0.0.1:9000", "")
        yield start, stop


def test_ray_on_spark_ends_with_a_failed_run(ray_on_spark, tmp_path):
    _, stop = ray_on_spark
    with pytest.raises(ZeroDivisionError), connected():
        raise ZeroDivisionError
    stop.assert_called_once()
    assert (tmp_path / "ray_bootstrap_config.yaml").exists()


def test_ray_on_spark_ends_when_cancelled_while_starting(ray_on_spark):
    start, stop = ray_on_spark
    start.side_effect = lambda **_: signal.raise_signal(signal.SIGTERM) or mock.DEFAULT
    with pytest.raises(KeyboardInterrupt), connected():
        pytest.fail("the run went on")
    stop.assert_called_once()


def test_a_single_node_spills_to_its_large_disk(monkeypatch, tmp_path):
    monkeypatch.setattr("raytune_xgb.cluster.spark_session._LARGE_DISK", tmp_path)
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    with mock.patch("ray.init") as init:
        start_local()
        monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "17.3")
        start_local()
    assert [call.kwargs["_temp_dir"] for call in init.mock_calls] == [None, f"{tmp_path}/tmp/ray"]


@pytest.mark.parametrize(
    ("table", "template", "model"),
    [
        ("main.sales.north", "main.models.demand_{name}", "main.models.demand_north"),
        ("a.share#shop.sales.north", "main.models.{name}", "main.models.north"),
        ("lake/north v1.2.parquet", "main.models.{name}", "main.models.north_v1_2"),
        ("main.sales.north", "{name}_model", "main.sales.north_model"),
    ],
)
def test_a_table_gives_its_model_a_name_that_the_catalog_takes(table, template, model):
    settings = {"target": "y", "mlflow": {"register": template}}
    (job,) = batch_jobs([table], settings, {}, "runs").values()
    assert job.mlflow.register == model


def test_two_tables_cannot_share_a_model_by_accident():
    settings = {"target": "y", "mlflow": {"register": "main.models.{name}"}}
    with pytest.raises(Error, match=r"2 tables would register main\.models\.north"):
        batch_jobs(["main.sales.north", "main.returns.north"], settings, {}, "runs")


@pytest.mark.parametrize("command", ["tune", "batch"])
def test_a_task_needs_out(command, tmp_path):
    (job := tmp_path / "job.yaml").write_text("target: demand")
    with pytest.raises(Error, match="needs `out`"):
        wheel_task(command, job)


def test_a_notebook_that_runs_as_a_job_needs_out(monkeypatch):
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "16.4")
    context = mock.Mock(**{"get_context.return_value": mock.Mock(jobId="1", idInJob="2")})
    monkeypatch.setitem(sys.modules, "dbruntime.databricks_repl_context", context)
    with pytest.raises(Error, match="needs `out`"):
        tune("sales.parquet", "demand", mlflow=False)


@pytest.mark.parametrize(("reported", "expected"), [("18.x-photon-scala2", "18"), ("17.3", "17.3")])
def test_ray_on_spark_starts_with_a_runtime_version_that_it_can_parse(
    monkeypatch, reported, expected
):
    from raytune_xgb.cluster import ray_on_spark

    def setup_ray_cluster(**_):
        return str(Version(os.environ["DATABRICKS_RUNTIME_VERSION"])), None

    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", reported)
    monkeypatch.setattr(ray_on_spark, "setup_ray_cluster", setup_ray_cluster)
    assert ray_on_spark._start() == expected
    assert os.environ["DATABRICKS_RUNTIME_VERSION"] == reported


def test_a_task_raises_where_the_command_would_exit(tmp_path):
    (job := tmp_path / "jobs.yaml").write_text(
        yaml.safe_dump({"tables": [f"{tmp_path}/gone"], "target": "y", "out": f"{tmp_path}/runs"})
    )
    with pytest.raises(Error, match="status 1"):
        wheel_task("batch", job)
    with pytest.raises(Error, match="status 2"):
        wheel_task("tune", "--out", tmp_path, "--trails", 3)
    with pytest.raises(Error, match="no table at"):
        wheel_task("tune", f"--out={tmp_path}/run", f"--data={tmp_path}/gone", "--target=y")
    assert wheel_task("tune", "--help") is None


def test_the_bundle_and_the_notebook_name_what_the_package_has():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    bundle = yaml.safe_load((ROOT / "conf" / "databricks.yml").read_text())
    for job in bundle["resources"]["jobs"].values():
        (task,) = job["tasks"]
        assert task["python_wheel_task"]["entry_point"] in project["scripts"]
        assert task["python_wheel_task"]["package_name"] == project["name"].replace("-", "_")
        assert STAGING in task["new_cluster"]["spark_conf"]
    for target in bundle["targets"].values():  # after any pin of XGBoost
        assert "whl" in target["resources"]["jobs"]["tune"]["tasks"][0]["libraries"][-1]
    assert f"raytune_xgb-{project['version']}-" in (ROOT / "conf" / "notebook.py").read_text()


def test_the_notebook_and_the_job_file_hold_valid_settings():
    settings = yaml.safe_load((ROOT / "conf" / "jobs.yaml").read_text())
    assert len(batch_jobs(settings.pop("tables"), settings, {}, "runs")) == 2

    jobs = []

    def checked(data, target, **settings):
        jobs.append(Job(data=data, target=target, **settings))
        return mock.MagicMock()

    given = dict.fromkeys(["spark", "dbutils", "display"], mock.MagicMock())
    with (
        mock.patch("raytune_xgb.tune", checked),
        mock.patch.dict(sys.modules, mlflow=mock.MagicMock()),
    ):
        runpy.run_path(str(ROOT / "conf" / "notebook.py"), given)
    assert jobs[-1].mlflow.register
