import json
import os
import sys
import tempfile
import time
from ipaddress import ip_address

import psutil
import pyarrow.parquet as pq
import pytest

from raytune_xgb import cli, load_result
from tests.tables import shop


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["raytune-xgb", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            cli.main()
        return end.value.code, "".join(capsys.readouterr())

    return run


def is_loopback(address):
    host = ip_address(address.ip)
    return (getattr(host, "ipv4_mapped", None) or host).is_loopback


@pytest.mark.ray
def test_with_no_ray_running_a_search_stays_on_loopback_and_leaves_no_process(tmp_path):
    pq.write_table(shop(500), tmp_path / "shop.parquet")
    (tmp_path / "job.yaml").write_text(
        "data: shop.parquet\ntarget: size\ntrials: 9\nparams: {eta: 0.4}\n"
    )
    flags = [
        "--trials",
        "2",
        "--rounds",
        "5",
        "--drop",
        "demand,sold_out",
        "--params",
        "{alpha: 1}",
    ]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    # Ray looks there for a running cluster. pytest's folders are too deep for its sockets.
    scratch = tempfile.TemporaryDirectory()
    environment["RAY_TMPDIR"] = scratch.name
    # Only the product may keep Ray on this machine, so the tests' own precautions are left out.
    program = "import ray; from raytune_xgb.cli import main; main()"
    driver = psutil.Popen(
        [sys.executable, "-c", program, "tune", "job.yaml", *flags], cwd=tmp_path, env=environment
    )
    started, addresses, commands = set(), set(), set()
    while driver.poll() is None:
        try:
            for process in [driver, *driver.children(recursive=True)]:
                started.add(process)
                commands.add(" ".join(process.cmdline()[:3]))
                addresses |= {a for c in process.net_connections() for a in (c.laddr, c.raddr) if a}
        except psutil.Error:
            pass  # it ended while being read
        time.sleep(0.2)
    assert driver.returncode == 0
    assert addresses
    assert [address for address in addresses if not is_loopback(address)] == []
    assert any("gcs_server" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands), (
        "it would query cloud metadata"
    )
    _, alive = psutil.wait_procs(started - {driver}, timeout=5)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    scratch.cleanup()
    (out,) = (tmp_path / "runs").iterdir()
    result = load_result(out)
    assert (len(result.trials), result.best_params["eta"], result.best_params["alpha"]) == (
        2,
        0.4,
        1,
    )


def test_an_error_is_one_line_and_exits_with_2(command):
    assert command("tune", "--data", "x", "--target", "y", "--trials", "many") == (
        2,
        "Error: `trials` cannot be 'many': Input should be a valid integer, unable to parse string "
        "as an integer.\n",
    )
    assert command("tune", "--target", "y") == (2, "Error: The setting `data` is required.\n")
    assert command("show", "nowhere")[0] == 2


def test_plan_sizes_a_cluster_from_numbers(command):
    flags = (
        "--rows 538M --columns 123 --nodes 2 --cores 64 --memory 440GB --gpus 4 --gpu-memory 16GB"
    )
    status, output = command("plan", *flags.split(), "--json")
    top = json.loads(output)["rungs"][-1]
    assert (status, top["rows"], top["device"], top["placement"]) == (
        0,
        536_000_000,
        "cuda",
        "sharded",
    )
    assert top["bytes"] < 16e9


def test_show_prints_the_result_and_the_trials(command, finished):
    status, output = command("show", finished.out, "--trials")
    assert status == 0
    assert f"rmse {finished.scores['rmse']:.6g}" in output
    assert "colsample_bynode" in output


def test_a_batch_with_a_failed_table_names_it_and_exits_with_1(command, cluster, tmp_path):
    for name, table in {"good": shop(300), "bad": shop(300).drop_columns("demand")}.items():
        pq.write_table(table, tmp_path / f"{name}.parquet")
    job = {
        "tables": f"{tmp_path}/*.parquet",
        "target": "demand",
        "trials": 0,
        "rounds": 3,
        "out": f"{tmp_path}/runs",
    }
    (tmp_path / "jobs.yaml").write_text(json.dumps(job))
    status, output = command("batch", tmp_path / "jobs.yaml")
    assert status == 1
    assert "bad failed: Unknown column in `target`" in output
    assert load_result(tmp_path / "runs" / "good").rows == 300
