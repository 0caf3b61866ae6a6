"""Optuna's samplers, by the names that a job file gives them."""

from importlib.util import find_spec
from typing import Any

from raytune_xgb.errors import Error, unknown

SAMPLERS = {
    "tpe": "TPESampler",
    "random": "RandomSampler",
    "qmc": "QMCSampler",
    "gp": "GPSampler",
    "cmaes": "CmaEsSampler",
    "nsgaii": "NSGAIISampler",
}
_PACKAGES = {"gp": "torch", "cmaes": "cmaes"}


def parse_sampler(given: Any) -> Any:
    """Return a key of `SAMPLERS`, or the user's own sampler."""
    if isinstance(given, str):
        if (name := given.lower().removesuffix("sampler")) not in SAMPLERS:
            raise unknown("sampler", given, SAMPLERS)
        if name in _PACKAGES and not find_spec(_PACKAGES[name]):
            raise Error(f"Optuna's sampler {given!r} needs `pip install {_PACKAGES[name]}`.")
        return name
    from optuna import samplers

    if isinstance(given, samplers.GridSampler | samplers.BruteForceSampler):
        raise Error("`sampler` cannot be a grid. Give each of `params` its `choices` instead.")
    if not isinstance(given, samplers.BaseSampler):
        raise Error(f"`sampler` cannot be {given!r}. Give an Optuna sampler, or its name.")
    return given
