"""One table's data and folder, and the actions on them that take long."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from raytune_xgb.driver.feature_names import (
    describe_layout,
    find_date_forms,
    list_column_names,
    list_dropped_features,
)
from raytune_xgb.driver.problem import Problem
from raytune_xgb.driver.run import Run
from raytune_xgb.driver.shipping import Candidate, Shipment, mixed, model_notes, single
from raytune_xgb.driver.staging import assignments, create_residual_sample, rung_rows
from raytune_xgb.driver.testing import score_test_table
from raytune_xgb.errors import Error
from raytune_xgb.planning.hardware import Hardware
from raytune_xgb.planning.plan import make_plan
from raytune_xgb.runs.records import FoldLayout
from raytune_xgb.search import messages as m
from raytune_xgb.search.reference import project_reference_params
from raytune_xgb.store.encoding import Encoding
from raytune_xgb.store.store import build_store
from raytune_xgb.training.assignment import Assignment
from raytune_xgb.training.drift_correction import CORRECTION_ROUNDS, add_rounds, measure_drift
from raytune_xgb.training.messages import Layout
from raytune_xgb.training.residual_test import run_residual_test


class Table:
    """Holds the table's blocks in Ray's object store for as long as it lives."""

    def __init__(self, problem: Problem, run: Run) -> None:
        self.problem, self.run = problem, run

    def encode(self, hardware: Hardware) -> m.Encoded:
        self.run.enter("encoding")
        self._store = store = build_store(self.problem.profile, self.problem.can_bundle)
        for name, cells in store.unseen.items():
            self.run.note(
                f"{cells:,} validation rows have a new {name!r}, which counts as missing."
            )
        if fraction := store.split.duplicate_fraction:
            self.run.note(
                f"About {fraction:.0%} of the rows duplicate another row's features and target, "
                "which chance does not explain. All copies of a row are in the same fold."
            )
        self.demand = self.problem.demand(store.encoding, store.split, store.present)
        self._plan = plan = make_plan(self.demand, hardware, self.run.state.manifest.rungs)
        is_spread = len(hardware.nodes) > 1 or store.nbytes > hardware.nodes[0].object_store / 2
        self._is_spread = is_spread
        self._date_forms = find_date_forms(
            store.encoding, self.problem.inferred.get("time_feature")
        )
        was_encoded = any(record.target_encoded for record in self.run.state.records)
        layout = Layout(target_encoded=self.problem.may_target_encode or was_encoded)
        store = replace(store, encoding=self._encoding(layout))
        self._folds = [rung_rows(store, rung, is_spread) for rung in plan.rungs]
        names = list_column_names(store.encoding)
        return m.Encoded(plan, self.demand.shape, names, self._date_forms)

    def run_residual_test(self, kept: Sequence[int]) -> m.ResidualsTested:
        self.run.enter("residual test")
        problem = self.problem
        sample = create_residual_sample(
            self._store, problem, len(kept), self._is_spread, problem.thinning
        )
        params = problem.space.scale.for_training(problem.reference_params)
        return m.ResidualsTested(run_residual_test(sample, params, kept, self._date_forms))

    def assign(self, start: m.StartFit, nodes: Sequence[str]) -> list[Assignment]:
        """Return the rows of a fit's rung for each of its workers, which are on `nodes`."""
        rung, problem = self._plan.rungs[start.rung], self.problem
        is_sample, placement = start.rung < len(self._plan.ladder) - 1, start.reservation.placement
        shape = self.demand.shape.on_rung(rung.bins, is_sample)
        folds, metrics = self._folds[start.rung], problem.profile.metrics
        store = replace(self._store, encoding=self._encoding(start.fit.layout))
        shards = assignments(store, folds, metrics, rung.bins, shape, placement, nodes)
        # A checkpoint of format 1 was trained on all rows, whatever `train_window` was.
        is_windowed = problem.job.validation and problem.job.validation.train_window
        may_go_on = not rung.folds[0].valid and not (is_windowed and problem.profile.roles.untyped)
        found = self.run.boosters.find(start.config.trial, is_final=True) if may_go_on else ()
        own: dict[str, Any] = {
            "checkpoint": found[0] if found else None,
            "scale": problem.space.scale,
            "thinning": problem.thinning if is_sample else None,
            "loss": problem.profile.objective.function,
        }
        return [replace(shard, **own) for shard in shards]

    def save(self, action: m.Save) -> m.Saved:
        run, winner, store, roles = self.run, action.winner, self._store, self.problem.profile.roles
        run.enter("saving")
        encoding = self._encoding(winner.layout)
        shipment = self._ship(action, encoding)
        best = self.problem.warm.threshold if shipment.threshold is None else shipment.threshold
        shipment = shipment.with_threshold(self.problem.job.threshold(best))
        left_out = list_dropped_features(encoding)
        for note in (*(action.notes or describe_layout(encoding)), *model_notes(shipment)):
            run.note(note)
        numbers = range(1, len(store.split.folds) + 1)[-len(self._plan.ladder[-1].folds) :]
        selections = self.problem.profile.scans[0].selections if self.problem.job.sample else []
        quotas = tuple(selection.quota for selection in selections)
        layout = FoldLayout(store.split, tuple(numbers), roles.time, roles.group, quotas)
        rows = self._plan.rows if shipment.members else self._plan.rungs[-1].folds[-1].train
        run.save(shipment, layout, action, rows, left_out)
        self._model = shipment.model
        del self._store, self._folds
        if self.problem.profile.test is None:
            run.finish()
        return m.Saved()

    def _encoding(self, layout: Layout) -> Encoding:
        kept, dense, target_encoded = layout
        return replace(self._store.encoding, kept=kept, dense=dense, target_encoded=target_encoded)

    def _ship(self, action: m.Save, encoding: Encoding) -> Shipment:
        problem, find = self.problem, self.run.boosters.find
        folds, scale = self._folds[len(self._plan.ladder) - 1], problem.space.scale
        top = Assignment(encoding, problem.profile.metrics, folds, encoding.max_bin, 0, scale=scale)
        winner, *others = (
            Candidate(record, find(record.config.trial, not folds[0].valid, len(folds)))
            for record in action.candidates
        )
        has_refit = self._plan.rungs[-1].is_refit
        final = find(winner.record.config.trial, True) if has_refit else winner.boosters
        if not final or (problem.mixes and len(final) < len(folds)):
            raise Error(f"The winner's booster is gone from {self.run.folder}. Choose a new `out`.")
        if problem.mixes:
            whole = [each for each in others if len(each.boosters) == len(folds)]
            params = scale.for_training(problem.fixed_params)
            return mixed(top, [winner, *whole], params, self.demand.shape.outputs)
        if not has_refit:
            return single(top, winner, None)
        refit, added_rounds = final[0], 0
        if problem.may_correct_drift and winner.boosters and action.has_spare_time:
            refit, added_rounds = self._correct_drift(refit, winner)
        shipment = single(top, winner, (refit, self._folds[-1][0]))
        return replace(shipment, rounds=shipment.rounds - added_rounds)

    def _correct_drift(self, refit: bytes, winner: Candidate) -> tuple[bytes, int]:
        """Return `refit` with any further rounds that the last period needs, and their number."""
        problem, record = self.problem, winner.record
        store = replace(self._store, encoding=self._encoding(record.layout))
        column_count = len(store.encoding.matrix_columns)
        create_sample = partial(
            create_residual_sample, store, problem, column_count, self._is_spread
        )
        sample = create_sample(levels=self._folds[record.rung][-1].levels)
        rounds = min(CORRECTION_ROUNDS, problem.rounds - record.outcome.best_rounds)
        if not (rounds and sample.has_latest_rows):
            return refit, 0
        params = record.config.params | project_reference_params(problem.space)
        params, blocks = problem.fixed_params | params, sample.read_time_blocks(self._date_forms)
        evidence = measure_drift(winner.boosters[-1], sample, blocks, params, rounds)
        if not evidence.is_better:
            return refit, 0
        self.run.note(
            f"Added {rounds} rounds with the reference fit's parameters to the refit, since the "
            "last period differs from the rows that chose the parameters. Cross-validated within "
            f"it, the last fold's {evidence.describe('with such rounds', 'without')}. "
            "`ensemble: false` omits them."
        )
        sample = create_sample(levels=self._folds[-1][0].levels)
        return add_rounds(refit, sample, params, rounds), rounds

    def score_test(self) -> m.Tested:
        """The model is saved by now, so a test table that has been lost does not fail the run."""
        self.run.enter("testing")
        try:
            scores = score_test_table(self._model, self.problem)
        except Exception as error:
            self.run.note(f"`test` was not scored. To score it, run the same job again. {error}")
            scores = None
        self.run.finish(scores)
        return m.Tested()
