"""Choosing the layout, once and before the first trial, so that trials are judged under it."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any

from raytune_xgb.errors import listing
from raytune_xgb.runs.records import LayoutDecision
from raytune_xgb.search.date_forms import select_date_forms
from raytune_xgb.search.feature_selection import (
    MAX_SELECTED_FRACTION,
    SelectedFeatures,
    find_informative_columns,
    is_conclusive,
    select_features,
)
from raytune_xgb.search.messages import Encoded, RunResidualTest
from raytune_xgb.search.space import Params, Space
from raytune_xgb.search.spec import SearchSpec
from raytune_xgb.training.comparison import PairedDifference
from raytune_xgb.training.messages import Layout, Outcome, ResidualTestResult

# A layout is answered with the `Outcome` of a fit, and a test with its `ResidualTestResult`.
Steps = Generator[Layout | RunResidualTest, Any, LayoutDecision]


def create_check_params(space: Space) -> Params:
    """Return the searched parameters of the fits that compare layouts."""
    # With XGBoost's default threshold, so that target encoding meets the splits that it replaces.
    return space.first_trials()[1] | space.nearest({"max_cat_threshold": 64})


@dataclass
class LayoutSelection:
    """Selects features, runs the residual test, and then checks each transform."""

    spec: SearchSpec
    table: Encoded

    def __post_init__(self) -> None:
        self._metric, self._notes = self.spec.metrics[0], list[str]()
        self._all_columns = set(range(self.table.shape.columns))
        self._rows = f"trained on {self.table.plan.rungs[0].rows:,} rows"

    def run_steps(self) -> Steps:
        """Yield each fit and test that the decision needs, and return the decision."""
        spec, plan, forms = self.spec, self.table.plan, self.table.date_forms
        has_lower_rung = len(plan.ladder) > 1
        layout = Layout(None, spec.dense, spec.target_encoded) if has_lower_rung else Layout()
        form_columns = {forms.timestamp, *forms.parts} if forms else set()
        outcomes: dict[Layout, Outcome] = {}
        selected = None
        if plan.cuts_columns:
            outcomes[layout], selected = yield from select_features(
                layout, len(self._all_columns), self._metric, spec.constrained | form_columns
            )
        kept = set(self._all_columns)
        if selected or forms:
            columns = selected.columns if selected else tuple(sorted(kept))
            test = yield RunResidualTest(columns)
            if selected:
                outcomes[layout._replace(columns=columns)] = selected.outcome
                kept = self._restore_features(selected, test)
            kept -= self._drop_date_forms(test)
        if kept != self._all_columns:
            layout = layout._replace(columns=tuple(sorted(kept)))
        if not kept.intersection(self.table.shape.leveled):
            layout = layout._replace(target_encoded=False)
        layout = yield from self._check_transforms(layout, outcomes)
        return LayoutDecision(*layout, tuple(self._notes))

    def _restore_features(self, selected: SelectedFeatures, test: ResidualTestResult) -> set[int]:
        """Return the `selected` columns with those that `test` restores or could not judge."""
        restored = find_informative_columns(test.z_scores)
        untested = [column for column in test.untested if column not in restored]
        kept = {*selected.columns, *restored, *untested}
        if len(kept) > MAX_SELECTED_FRACTION * len(self._all_columns):
            return set(self._all_columns)
        dropped = sorted(self._all_columns - kept)
        self._notes.append(
            f"Dropped {len(self._list_names(dropped)):,} features, all listed in `left_out`: "
            f"{listing(self._list_names(dropped))}. Validation "
            f"{selected.evidence.describe('with the selected features', 'with all')}, "
            f"{self._rows}. In the residual test on {test.row_count:,} rows, the highest z-score "
            f"of a dropped feature is {max(test.z_scores[column] for column in dropped):.1f}. "
            "`fidelity: full` keeps all."
        )
        if restored:
            self._notes.append(
                f"The residual test restored {listing(self._list_names(restored))}, with z-scores "
                f"from {test.z_scores[restored[0]]:.1f} down to {test.z_scores[restored[-1]]:.1f}."
            )
        if untested:
            self._notes.append(
                f"Kept {listing(self._list_names(untested))} untested: constant in the sample of "
                "the folds' training rows."
            )
        return kept

    def _drop_date_forms(self, test: ResidualTestResult) -> set[int]:
        if not (forms := self.table.date_forms):
            return set()
        kept, evidence = select_date_forms(forms, test.forecast_losses)
        dropped = [column for column in (forms.timestamp, *forms.parts) if column not in kept]
        if dropped and evidence:
            self._notes.append(
                f"Dropped {listing(self._list_names(dropped))}: in forecasts from "
                f"{len(test.forecast_losses[kept])} origins up to the latest rows, "
                f"{evidence.describe('without', 'with them')}."
            )
        return set(dropped)

    def _check_transforms(
        self, layout: Layout, outcomes: dict[Layout, Outcome]
    ) -> Generator[Layout, Outcome, Layout]:
        """Train without each transform of `layout` in turn, and remove any that raises the loss."""
        kept = layout.columns or self._all_columns
        encoded = listing(self._list_names(c for c in self.table.shape.leveled if c in kept))
        descriptions = {
            "target_encoded": f"Target encoding of {encoded}",
            "dense": "Missing-value imputation",
        }
        for name, description in descriptions.items():
            control = layout._replace(**{name: False})  # type: ignore[arg-type]
            if control == layout:
                continue
            for candidate in (layout, control):
                if candidate not in outcomes:
                    outcomes[candidate] = yield candidate
            if not (is_conclusive(outcomes[layout]) and is_conclusive(outcomes[control])):
                layout = control
                continue
            evidence = PairedDifference.from_outcomes(
                self._metric, outcomes[layout], outcomes[control]
            )
            verdict = "is not used" if evidence.is_worse else "is used, since it is faster"
            self._notes.append(
                f"{description} {verdict}: validation "
                f"{evidence.describe('with it', 'without it')}, {self._rows}."
            )
            layout = control if evidence.is_worse else layout
        return layout

    def _list_names(self, columns: Iterable[int]) -> list[str]:
        return [name for column in columns for name in self.table.column_names[column]]
