"""One table's runs on the server, brought level with its folder.

The folder keeps no note of what was sent. The server is asked, so any server can be caught up,
and each part is marked as done only after it has all arrived.
"""

import hashlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from mlflow.entities import RunInfo

from raytune_xgb.planning.plan import Plan
from raytune_xgb.runs.folder import RunFolder, to_json
from raytune_xgb.runs.records import Manifest, RunSummary, TrialRecord
from raytune_xgb.runs.result import Result
from raytune_xgb.tracking import entries
from raytune_xgb.tracking.packaging import package_model
from raytune_xgb.tracking.server import Server

_PARENT = "mlflow.parentRunId"
_RUN = "raytune_xgb.run"
_FIT = "raytune_xgb.fit"
_RESULT = "raytune_xgb.result"


@dataclass(frozen=True, eq=False)
class _Wanted:
    """What the server should show. The search swaps it whole, so the threads need no lock."""

    result: Result | None = None
    status: str = "RUNNING"  # unless the result is finished


@dataclass
class _Known:
    """What the server is known to have."""

    parent: RunInfo
    status: str
    result: str | None
    children: dict[str, RunInfo]  # as they were found
    fits: set[str]
    plan: Plan | None = None


class Log:
    def __init__(
        self,
        server: Server,
        name: str,
        folder: RunFolder,
        started: float,
        schema: pa.Schema,
        register: str | None,
        say: Callable[[str], None],
    ) -> None:
        self.server, self.folder, self.say = server, folder, say
        self.trouble: str | None = None
        self._name, self._started, self._schema, self._register = name, started, schema, register
        self._wanted = self._sent = _Wanted()
        self._known: _Known | None = None
        self._registered: RunSummary | None = None

    @property
    def is_behind(self) -> bool:
        return self._sent is not self._wanted

    @property
    def unregistered(self) -> str | None:
        """The name under which the finished model should be registered, and is not yet."""
        summary = self._wanted.result and self._wanted.result.summary
        return self._register if summary and summary is not self._registered else None

    def show(self, result: Result) -> None:
        self._wanted = _Wanted(result)

    def end(self, status: str) -> None:
        """Give the status that the run has if it is unfinished."""
        result = self._wanted.result
        if self._wanted.status == "RUNNING" and not (result and result.finished):
            self._wanted = replace(self._wanted, status=status)

    def open(self) -> None:
        """Find or create the parent run, and write a file, since files may need other access."""
        self._known = known = self._ask_server()
        self.server.renew_file_access(known.parent.run_id)
        self._upload(known, {"folder.txt": str(self.folder).encode()})
        experiment, address = self.server.experiment.name, self.server.address
        self.say(f"Logging to MLflow run {known.parent.run_id} of {experiment!r} at {address}")

    def send(self) -> None:
        """Send what the server lacks."""
        wanted = self._wanted
        # A request that fails may still have arrived, so after a failure nothing is known.
        known, self._known = self._known, None
        known = known or self._ask_server()
        status = wanted.status
        if result := wanted.result:
            if known.plan != result.plan:
                self._send_plan(known, result)
            for record in result.records:
                self._send_trial(known, record, result.manifest)
            if result.summary:
                self._send_result(known, result, result.summary)
                self._registered, status = result.summary, "FINISHED"
        if known.status != status:
            ended = None if status == "RUNNING" else time.time()
            self.server.set_status(known.parent.run_id, status, ended)
            known.status = status
        self._known, self._sent = known, wanted

    def _ask_server(self) -> _Known:
        identity = _digest(f"{self.folder} {self._started}".encode())
        if found := self.server.runs(_RUN, identity):
            parent, children = found[0], self.server.runs(_PARENT, found[0].info.run_id)
        else:
            parent = self.server.create_run(self._name, self._started, {_RUN: identity})
            children = []
        ours = {child.data.tags.get(_FIT, ""): child.info for child in children}
        fits = {fit for fit, child in ours.items() if child.status != "RUNNING"}
        return _Known(parent.info, parent.info.status, parent.data.tags.get(_RESULT), ours, fits)

    def _send_plan(self, known: _Known, result: Result) -> None:
        self._log(known.parent, entries.of_job(result.manifest))
        self._upload(
            known, {"plan.json": to_json(result.plan), "plan.txt": str(result.plan).encode()}
        )
        known.plan = result.plan

    def _send_trial(self, known: _Known, record: TrialRecord, manifest: Manifest) -> None:
        fit = f"trial {record.config.trial}, rung {record.rung}"
        # An attempt with more time trains such a trial again.
        fit += ", cut short" * (record.outcome.stopped_by == "time_limit")
        if fit in known.fits:
            return
        began, tags = record.finished - record.outcome.seconds, {_PARENT: known.parent.run_id}
        child = (
            known.children.get(fit) or self.server.create_run(fit, began, tags | {_FIT: fit}).info
        )
        self._log(child, entries.of_trial(record, manifest))
        status = "FAILED" if record.outcome.state == "failed" else "FINISHED"
        self.server.set_status(child.run_id, status, record.finished)
        known.fits.add(fit)

    def _send_result(self, known: _Known, result: Result, summary: RunSummary) -> None:
        client, run_id = self.server.client, known.parent.run_id
        model = {
            i.base_name: (self.folder.model / i.base_name).read()
            for i in self.folder.model.children()
        }
        # A version must never change, and a longer search replaces `model`: it gets its own copy.
        kept = f"registered/{_digest(*model.values())}"
        source, name = f"{known.parent.artifact_uri}/{kept}", self._register
        is_new = known.result != (stamp := _digest(to_json(summary)))
        is_unregistered = name and not self.server.is_registered(name, source)
        if not (is_new or is_unregistered):
            return
        with package_model(model, self._schema) as packaged:
            if is_new:
                notes = "".join(f"{note}\n" for note in result.notes).encode()
                files = {"result.json": to_json(summary), "notes.txt": notes}
                if (report := self.folder.root / "report.html").exists():
                    files["report.html"] = report.read()
                self._log(known.parent, entries.of_result(result, summary))
                self._upload(known, files)
                client.log_artifacts(run_id, packaged, "model")
                client.set_tag(run_id, _RESULT, stamp, synchronous=True)
                known.result = stamp
            if name and is_unregistered:
                client.log_artifacts(run_id, packaged, kept)
                version = self.server.register(name, source, run_id, entries.provenance(result))
                self.say(f"Registered the model as version {version} of {name!r}")

    def _log(self, run: RunInfo, batch: entries.Entries) -> None:
        self.server.client.log_batch(run.run_id, **vars(batch), synchronous=True)

    def _upload(self, known: _Known, files: Mapping[str, bytes]) -> None:
        with TemporaryDirectory() as scratch:
            for name, content in files.items():
                Path(scratch, name).write_bytes(content)
            self.server.client.log_artifacts(known.parent.run_id, scratch)


def _digest(*contents: bytes) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]
