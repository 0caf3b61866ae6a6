"""What a run's records say that its user should know."""

from collections import Counter
from collections.abc import Iterator, Sequence

from raytune_xgb.runs.parameters import parameters
from raytune_xgb.runs.records import REFERENCE, Manifest, TrialRecord, ranked
from raytune_xgb.training.comparison import PairedDifference

_NEARLY_ALL_ROUNDS = 0.95
_CAUSES_TO_LIST = 5
_LONGEST_CAUSE = 400


def compare_with_reference(
    manifest: Manifest, records: Sequence[TrialRecord], reference: TrialRecord | None
) -> list[PairedDifference]:
    """Compare the best of `records` on the reference's rung with it, by each metric."""
    if reference is None or reference.outcome.state != "complete":
        return []
    return [
        PairedDifference.from_outcomes(metric, best.outcome, reference.outcome)
        for best in ranked(records, reference.rung, manifest.directions)[:1]
        for metric in manifest.directions
    ]


def describe_reference(
    manifest: Manifest, records: Sequence[TrialRecord], reference: TrialRecord | None
) -> Iterator[str]:
    """Yield a note if `reference` beat the search's own trials, with what came of that."""
    searched = [record for record in records if record.config.parent != REFERENCE]
    before, after = (compare_with_reference(manifest, r, reference) for r in (searched, records))
    if not (reference and before and before[0].loss_increase > 0):
        return
    outcome = "Check the ranges in `params`, or raise `trials`."
    best = ranked(records, reference.rung, manifest.directions)[0]
    if best.config.parent == REFERENCE:
        layout = " and its features" if best.layout == reference.layout else ""
        outcome = (
            f"The search went on from it: trial {best.config.trial} has its parameters{layout}, "
            f"and scored {after[0].score:.5g}."
        )
    yield (
        f"The reference fit beat the search's trials on {reference.rows:,} rows: "
        f"{before[0].describe('for the best trial', 'for the reference')}. {outcome}"
    )


def failure_notes(records: Sequence[TrialRecord]) -> Iterator[str]:
    causes = Counter(filter(None, (record.outcome.error for record in records))).most_common()
    for cause, fits in causes[:_CAUSES_TO_LIST]:
        yield f"{fits:,} fit{'s' * (fits > 1)} failed: {cause:.{_LONGEST_CAUSE}}"
    if len(causes) > _CAUSES_TO_LIST:
        yield "Other fits failed too. `Result.trials` has every cause."


def time_limit_note(
    records: Sequence[TrialRecord], winner: TrialRecord, rounds: int, trials: int
) -> str:
    """Say what a time limit cost a run that asked for `trials` and saved a model of `rounds`."""
    tried, outcome = sum(record.counts_as_trial for record in records), winner.outcome
    costs = {
        f"it tried {tried:,} of {trials:,} trials": tried < trials,
        f"it stopped the winner at round {outcome.rounds:,}": outcome.stopped_by == "time_limit",
        f"it ended the refit at round {rounds:,} of {outcome.best_rounds:,}": (
            rounds < outcome.best_rounds
        ),
    }
    cost = ", and ".join(text for text, is_so in costs.items() if is_so) or "some fits were hurried"
    return f"`time_limit` cut the run short: {cost}. The same job with a higher limit goes on."


def winner_notes(
    manifest: Manifest,
    records: Sequence[TrialRecord],
    winner: TrialRecord,
    reference: TrialRecord | None,
) -> Iterator[str]:
    """Yield the limits that the winner ran into, and whether the search was of any use."""
    yield from describe_reference(manifest, records, reference)
    for p in parameters(manifest, records, winner):
        if p.is_cramped:
            where = f"at the {p.edge} end of its range, {p.domain}"
            yield f"{p.name} is {where}. A wider one may do better."
    best, rounds = winner.outcome.best_rounds, manifest.settings["rounds"]
    if winner.outcome.scores and best >= _NEARLY_ALL_ROUNDS * rounds:
        yield f"The best round was {best:,} of at most {rounds:,}. More rounds may do better."
