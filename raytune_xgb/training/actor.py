"""The Ray actor around a `Worker`.

Any process that holds an actor's handle imports its class. This one leaves XGBoost to the actor's
own process, which halves the time that each of Tune's takes to start.
"""

import sys
from importlib import import_module
from typing import Any


class WorkerActor:
    def __init__(self, *arguments: Any) -> None:
        # XGBoost imports scikit-learn if it can, for estimators, which would double this start.
        hidden: Any = None
        sys.modules.setdefault("sklearn", hidden)
        import_module("xgboost")
        if sys.modules["sklearn"] is hidden:
            del sys.modules["sklearn"]
        from raytune_xgb.training.worker import Worker

        self._worker = Worker(*arguments)

    def check_card(self) -> Any:
        return self._worker.check_card()

    def hold(self, *arguments: Any) -> None:
        self._worker.hold(*arguments)

    def release(self, matrix_key: str) -> None:
        self._worker.release(matrix_key)

    def fit(self, *arguments: Any) -> Any:
        return self._worker.fit(*arguments)

    def progress(self, fit_id: str) -> Any:
        return self._worker.progress(fit_id)

    def take_boosters(self, fit_id: str) -> Any:
        return self._worker.take_boosters(fit_id)
