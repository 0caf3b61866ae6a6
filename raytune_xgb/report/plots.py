"""The report's charts, from a run's records."""

import math
from collections.abc import Sequence
from itertools import accumulate

from raytune_xgb.job.objectives import Metric
from raytune_xgb.report.chart import Axis, Chart, Point, Series
from raytune_xgb.report.findings import Findings
from raytune_xgb.report.pages import show_number
from raytune_xgb.runs.records import TrialRecord, pareto_ranks, ranked

_SHADES = 4  # that the style sheet has for rungs
_MIN_FRONT_CHOICES = 3
_MOST_CURVE_POINTS = 300
_OUTLIER = 3  # times further from the best than the median is


def plots(run: Findings) -> dict[str, Chart]:
    """Return the charts that this run has something to show in."""
    result, charts = run.result, {}
    if not (result.winner and result.scores):
        return {}
    if sum(bool(record.outcome.scores) for record in result.records) > 1:
        charts["progress"] = _progress(run)
    if len(result.manifest.metrics) > 1 and len(result.records) > 1:
        charts["pareto"] = _pareto(run)
    best = run.reference_step.best if run.reference_step and run.comparisons else None
    if best and result.reference:
        pair = {"Reference": result.reference, f"Trial {best.config.trial}": best}
        charts["reference"] = _curves(pair, run.metric)
    if result.winner is not best:
        charts["winner"] = _curves({"": result.winner}, run.metric)
    return charts


def _progress(run: Findings) -> Chart:
    """Each fit's score at the time it ended, under each rung's best so far."""
    metric, steps = run.metric, [step for step in run.steps if step.best]
    clock, previous = 0.0, -math.inf
    dots: dict[int, list[Point]] = {step.number: [] for step in run.steps}
    for record in sorted(run.result.records, key=lambda record: record.finished):
        # Time in which nothing trained, such as the night before a resume, is left out.
        clock += min(record.finished - previous, record.outcome.seconds)
        previous = record.finished
        if (score := record.outcome.scores.get(metric.name)) is not None:
            dots[record.rung].append(Point(clock, score, _tip(record)))
    unit, seconds = ("minutes", 60) if clock > 300 else ("seconds", 1)
    series, bests = [], []
    for step in steps:
        points = [point._replace(x=point.x / seconds) for point in dots[step.number]]
        best = list(accumulate((p.y for p in points), max if metric.maximize else min))
        stairs = [
            Point(point.x, level)
            for point, before, after in zip(points, [best[0], *best], best, strict=False)
            if after != before or point in (points[0], points[-1])
            for level in (before, after)
        ]
        style = f"rung{min(steps[-1].number - step.number, _SHADES - 1)}"
        series += [
            Series("", style, stairs, is_line=True),
            Series(f"{step.rung.rows:,} rows", style, points),
        ]
        bests.append(best[-1])
    return Chart(
        Axis.over(f"{unit} of training", [0, clock / seconds]),
        _score_axis(metric, [p.y for points in dots.values() for p in points], bests),
        series,
    )


def _pareto(run: Findings) -> Chart:
    """The first two metrics, on the highest rung that has a choice of trials."""
    metrics = run.result.manifest.directions
    first, second, *others = metrics
    rungs = [ranked(run.result.records, n, metrics) for n in range(run.result.manifest.rungs)]
    records = max(reversed(rungs), key=lambda each: min(len(each), _MIN_FRONT_CHOICES))
    points: dict[bool, list[Point]] = {True: [], False: []}
    for record, rank in zip(records, pareto_ranks(records, metrics), strict=True):
        x, y = (record.outcome.scores[metric.name] for metric in (first, second))
        points[rank == 0].append(Point(x, y, _tip(record)))
    best, every = sorted(points[True]), points[True] + points[False]
    return Chart(
        _score_axis(first, [p.x for p in every], [p.x for p in best]),
        _score_axis(second, [p.y for p in every], [p.y for p in best]),
        [
            Series(
                f"Other trials on {run.steps[records[0].rung].rung.rows:,} rows",
                "plain",
                points[False],
            ),
            # With a third metric, the front is no line in this plane.
            Series("", "rung0", [] if others else best, is_line=True),
            Series("On the front", "rung0", best),
        ],
    )


def _curves(records: dict[str, TrialRecord], metric: Metric) -> Chart:
    """The validation score after each round. The last of `records` stands out."""
    series, settled = [], []
    for style, (label, record) in zip(("rung0", "plain"), reversed(records.items()), strict=False):
        curve = record.outcome.curves[metric.name]
        stride = math.ceil(len(curve) / _MOST_CURVE_POINTS)
        rounds = sorted({*range(1, len(curve), stride), len(curve)})
        series.append(Series(label, style, [Point(n, curve[n - 1]) for n in rounds], is_line=True))
        # The first rounds' steep fall would flatten everything after it.
        settled += curve[len(curve) // 12 :]
    kept = list(records.values())[-1].outcome
    best = Point(kept.best_rounds, kept.scores[metric.name], f"Round {kept.best_rounds:,}")
    return Chart(
        Axis.over("round", [0, *(line.points[-1].x for line in series)]),
        Axis.over(_label(metric), [best.y, *settled]),
        [*series, Series("", "rung0", [best])],
    )


def _score_axis(metric: Metric, scores: Sequence[float], needed: Sequence[float]) -> Axis:
    """Return an axis for the `needed` scores and all others but the far worse."""
    losses = sorted(map(metric.loss, scores))
    limit = losses[0] + _OUTLIER * (losses[len(losses) // 2] - losses[0])
    near = [score for score in scores if metric.loss(score) <= limit or limit == losses[0]]
    return Axis.over(_label(metric), [*near, *needed])


def _label(metric: Metric) -> str:
    return f"{metric.name}, {'higher' if metric.maximize else 'lower'} is better"


def _tip(record: TrialRecord) -> str:
    scores = (f"{name} {show_number(score)}" for name, score in record.outcome.scores.items())
    return f"Trial {record.config.trial}, {record.outcome.state}: {', '.join(scores)}"
