import os
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

from raytune_xgb import tune_many
from raytune_xgb.job.params import Range
from raytune_xgb.runs.parameters import Parameter
from tests.tables import shop

MARKUP = "<b>x</b>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.links, self.bold = "", [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data
        if self.lasttag == "b":
            self.bold.append(data)


@pytest.fixture(scope="module")
def batch(cluster, tmp_path_factory):
    table = shop(400).rename_columns({"price": MARKUP}).drop_columns(["demand", "size"])
    tables = {"one": table, "unscored": table, "broken": table.drop_columns("sold_out")}
    overrides = {"unscored": {"trials": 0, "validation": False}}
    return tune_many(
        tables,
        "sold_out",
        overrides,
        trials=2,
        rounds=5,
        metrics="auc",
        out=tmp_path_factory.mktemp("batch"),
    )


def test_the_report_has_the_runs_findings_and_needs_no_network(finished):
    page = Page(Path(finished.out, "report.html").read_text())
    reference = finished.reference.outcome.scores["rmse"]
    for expected in (f"{finished.scores['rmse']:.5g}", f"{reference:.5g}", "Pareto", "price"):
        assert expected in page.text
    assert page.links == []


def test_a_batch_gets_one_page_that_leads_to_each_report(batch):
    page = Page(Path(batch.out, "report.html").read_text())
    assert page.links == ["./one/report.html", "./unscored/report.html"]
    assert all(Path(batch.out, link).exists() for link in page.links)
    assert batch.failures["broken"] in page.text


def test_a_column_named_like_markup_stays_text_in_a_browser(batch, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("there is no chromium")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-quic", *quiet]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    report = Path(batch["one"].out, "report.html").as_uri()
    page = Page(subprocess.check_output([browser, *flags, "--dump-dom", report], text=True))
    assert MARKUP in page.text
    assert "x" not in page.bold


def test_results_and_plans_display_in_a_notebook(finished, batch):
    assert f"{finished.scores['rmse']:.5g}" in Page(finished._repr_html_()).text
    assert "Unfinished" in Page(replace(finished, summary=None, records=[])._repr_html_()).text
    assert finished.plan.folds[0].description in Page(finished.plan._repr_html_()).text
    assert "unscored" in Page(batch._repr_html_()).text


def test_a_winner_is_cramped_only_where_there_is_more_to_try():
    assert Parameter("max_depth", Range(3, 9, integer=True), 9).is_cramped
    assert not Parameter("max_depth", Range(3, 9, integer=True), 8).is_cramped
    assert not Parameter("subsample", Range(0.5, 1), 1.0).is_cramped
