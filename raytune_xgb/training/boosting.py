"""One trial: its folds boosted in step, so that they share one curve and one best round."""

import json
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, get_args

import numpy as np
import xgboost as xgb
from xgboost import collective

from raytune_xgb.job.objectives import Metric, find_objective
from raytune_xgb.training.assignment import Assignment
from raytune_xgb.training.block_scores import score_blocks
from raytune_xgb.training.matrices import Matrices
from raytune_xgb.training.messages import Columns, Fit, Outcome, State, Stop
from raytune_xgb.training.scale import own_loss, squared_log_error
from raytune_xgb.training.scoring import Scorer, metric_params, pooled_scores
from raytune_xgb.training.stopping import learning_rate, should_prune, usable_rounds

_GATHERED_ROWS_A_ROUND = 100_000  # more take longer to score on the host than a round to train
_MOST_ROUNDS_BETWEEN_SCORES = 10
_UNSCORED_SHARE = 0.04  # of the rounds so far, that a fit may be behind by if it keeps no model
_STOPS: tuple[Stop, ...] = get_args(Stop)
_STATES: dict[Stop, State] = {"pruning": "pruned", "error": "failed"}


class Boosting:
    def __init__(
        self,
        fit: Fit,
        assignment: Assignment,
        folds: Sequence[Matrices],
        params: dict[str, Any],
    ) -> None:
        start = assignment.checkpoint
        self._fit, self._folds, self._metrics = fit, folds, assignment.metrics
        # Gathering predictions is dear, so only the first metric may need it in every round.
        self._tracked = [m for i, m in enumerate(self._metrics) if m.additive or i == 0]
        # A metric that moves in steps can stand still while the loss falls, so both are followed.
        objective = find_objective(params.get("objective", "reg:squarederror"))
        self._loss = self._metrics[0] if self._metrics[0].is_smooth else Metric(objective.metric)
        self._tracked += [] if self._loss in self._tracked else [self._loss]
        self._gradients = select_custom_objective(assignment)
        # XGBoost's AUC is exact on one worker, where it also runs on the GPU.
        is_alone = not collective.is_distributed()
        native = [m for m in self._tracked if m.additive or (is_alone and not m.function)]
        self._params = params = prepare_params(assignment, params) | metric_params(native)
        self._boosters = [
            xgb.Booster(
                params,
                [matrix for matrix in (fold.train, fold.valid) if matrix is not None],
                model_file=bytearray(start) if start else None,
            )
            for fold in folds
        ]
        self._scorers = [
            Scorer(fold.valid, fold.truth, native, params)
            for fold in folds
            if fold.valid is not None
        ]
        gathered = 0 if self._metrics[0] in native else sum(s.gathered_rows for s in self._scorers)
        self._longest_gap = min(_MOST_ROUNDS_BETWEEN_SCORES, fit.patience or fit.rounds)
        self._shortest_gap = max(1, gathered // _GATHERED_ROWS_A_ROUND)
        self._next_scored = 1
        self._assignment = assignment
        self._history: list[list[dict[str, float]]] = []
        self._curves: dict[str, list[float]] = {metric.name: [] for metric in self._tracked}
        self._stopped_by: Stop = "rounds"  # unless something else stops it first
        self._usable_rounds = usable_rounds(fit.params)
        self.rounds = self.best_rounds = self._boosters[0].num_boosted_rounds() if start else 0
        self._last_gain = self.rounds  # the round at which the first metric or the loss last fell
        self._least_loss = math.inf

    @property
    def scores(self) -> dict[str, float]:
        curves = self._curves if self._history else {}
        return {m.name: curves[m.name][-1] for m in self._metrics if m.name in curves}

    @property
    def device(self) -> str:
        """Where XGBoost has really trained."""
        return json.loads(self._boosters[0].save_config())["learner"]["generic_param"]["device"]

    def run(self, threads: Iterator[int]) -> Iterator[None]:
        """Boost until the fit should stop. Each round takes its `threads` anew, and then pauses."""
        used = 0
        while self.rounds < self._fit.rounds and self._stopped_by == "rounds":
            allowed = next(threads)
            for booster, fold in zip(self._boosters, self._folds, strict=True):
                if allowed != used:
                    booster.set_param({"nthread": allowed})
                booster.update(fold.train, self.rounds, self._gradients)
            used = allowed
            self.rounds += 1
            self._stopped_by = self._agreed(self._record() or self._out_of_patience_or_time())
            yield

    def outcome(self) -> Outcome:
        is_unusable = self._stopped_by == "time_limit" and self.rounds < self._usable_rounds
        state = _STATES.get("pruning" if is_unusable else self._stopped_by, "complete")
        outcome = Outcome(
            state, best_rounds=self.best_rounds, rounds=self.rounds, stopped_by=self._stopped_by
        )
        if not self._scorers:
            return outcome
        by_fold = self._history[-1 if state == "failed" else self.best_rounds - 1]
        rest = [metric for metric in self._metrics if metric not in self._tracked]
        if rest and state != "failed":
            by_fold = [
                scores | scorer.score(booster[: self.best_rounds], rest)
                for scores, scorer, booster in zip(
                    by_fold, self._scorers, self._boosters, strict=True
                )
            ]
        names = [metric.name for metric in self._metrics if metric.name in by_fold[0]]
        scores = {name: fmean(fold[name] for fold in by_fold) for name in names}
        for name, score in scores.items():
            if not math.isfinite(score):
                error = (
                    f"{name} was {score} at round {self.rounds}: the fit diverged, or the "
                    "metric is undefined on a fold's validation rows"
                )
                return Outcome("failed", rounds=self.rounds, error=error, stopped_by="error")
        by_fold = [{name: fold[name] for name in names} for fold in by_fold]
        curves = {name: curve for name, curve in self._curves.items() if name in names}
        if any(metric.picks_threshold for metric in self._metrics):
            pairs = zip(self._scorers, self._boosters, strict=True)
            folds = [scorer.gathered(booster[: self.best_rounds]) for scorer, booster in pairs]
            pooled, threshold = pooled_scores(self._metrics, folds, self._params)
            scores, outcome = scores | pooled, replace(outcome, threshold=threshold)
        if self._fit.score_blocks and state == "complete":
            blocks = score_blocks(
                [booster[: self.best_rounds] for booster in self._boosters],
                [fold.valid for fold in self._folds if fold.valid is not None],
                self._metrics,
                self._params,
                padding_rows=self._assignment.complete_row,
            )
            outcome = replace(outcome, block_scores=blocks)
        return replace(
            outcome, scores=scores, fold_scores=by_fold, curves=curves, gains=self._gains()
        )

    def boosters(self) -> list[bytes]:
        """Return each fold's booster at the best round."""
        return [bytes(booster[: self.best_rounds].save_raw()) for booster in self._boosters]

    def _gains(self) -> dict[int, float]:
        if not self._fit.measure_gains or self._stopped_by == "pruning":
            return {}
        gains: Counter[int] = Counter()
        for booster in self._boosters:
            gains.update(get_total_gains(booster[: self.best_rounds]))
        total = gains.total()
        return {column: float(f"{gain / total:.4g}") for column, gain in gains.items()}

    def _out_of_patience_or_time(self) -> Stop | None:
        fit = self._fit
        if self.rounds - self._last_gain >= (fit.patience or math.inf):
            return "patience"
        deadline = fit.soft_deadline if self.rounds >= self._usable_rounds else fit.deadline
        is_late = self.rounds < fit.rounds and time.time() > min(deadline, fit.deadline)
        return "time_limit" if is_late else None

    def _agreed(self, stop: Stop | None) -> Stop:
        """Clocks differ between workers, and all of them must stop at the same round."""
        place = np.array([_STOPS.index(stop or "rounds")], np.int32)
        if collective.is_distributed():
            place = collective.allreduce(place, collective.Op.MAX)
        return _STOPS[place[0]]

    def _record(self) -> Stop | None:
        """Score the latest round, and say if that is a reason to stop."""
        if not self._scorers:
            self.best_rounds = self._last_gain = self.rounds
            return None
        if is_due := self.rounds >= min(self._next_scored, self._fit.rounds):
            gap = self._rounds_between_scores()
            self._next_scored = (self.rounds // gap + 1) * gap
        pairs = zip(self._scorers, self._boosters, strict=True)
        scored = (scorer.score(booster, self._tracked) for scorer, booster in pairs)
        self._history.append(list(scored) if is_due else self._history[-1])
        for name, curve in self._curves.items():
            curve.append(fmean(fold[name] for fold in self._history[-1]))
        first = self._metrics[0]
        curve = self._curves[first.name]
        if not math.isfinite(curve[-1]):
            return "error"
        losses = self._curves[self._loss.name]
        now, best = (
            (first.loss(curve[i]), self._loss.loss(losses[i])) for i in (-1, self.best_rounds - 1)
        )
        if self.rounds == 1 or now < best:
            self.best_rounds = self._last_gain = self.rounds
        if now[1] < self._least_loss:
            self._least_loss, self._last_gain = now[1], self.rounds
        may_prune = is_due and self.rounds < self._fit.rounds
        return "pruning" if may_prune and all(map(self._should_prune, self._metrics)) else None

    def _rounds_between_scores(self) -> int:
        """Scoring several rounds at once costs little more than scoring one."""
        spared = 1 if self._fit.keep_model else 1 + int(_UNSCORED_SHARE * self.rounds)
        # Patience is to run out only after a few scores.
        spared = min(spared, self._longest_gap // 3)
        return min(max(spared, self._shortest_gap), self._longest_gap)

    def _should_prune(self, metric: Metric) -> bool:
        fit = self._fit
        # A metric that moves in steps, such as an error rate, has no slope to go by.
        if fit.incumbent is None or metric.name not in self._curves or not metric.is_smooth:
            return False
        losses = metric.loss(np.array(self._curves[metric.name]))
        incumbent = metric.loss(np.array(fit.incumbent.curves[metric.name]))
        return should_prune(
            losses, learning_rate(fit.params), fit.rounds, incumbent, fit.incumbent.eta
        )


def prepare_params(assignment: Assignment, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return `params`, which are in the table's units, for the matrices of `assignment`."""
    constraints = _constraints(params, assignment.encoding.kept)
    return assignment.scale.for_training(params) | assignment.params | constraints


def select_custom_objective(assignment: Assignment) -> Any:
    """Return the `obj` for `xgboost.train`, or None where XGBoost's own objective is used."""
    if assignment.loss:
        return partial(own_loss, assignment.loss)
    return squared_log_error if assignment.scale.log_link else None


def get_total_gains(booster: xgb.Booster) -> dict[int, float]:
    """Return the gain of all splits on each column that has any, by its index in the matrix."""
    gains: dict[str, Any] = booster.get_score(importance_type="total_gain")
    return {int(name[1:]): gain for name, gain in gains.items()}


def _constraints(params: Mapping[str, Any], kept: Columns) -> dict[str, str]:
    """Return the constraints by the places that their columns have among the `kept`."""
    moved = {}
    if kept and (signs := params.get("monotone_constraints")):
        signs = dict(enumerate(signs.strip("()").split(",")))
        moved["monotone_constraints"] = f"({','.join(signs.get(j, '0') for j in kept)})"
    if kept and (groups := params.get("interaction_constraints")):
        moved["interaction_constraints"] = str(
            [list(map(kept.index, g)) for g in json.loads(groups)]
        )
    return moved
