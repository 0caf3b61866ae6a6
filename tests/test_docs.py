"""The manual's examples and the ready jobs run, on small tables at the paths that they name."""

import re
import runpy
import shlex
import shutil
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

import raytune_xgb
from benchmarks import synthetic
from raytune_xgb import cli
from raytune_xgb.job.file import parse_yaml, read_job_file
from tests.tables import shop

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCKS = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text()))
    and any(language or code.startswith("$ ") for language, code in blocks)
}
# Commands that install the package or need another system. Other tests run the last two.
EXTERNAL_COMMANDS = (
    "pip ",
    "%pip ",
    "cd ",
    "export ",
    "databricks ",
    "ray job ",
    "scripts/gpu-check",
)
SHORT = {"trials": 2, "rounds": 5}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    sales = shop(400).drop_columns(["sold_out", "size"])
    sales = sales.append_column("store", [np.arange(400) % 5]).append_column(
        "country", [["NO", "SE"] * 200]
    )
    for number in (3, 7):
        table = shop(400, number).drop_columns(["sold_out", "size"])
        write_deltalake(folder / f"lake/cluster_0{number}", table)
        write_deltalake(folder / f"next_month/cluster_0{number}", sales)
    for name in ("shop", "next_month"):
        write_deltalake(folder / "lake" / name, sales)
    for name in ("sales", "next_month"):
        pq.write_table(sales, folder / f"{name}.parquet")
    for seed, name in enumerate(["train", "valid"]):
        (folder / "clicks" / name).mkdir(parents=True)
        clicks = synthetic.clicks(seed, 2000).rename_columns({"target": "clicked"})
        pq.write_table(clicks, folder / "clicks" / name / "0.parquet")
    pq.write_table(synthetic.numbers(0, 300, 200, holes=0.01), folder / "wide")
    return folder


@pytest.fixture(autouse=True)
def in_the_lake(lake, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(lake, tmp_path / "work"))


def shortened(call, *arguments, **settings):
    if "num_boost_round" in settings.get("params", {}):
        settings["params"] = settings["params"] | {"num_boost_round": SHORT["rounds"]}
    return call(*arguments, **settings | SHORT)


def run_command(line, monkeypatch, capsys):
    """Run a line of a shell block, and return its output."""
    if line.startswith(EXTERNAL_COMMANDS):
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
            "optional-dependencies"
        ]
        assert set(re.findall(r"\.\[(\w+)\]", line)) <= set(extras)
        return ""
    program, *arguments = shlex.split(line, comments=True)
    assert program == "raytune-xgb"
    shortening = [f"--{name}={value}" for name, value in SHORT.items()] * (arguments[0] == "tune")
    monkeypatch.setattr("sys.argv", [program, *arguments, *shortening])
    capsys.readouterr()
    with pytest.raises(SystemExit) as end:
        cli.main()
    output = "".join(capsys.readouterr())
    assert not end.value.code, output
    return output


@pytest.fixture
def localize(request, lake):
    """A function that points a block's remote locations at this machine's stand-ins."""

    def replace_locations(code):
        if "config.share" in code:
            request.getfixturevalue("share").add(lake / "lake/cluster_07")
            code = code.replace("/Volumes/main/keys", str(request.getfixturevalue("share").folder))
        if "s3://lake" in code:
            bucket = request.getfixturevalue("bucket")
            bucket.upload(lake / "lake/shop")
            endpoint = f'"aws_endpoint_url": "{bucket.options["aws_endpoint_url"]}",'
            code = code.replace("s3://lake", bucket.uri).replace("secret,", f"secret, {endpoint}")
        if "mlflow.example.com" in code:
            code = code.replace(
                "https://mlflow.example.com", request.getfixturevalue("mlflow_server")
            )
        code = code.replace("/Volumes/main/sales/tuning", str(lake / "volume"))
        return code.replace('"main.sales.north"', '"lake/shop"')

    return replace_locations


@pytest.mark.parametrize("page", CODE_BLOCKS)
def test_every_code_block_runs(cluster, page, localize, monkeypatch, capsys):
    for name in ("tune", "tune_many"):
        short = partial(shortened, getattr(raytune_xgb, name))
        monkeypatch.setattr(raytune_xgb, name, short, raising=False)
    names = {"__name__": "__main__", "tune": raytune_xgb.tune, "key": "key", "secret": "secret"}
    if page == "prediction.md":  # which goes on from the README's run
        raytune_xgb.tune("sales.parquet", "demand", out="runs/demand")
    for language, code in CODE_BLOCKS[page]:
        if language == "python":
            exec(localize(code), names | {"new_rows": shop(5)})
        elif language == "yaml":
            settings = {"data": "lake/shop", "target": "demand"} | parse_yaml(localize(code), page)
            tables = [settings.pop("data")]
            assert not raytune_xgb.tune_many(tables, out=f"runs/{page}", **settings).failures
        elif language:
            for line in code.replace("\\\n", "").splitlines():
                run_command(line, monkeypatch, capsys)
        elif code.startswith("$ "):
            command, expected = code.replace("\\\n", "").split("\n", 1)
            assert run_command(command[2:], monkeypatch, capsys).split() == expected.split()


@pytest.mark.parametrize(
    ("name", "shown"),
    [("demand", "warm start is from"), ("claims", "bonus-malus 22: 0."), ("churn", "recall@0.8")],
)
def test_the_example_programs_run(cluster, name, shown, monkeypatch, capsys, request):
    monkeypatch.setattr(raytune_xgb, "tune", partial(shortened, raytune_xgb.tune), raising=False)
    if name == "claims":
        table = request.getfixturevalue("shared_data") / "real" / "be_mtpl97.parquet"
        monkeypatch.setattr("sys.argv", [name, str(table)])
    runpy.run_path(str(ROOT / f"examples/{name}.py"))
    assert shown in capsys.readouterr().out


@pytest.mark.parametrize("name", ["forecaster", "classifier", "wide"])
def test_the_ready_jobs_run(cluster, name):
    job = read_job_file(str(ROOT / f"conf/{name}.yaml"))
    job |= {"trials": min(job.get("trials", 2), 2), "rounds": 3}
    if "tables" in job:
        assert len(raytune_xgb.tune_many(**job)) == 2
    else:
        assert raytune_xgb.tune(**job).finished


def test_the_settings_page_is_current():
    page = runpy.run_path(str(ROOT / "scripts/settings_page.py"))["page"]()
    assert (ROOT / "docs/settings.md").read_text() == page + "\n"


def test_every_link_between_pages_leads_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
