"""New parameters for the lowest rung, from an Optuna sampler."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from raytune_xgb.job.objectives import Metric
from raytune_xgb.job.samplers import SAMPLERS
from raytune_xgb.runs.records import TrialRecord
from raytune_xgb.runs.study import distribution
from raytune_xgb.search.space import Params, Space

_TPE = {"n_startup_trials": 7, "multivariate": True, "constant_liar": True}
_TRIES_AT_NEW_PARAMS = 8
_GENERATIONS = 5


class Proposer:
    """A proposal depends only on the seed, its number and the calls before it, even on resuming."""

    def __init__(
        self,
        space: Space,
        metrics: Sequence[Metric],
        seed: int,
        first: Sequence[Params],
        sampler: Any = "tpe",
        trial_count: int = 50,
    ) -> None:
        """A sampler that is given as an object keeps its own seed, and its own state."""
        self._sampler = deepcopy(sampler)
        self._space, self._metrics, self._seed = space, metrics, seed
        self._distributions = {name: distribution(d) for name, d in space.searched.items()}
        self._trial_count = trial_count
        self._first = [space.nearest(params) for params in first]
        self._tried: list[Params] = []
        self._asked: dict[int, optuna.Trial] = {}
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(directions=["minimize"] * len(metrics))

    def ask(self, trial: int, recorded: Params | None = None) -> Params:
        """Return a trial's parameters. One that an earlier attempt finished gives its own."""
        seed = int(np.random.SeedSequence([self._seed, trial]).generate_state(1)[0])
        with warnings.catch_warnings(action="ignore"):  # of options that are experimental
            self._study.sampler = self._seeded(seed)
        if recorded is not None:
            self._study.enqueue_trial(self._space.nearest(recorded))
        elif first := next(filter(self._is_new, self._first), None):
            self._study.enqueue_trial(first)
        for tries_left in reversed(range(_TRIES_AT_NEW_PARAMS)):
            asked = self._study.ask(self._distributions)
            if recorded is not None or asked.params not in self._tried or not tries_left:
                break
            self._study.tell(asked, state=TrialState.FAIL)
        self._asked[trial] = asked
        self._tried.append(asked.params)
        return dict(asked.params)

    def tell(self, record: TrialRecord) -> None:
        scores = record.outcome.scores
        if not (asked := self._asked.pop(record.config.trial, None)):
            return
        # TPE would try a failed trial's like again, and uses only ranks, so it is told the worst
        # loss. That would flatten the scale of a sampler that models the losses themselves.
        if scores or isinstance(self._study.sampler, optuna.samplers.TPESampler):
            losses = [m.loss(scores[m.name]) if m.name in scores else 1e30 for m in self._metrics]
            self._study.tell(asked, losses)
        else:
            self._study.tell(asked, state=TrialState.FAIL)

    def _seeded(self, seed: int) -> optuna.samplers.BaseSampler:
        if not isinstance(self._sampler, str):
            return self._sampler
        options: dict[str, dict[str, Any]] = {
            "tpe": _TPE,
            # One sequence for all trials, which only scrambling makes depend on its seed.
            "qmc": {"seed": self._seed, "scramble": True},
            # The first generation is random, and Optuna's has 50 trials.
            "nsgaii": {"population_size": min(max(self._trial_count // _GENERATIONS, 4), 50)},
        }
        sampler_type = getattr(optuna.samplers, SAMPLERS[self._sampler])
        return sampler_type(**{"seed": seed} | options.get(self._sampler, {}))

    def _is_new(self, params: Params) -> bool:
        return bool(params) and not any(params.items() <= tried.items() for tried in self._tried)
