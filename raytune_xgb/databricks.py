"""`raytune-xgb-databricks`: the `raytune-xgb` command as a wheel task's entry point."""

import sys

from typer.main import get_command

from raytune_xgb.cli import app
from raytune_xgb.errors import Error
from raytune_xgb.job.file import read_job_file
from raytune_xgb.runs.folder import JOB_NEEDS_OUT
from raytune_xgb.sources.spark_copy import copies_removed
from raytune_xgb.tracking.tracker import registration_required

_NAME = "raytune-xgb-databricks"
_JOB_FILES = {"tune": "job", "batch": "jobs"}  # the commands that write a run, and their arguments


def main() -> None:
    """Return on success and raise on failure: Databricks counts even `sys.exit(0)` as a failure."""
    arguments = sys.argv[1:]
    _require_out(arguments)
    # Nobody reads the output of a task that succeeds, and the next task may load the model.
    with copies_removed(), registration_required():
        try:
            app(arguments, prog_name=_NAME)
        except SystemExit as end:
            if end.code:
                raise Error(f"{_NAME} ended with status {end.code}. Its output says why.") from None


def _require_out(arguments: list[str]) -> None:
    if not arguments or arguments[0] not in _JOB_FILES or "--help" in arguments:
        return
    name, *rest = arguments
    command = get_command(app).commands[name]  # type: ignore[attr-defined]
    given = command.make_context(name, rest, resilient_parsing=True).params
    job_file = given.get(_JOB_FILES[name])
    if not given.get("out") and not (job_file and read_job_file(job_file).get("out")):
        raise Error(JOB_NEEDS_OUT)
