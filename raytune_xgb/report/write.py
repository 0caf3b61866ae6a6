"""A run, or a batch, as one HTML file that needs no script and no network."""

import logging
from collections.abc import Callable, Mapping
from urllib.parse import quote

from raytune_xgb.files import Location
from raytune_xgb.report.findings import Findings
from raytune_xgb.report.pages import render
from raytune_xgb.report.plots import plots
from raytune_xgb.runs.contents import RunContents

REPORT = "report.html"


def write_report(result: RunContents) -> None:
    """Write `report.html` into a finished run's folder."""

    def page() -> str:
        findings = Findings(result)
        return render("run_report.html", run=findings, plots=plots(findings))

    _write(result.folder.root / REPORT, page)


def write_batch_report(
    root: Location, results: Mapping[str, RunContents], failures: Mapping[str, str]
) -> None:
    """Write one page over all of a batch's tables."""
    links = {
        name: f"./{quote(result.out.removeprefix(f'{root}/'))}/{REPORT}"
        for name, result in results.items()
        if result.out.startswith(f"{root}/")
    }
    _write(root / REPORT, lambda: _batch("batch_report.html", results, failures, links))


def result_html(result: RunContents) -> str:
    """Return what a notebook shows of a run, finished or not."""
    return render("result.html", run=Findings(result), report=result.folder.root / REPORT)


def batch_html(results: Mapping[str, RunContents], failures: Mapping[str, str]) -> str:
    """Return what a notebook shows of a batch."""
    return _batch("batch.html", results, failures, links={})


def _batch(
    template: str,
    results: Mapping[str, RunContents],
    failures: Mapping[str, str],
    links: Mapping[str, str],
) -> str:
    runs = {name: Findings(result) for name, result in results.items()}
    return render(template, runs=runs, failures=failures, links=links)


def _write(file: Location, page: Callable[[], str]) -> None:
    try:
        file.write(page().encode())
    except Exception:
        # The model is trained by now, and is worth more than its report.
        logging.getLogger(__name__).warning(
            "%s was not written. The results are not affected.", file, exc_info=True
        )
