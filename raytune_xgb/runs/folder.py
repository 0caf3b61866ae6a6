"""A run's folder. Only the driver writes it, and always whole files."""

import time
import uuid
import zlib
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from raytune_xgb.cluster.spark_session import on_databricks
from raytune_xgb.errors import Error
from raytune_xgb.files import Location
from raytune_xgb.planning.plan import Plan
from raytune_xgb.runs.records import (
    COLUMN_CHECK,
    FORMAT,
    REFERENCE,
    FoldLayout,
    LayoutDecision,
    Manifest,
    RunSummary,
    TrialRecord,
)

T = TypeVar("T")
Content = Manifest | Plan | RunSummary | TrialRecord | FoldLayout | LayoutDecision

_NAMES = {
    Manifest: "run.json",
    Plan: "plan.json",
    RunSummary: "result.json",
    FoldLayout: "folds/layout.json",
    LayoutDecision: "transforms.json",
}

JOB_NEEDS_OUT = (
    "A Databricks job needs `out`, since its cluster's disks end with it. Name a folder on a "
    "Volume or in a bucket, such as /Volumes/CATALOG/SCHEMA/VOLUME/runs."
)

_adapter: Any = cache(TypeAdapter)


@dataclass(frozen=True)
class RunFolder:
    root: Location

    def __str__(self) -> str:
        return str(self.root)

    @property
    def model(self) -> Location:
        return self.root / "model"

    @property
    def profile(self) -> Location:
        """What the first read of the tables found, so that a resumed run reads them once."""
        return self.root / "profile.json"

    def fold_model(self, number: int) -> Location:
        return self.root / "folds" / str(number)

    def fold_layout(self) -> FoldLayout | None:
        return self._read("folds/layout.json", FoldLayout)

    def manifest(self) -> Manifest | None:
        raw = self._read("run.json", dict[str, Any])
        if raw and raw.get("format", FORMAT) > FORMAT:
            raise Error(f"The run in {self} is from a newer raytune-xgb. Upgrade to open it.")
        return self._read("run.json", Manifest)

    def plan(self) -> Plan | None:
        return self._read("plan.json", Plan)

    def summary(self) -> RunSummary | None:
        return self._read("result.json", RunSummary)

    def read_reference(self) -> TrialRecord | None:
        return self._read("baseline.json", TrialRecord)

    def read_layout_decision(self) -> LayoutDecision | None:
        return self._read(_NAMES[LayoutDecision], LayoutDecision)

    def records(self, folder: str = "trials") -> list[TrialRecord]:
        names = [f"{folder}/{info.base_name}" for info in (self.root / folder).children()]
        with ThreadPoolExecutor(16) as threads:
            found = threads.map(
                lambda n: self._read(n, TrialRecord), (n for n in names if n.endswith(".json"))
            )
        return sorted(filter(None, found), key=lambda record: (record.rung, record.config.trial))

    def write(self, content: Content) -> None:
        self.file_of(content).write(to_json(content))

    def file_of(self, content: Content) -> Location:
        if not isinstance(content, TrialRecord):
            return self.root / _NAMES[type(content)]
        if content.config.trial == REFERENCE:
            return self.root / "baseline.json"
        if content.config.trial == COLUMN_CHECK:
            digest = zlib.crc32(repr((content.config, *content.layout)).encode())
            return self.root / f"columns/{content.rung}-{digest:08x}.json"
        return self.root / f"trials/{content.rung}-{content.config.trial:05}.json"

    def reopen(self) -> None:
        """Mark a finished run as unfinished, before its model is replaced."""
        (self.root / "result.json").delete()

    def boosters(self, trial: int, is_refit: bool, folds: int = 1) -> list[Location]:
        """Return where each fold's booster of a trial waits, still in codes."""
        stem = f"{'refit' if is_refit else 'trial'}-{trial:05}"
        names = [*(f"{stem}-fold-{number}" for number in range(1, folds)), stem]
        return [self.root / "work" / f"{name}.ubj" for name in names]

    def tidy(self, keep: Collection[Location]) -> None:
        for info in (self.root / "work").children():
            if all(info.path != file.path for file in keep):
                replace(self.root, path=info.path).delete()

    def _read(self, name: str, kind: type[T]) -> T | None:
        file = self.root / name
        try:
            return _adapter(kind).validate_json(file.read())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise Error(f"Cannot read {file}: {error}") from error
        except ValidationError as error:
            raise Error(
                f"{file} is damaged, or is not from raytune-xgb ({error.errors()[0]['msg']}). "
                "Remove it, or choose another `out`."
            ) from None


def new_folder_name() -> str:
    if on_databricks():
        from mlflow.utils.databricks_utils import is_in_databricks_job

        if is_in_databricks_job():
            raise Error(JOB_NEEDS_OUT)
    return f"runs/{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"


def to_json(content: Any) -> bytes:
    return _adapter(type(content)).dump_json(content, indent=1, by_alias=True)
