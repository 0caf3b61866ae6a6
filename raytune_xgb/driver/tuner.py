"""The Ray Tune run. One serves every table, since two Tuners cannot share a job."""

import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from raytune_xgb.cluster.connection import handling_signals
from raytune_xgb.cluster.tune_run import MOST_TRIALS_AT_ONCE, configured_tune
from raytune_xgb.driver.driver import Driver, Launch
from raytune_xgb.runs.folder import RunFolder
from raytune_xgb.training.messages import WorkerFailure
from raytune_xgb.training.trial import XGBoostTrial


def run_tune(driver: Driver, callbacks: Sequence[Any], folders: Mapping[str, RunFolder]) -> None:
    """Carry the driver's fits until every table has ended. Their `folders` get loggers' files."""
    with (
        tempfile.TemporaryDirectory(prefix="raytune-xgb-") as scratch,
        configured_tune(),
        deferred_signals() as stopped,
    ):
        results = tune.Tuner(
            # A trial only waits for its workers, so it claims no CPU.
            tune.with_resources(XGBoostTrial, tune.PlacementGroupFactory([{"memory": 1e6}])),
            tune_config=tune.TuneConfig(
                search_alg=_DriverSearcher(driver, stopped),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=list(callbacks),
                stop=_Interrupt(stopped),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
        if callbacks:
            _keep_logs(results, folders)
    if stopped.is_set():
        raise KeyboardInterrupt


def _keep_logs(results: Any, folders: Mapping[str, RunFolder]) -> None:
    """Copy what loggers wrote for each trial, but for the pickles that Tune's own add."""
    for result in results:
        if dispatch := (result.config or {}).get("dispatch"):
            own, kept = Path(result.path), folders[dispatch.table].root / "tune"
            for file in (f for f in own.rglob("*") if f.is_file() and f.suffix != ".pkl"):
                (kept / file.relative_to(own.parent).as_posix()).write(file.read_bytes())


class _DriverSearcher(Searcher):
    """Tune asks for a trial several times a second, which is what turns the driver's loop."""

    def __init__(self, driver: Driver, stopped: threading.Event) -> None:
        super().__init__()
        self._driver, self._stopped = driver, stopped
        self._launches: dict[str, Launch] = {}

    def suggest(self, trial_id: str) -> Any:
        while len(self._launches) < MOST_TRIALS_AT_ONCE:
            # With no trial and none suggested, Tune would sleep for a second.
            launch = self._driver.next_launch(wait=not self._launches)
            if launch:
                self._launches[trial_id] = launch
                return launch.dispatch.fit.params | {"dispatch": launch.dispatch}
            if self._driver.is_over or self._stopped.is_set():
                return Searcher.FINISHED
            if self._launches:
                break
        return None

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if not result["done"]:
            self._driver.on_progress(self._launches[trial_id], result["status"])

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        end = result["status"] if result and not error else WorkerFailure("Tune's trial died.")
        self._driver.on_end(self._launches.pop(trial_id), end)

    def set_search_properties(self, *_: Any, **__: Any) -> bool:
        return True

    def save(self, checkpoint_path: str) -> None:
        """Save nothing: a search resumes from its run folder."""

    def __getstate__(self) -> dict[str, Any]:
        # Tune pickles its searcher, which here would take along every table's data.
        return {}


class _Interrupt(tune.Stopper):
    def __init__(self, stopped: threading.Event) -> None:
        self._stopped = stopped

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._stopped.is_set()

    def __getstate__(self) -> dict[str, Any]:
        return {}


@contextmanager
def deferred_signals() -> Iterator[threading.Event]:
    """Let Tune end its actors after Ctrl-C or SIGTERM. A second signal does not wait."""
    stopped = threading.Event()

    def stop(*_: object) -> None:
        if stopped.is_set():
            raise KeyboardInterrupt
        stopped.set()

    with handling_signals(stop):
        yield stopped
