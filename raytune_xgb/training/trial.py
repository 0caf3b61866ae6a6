"""A Ray Tune trial. It hands a fit to its workers, and reports their scores."""

import os
import signal
from typing import Any

from ray import tune

from raytune_xgb.training.messages import Dispatch, Progress, WorkerFailure
from raytune_xgb.training.shards import Shards


class XGBoostTrial(tune.Trainable):
    """Its results hold each metric, `rounds`, and under `status` what the driver reads."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        os.environ["RAY_CHDIR_TO_TRIAL_DIR"] = "0"
        super().__init__(*arguments, **options)

    def setup(self, config: dict[str, Any]) -> None:
        # Ray's own handler raises SystemExit in whatever is running, and prints its traceback.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._dispatch: Dispatch = config["dispatch"]
        self._shards: Shards | None = None

    def reset_config(self, config: dict[str, Any]) -> bool:
        self.setup(config)
        return True

    def step(self) -> dict[str, Any]:
        self._shards = self._shards or Shards(self._dispatch.fit, self._dispatch.workers)
        status = self._shards.poll()
        result = {"done": not isinstance(status, Progress), "status": status}
        if isinstance(status, WorkerFailure):
            return result
        return status.scores | {"rounds": status.rounds} | result
