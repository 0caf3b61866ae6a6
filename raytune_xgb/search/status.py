"""One line on how a table's search is getting on."""

from raytune_xgb.job.units import show_seconds
from raytune_xgb.search.table import Phase, TableSearch
from raytune_xgb.training.messages import Progress


def describe(search: TableSearch, progress: Progress, seconds_left: float) -> tuple[str, float]:
    """Return the line, and the share of the run that is over."""
    number, ladder, metric = search.rung.number, search.ladder, search.spec.metrics[0].name
    rung, is_refit = search.plan.rungs[number], search.phase == Phase.REFIT
    done: float = len(ladder.on(number))
    parts = [f"{rung.rows:,} rows", *([] if is_refit else [f"{done} of {rung.trials} trials"])]
    if progress.rounds and search.running:
        score = f" {metric} {progress.scores[metric]:.6g}" if progress.scores else ""
        parts.append(f"round {progress.rounds}{score}")
        expected = search.rung.rounds.aim if rung.folds[0].valid else search.running[0].fit.rounds
        done += min(progress.rounds / expected, 0.9)
    for best in ladder.ranked(number)[:1] or ladder.ranked(number - 1)[:1]:
        if best.outcome.scores:
            where = "" if best.rung == number else f" on {best.rows:,} rows"
            parts.append(f"best {metric} {best.outcome.scores[metric]:.6g}{where}")
    ahead = search.clock.planned_ahead(number, min(done / rung.trials, 1))
    left = max(0, min(ahead * search.clock.pace, seconds_left))
    return ", ".join([*parts, f"about {show_seconds(left)} left"]), 1 - ahead / search.plan.seconds
