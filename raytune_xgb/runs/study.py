"""A run's trials as an Optuna study."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import optuna
from optuna import distributions
from optuna.trial import TrialState

from raytune_xgb.job.params import Choice, Range
from raytune_xgb.runs.records import Manifest, TrialRecord

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


def distribution(domain: Range | Choice) -> distributions.BaseDistribution:
    if isinstance(domain, Choice):
        return distributions.CategoricalDistribution(domain.choices)
    domain = replace(domain, high=domain.nearest(domain.high))
    if domain.integer:
        low, high, step = int(domain.low), int(domain.high), int(domain.step or 1)
        return distributions.IntDistribution(low, high, domain.log, step)
    return distributions.FloatDistribution(domain.low, domain.high, domain.log, domain.step)


def make_study(manifest: Manifest, records: Sequence[TrialRecord]) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    directions: list[Any] = [
        "maximize" if maximize else "minimize" for maximize in manifest.metrics.values()
    ]
    study = optuna.create_study(study_name=manifest.settings["target"], directions=directions)
    space = {name: distribution(domain) for name, domain in manifest.domains.items()}
    for record in sorted(records, key=lambda record: record.finished):
        config, outcome = record.config, record.outcome
        if outcome.state == "complete" and not outcome.scores:
            continue  # with `validation: false`
        curve = outcome.curves.get(next(iter(manifest.metrics)), [])
        trial = optuna.trial.create_trial(
            state=_STATES[outcome.state],
            values=list(outcome.scores.values()) if outcome.state == "complete" else None,
            params=config.params,
            distributions={name: space[name] for name in config.params},
            intermediate_values=dict(enumerate(curve, 1)) if len(directions) == 1 else {},
            user_attrs={"trial": config.trial, "rung": record.rung, "rows": record.rows},
        )
        trial.datetime_start = datetime.fromtimestamp(record.finished - outcome.seconds)
        trial.datetime_complete = datetime.fromtimestamp(record.finished)
        study.add_trial(trial)
    return study
