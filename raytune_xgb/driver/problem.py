"""A profiled job in the planner's terms and in XGBoost's."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raytune_xgb.driver.warm_start import WarmStart
from raytune_xgb.job import Job
from raytune_xgb.job.params import CATEGORY_GROUP_PARAMS, SEARCHABLE, canonical
from raytune_xgb.job.validation import DefaultFolds, needs_refit
from raytune_xgb.planning.shape import Demand, FoldSize, Shape
from raytune_xgb.runs.contents import RunContents
from raytune_xgb.runs.records import Manifest
from raytune_xgb.search.mix import CANDIDATES
from raytune_xgb.search.space import XGBOOST_DEPTH, Params, Space
from raytune_xgb.search.spec import SearchSpec
from raytune_xgb.store.data_profile import DataProfile, class_rows
from raytune_xgb.store.encoding import Encoding
from raytune_xgb.store.splits import Split
from raytune_xgb.training.scale import XGBOOST_VERSION, Scale
from raytune_xgb.training.thinning import Thinning, thinning_factor

_FEWEST_ROWS_TO_THIN = 200_000
_FEWEST_ROWS_TO_TARGET_ENCODE = 100_000
_DENSE_SHARE = 0.6
_MIN_CELLS_TO_IMPUTE = 800_000  # on fewer, the check is too noisy and the saving too small
_MOST_CELLS_TO_MIX = 100_000_000


@dataclass(frozen=True)
class Problem:
    job: Job
    profile: DataProfile
    space: Space
    rounds: int
    warm: WarmStart
    inferred: dict[str, Any]  # the settings of `job` that its user did not give

    @classmethod
    def of(
        cls, job: Job, profile: DataProfile, warm: WarmStart, inferred: dict[str, Any]
    ) -> "Problem":
        labels = profile.scans[0].total
        scale = Scale.of(profile.objective, job.params, labels, profile.encoding.target.center)
        if job.offset:
            mean = _estimate_target_mean(profile, scale)
            scale = scale.beside_offset(profile.objective, mean, labels.mean_offset)
        space = Space.of(
            job.params, job.trials > 0, bool(profile.encoding.categorical.any()), scale, labels.rows
        )
        rounds = job.rounds
        if not job.trials and warm.hints:
            taken = set(map(canonical, job.params))
            inherited = {n: v for n, v in warm.hints[0].items() if canonical(n) not in taken}
            first = space.first_trials()[0] | space.nearest(warm.hints[0])
            given = set(map(canonical, inherited | first)) - taken
            rest = {n: v for n, v in space.fixed.items() if canonical(n) not in given}
            space = Space(inherited | first | rest, {}, scale)
            if job.validation is None and "rounds" not in job.model_fields_set:
                rounds = warm.rounds or rounds
        return cls(job, profile, space, rounds, warm, inferred)

    def under(self, objectives: Collection[str]) -> "Problem":
        """Return the problem with the most general of a batch's objectives, unless it names one."""
        objective = next((n for n in ("reg:squarederror", "multi:softprob") if n in objectives), "")
        if objective in ("", self.profile.objective.name) or "objective" in self.job.params:
            return self
        job = self.job.model_copy(update={"params": self.job.params | {"objective": objective}})
        return Problem.of(job, DataProfile.of(job, self.profile), self.warm, self.inferred)

    def resuming(self, earlier: Manifest | None) -> "Problem":
        """Return the problem in the space that its run began with, whatever the default is now."""
        if earlier is None:
            return self
        # Constraints are stored by position, and are derived from the job's names again.
        fixed = earlier.params | {n: v for n, v in self.job.params.items() if "constraints" in n}
        scale = self.space.scale if earlier.format > 1 else Scale()
        return replace(self, space=Space(fixed, earlier.domains, scale))

    @property
    def fixed_params(self) -> Params:
        """Everything that `xgboost.train` needs, besides what is searched."""
        job, encoding = self.job, self.profile.encoding
        features = [column.feature for column in encoding.columns]
        params: Params
        params = {
            "objective": self.profile.objective.name,
            "max_bin": job.max_bin,
            "seed": job.seed,
        }
        params |= self.space.fixed | {"objective": params["objective"]}
        if self.profile.objective.task == "multiclass":
            params["num_class"] = len(encoding.target.classes or ())
        else:
            params.pop("num_class", None)
        if job.monotone:
            signs = (str(job.monotone.get(f.name, 0)) for f in features if not f.part)
            params["monotone_constraints"] = f"({','.join(signs)})"
        if groups := params.get("interaction_constraints"):
            place = {name: i for i, name in enumerate(encoding.names)}
            params["interaction_constraints"] = str(
                [[place[n] for n in g if n in place] for g in groups]
            )
        return params

    @property
    def reference_params(self) -> Params:
        """The job's loss and constraints, with default penalties in the target's units."""
        params = {n: v for n, v in self.fixed_params.items() if canonical(n) not in SEARCHABLE}
        return self.space.scale.defaults | CATEGORY_GROUP_PARAMS | params

    @property
    def can_bundle(self) -> bool:
        """Whether nothing in the job tells a run of one-hot columns from one of categories."""
        params = self.fixed_params | self.space.searched
        # The default space's column sampling is only a means, and may as well sample bundles.
        if self.job.fidelity == "ladder" and not self.profile.roles.untyped:
            params = {
                n: v
                for n, v in params.items()
                if n in self.job.params or n not in self.space.searched
            }
        by_column = ("colsample", "monotone", "interaction")
        counts_columns = any(n.startswith(by_column) and v != 1 for n, v in params.items())
        return not counts_columns and not self.profile.encoding.categorical.any()

    @property
    def _takes_shortcuts(self) -> bool:
        """Whether columns may be left out and a common class thinned. Format 1 had neither."""
        job = self.job
        return job.fidelity == "ladder" and job.trials > 1 and not self.profile.roles.untyped

    @property
    def mixes(self) -> bool:
        """Whether the saved model is a mix of fold models."""
        job = self.job
        has_folds = job.validation is not None and job.validation.is_cross_validation
        is_wanted = job.ensemble and job.refit is None and job.trials > 0
        return has_folds and is_wanted and not self.profile.roles.untyped

    @property
    def may_correct_drift(self) -> bool:
        """Whether the refit may get further rounds for a change in the latest period."""
        job = self.job
        has_time_folds = bool(job.validation and job.validation.time)
        return has_time_folds and self._takes_shortcuts and job.ensemble and job.refit is None

    @property
    def _candidates(self) -> int:
        """How many trials a mix is chosen from, which the driver does on all their predictions."""
        cells = self.profile.scans[0].total.rows * len(self.profile.columns)
        return CANDIDATES if self.mixes and cells <= _MOST_CELLS_TO_MIX else 1

    @property
    def _gains_by_dense_matrices(self) -> bool:
        """Whether values are missing, but not so many that leaving them out is quicker."""
        present = self.profile.present
        is_large = self.profile.scans[0].total.rows * len(present) >= _MIN_CELLS_TO_IMPUTE
        has_few_missing = bool(present.min() < 1 and present.mean() > _DENSE_SHARE)
        return self._takes_shortcuts and is_large and has_few_missing

    @property
    def may_target_encode(self) -> bool:
        """Whether the table is large, has many categories and one target to order them by."""
        profile = self.profile
        is_large = profile.scans[0].total.rows >= _FEWEST_ROWS_TO_TARGET_ENCODE
        has_many = bool(profile.encoding.many_categories)
        is_open = not any(name.startswith("max_cat") for name in self.job.params)
        is_ordered = profile.objective.task != "multiclass"
        return self._takes_shortcuts and is_large and has_many and is_open and is_ordered

    @property
    def minority(self) -> float:
        """The share of the rows outside the largest class, or 1 for a regression."""
        classes = class_rows(self.profile.scans[0].total, self.profile.encoding)
        return 1 - classes.max() / classes.sum() if len(classes) > 1 else 1.0

    @property
    def thinning(self) -> Thinning | None:
        classes = class_rows(self.profile.scans[0].total, self.profile.encoding)
        is_large = classes.sum() >= _FEWEST_ROWS_TO_THIN
        factor = thinning_factor(self.minority) if self._takes_shortcuts and is_large else 1
        return Thinning(int(classes.argmax()), factor) if factor > 1 else None

    def spec(self, state: RunContents, was_finished: bool) -> SearchSpec:
        """Return what the search needs, to go on from a run's `state`."""
        job, named = self.job, self.job.constrained
        return SearchSpec(
            self.space,
            self.profile.metrics,
            job.trials,
            self.rounds,
            job.patience,
            job.seed,
            is_plain=job.fidelity == "full",
            fixed_params=self.fixed_params,
            reference_params=self.reference_params if job.trials else None,
            hints=self.warm.hints,
            has_test=self.profile.test is not None,
            time_limit=job.time_limit,
            records=state.records,
            was_finished=was_finished,
            dense=self._gains_by_dense_matrices and state.plan.hardware.devices == ["cpu"],
            target_encoded=self.may_target_encode,
            constrained=frozenset(
                i for i, n in enumerate(self.profile.encoding.names) if n in named
            ),
            candidates=self._candidates,
            sampler=job.sampler,
            reference=state.folder.read_reference(),
            layout_decision=state.folder.read_layout_decision(),
            column_checks=state.folder.records("columns"),
        )

    def expected_demand(self) -> Demand:
        """Size the job from its profile, before the store has counted its rows exactly."""
        return self.demand(self.profile.encoding, self.profile.split, self.profile.present)

    def demand(self, encoding: Encoding, split: Split, present: np.ndarray) -> Demand:
        job, profile, params = self.job, self.profile, self.fixed_params
        is_quantile = profile.objective.name == "reg:quantileerror"
        factor = self.thinning.factor if self.thinning else 1
        shape = Shape(
            encoding.matrix_bins,
            np.append(present[encoding.unbundled], np.ones(len(encoding.bundles))),
            encoding.matrix_categorical,
            bundled=len(encoding.bins) - len(encoding.matrix_bins),
            depth=max(self.space.deepest(), XGBOOST_DEPTH if job.trials else 1),
            outputs=params.get(
                "num_class", np.size(params["quantile_alpha"]) if is_quantile else 1
            ),
            weighted=job.weight is not None,
            has_offset=job.offset is not None,
            sorts_residuals=is_quantile or profile.objective.name == "reg:absoluteerror",
            gathers=not all(metric.additive for metric in profile.metrics),
            xgboost=XGBOOST_VERSION,
            cached_nodes=params.get("max_cached_hist_node"),
            thinned_share=self.minority + (1 - self.minority) / factor if factor > 1 else 1,
            leveled=tuple(encoding.many_categories) if self.may_target_encode else (),
        )
        folds = tuple(
            FoldSize(split.rows(f.train), split.rows(f.valid), f.description) for f in split.folds
        )
        rows = profile.scans[0].total.rows
        refit = needs_refit(job.validation, rows) if job.refit is None else job.refit
        return Demand(
            shape,
            folds,
            split.rows(split.everything.train) if refit else rows,
            sum(split.segment_rows),
            job.trials,
            self.rounds,
            refit=refit and job.validation is not None and not self.mixes,
            ladder=job.fidelity == "ladder",
            minority=self.minority,
            task_bytes=profile.task_bytes,
            in_time=self._takes_shortcuts and bool(job.validation and job.validation.time),
            own_folds=isinstance(job.validation, DefaultFolds) and not job.validation.time,
            may_cut=self._takes_shortcuts,
            candidates=self._candidates,
        )


def _estimate_target_mean(profile: DataProfile, scale: Scale) -> float:
    """Return the prediction that boosting starts from, in a job with an `offset`."""
    labels = profile.scans[0].total
    classes = class_rows(labels, profile.encoding)
    if len(classes) > 1:
        return classes[1] / labels.rows
    # The boosters in an older run's directory are decoded with the intercept of the plain mean.
    statistics = labels if profile.roles.predates_format_3 else labels.sketch
    return math.expm1(statistics.mean_log) if scale.log_link else statistics.mean
