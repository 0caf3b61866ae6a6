"""The `mlflow` setting."""

import re
import warnings
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from raytune_xgb.errors import Error
from raytune_xgb.job.base import Settings


def _model_name(name: str) -> str:
    # The name goes into a search filter, which has no way to escape a quote.
    if not re.fullmatch(r"[^'\\/:]+", name):
        raise ValueError("give a name with no quote, slash or colon")
    return name


with warnings.catch_warnings():
    # Pydantic mistakes its metaclass's method `register` for an attribute of its models.
    warnings.filterwarnings("ignore", 'Field name "register"')

    class Tracking(Settings):
        prefix = "mlflow."

        uri: str | None = Field(default=None, repr=False)
        """The tracking server. By default, the one that MLflow is configured with."""
        experiment: str | None = Field(default=None, min_length=1)
        """The experiment's name. It is created if need be."""
        register: Annotated[str, AfterValidator(_model_name)] | None = None
        """The name under which to register the model."""


def parse_tracking(given: Any) -> Any:
    if isinstance(given, bool):
        return {} if given else None
    if isinstance(given, dict | Tracking):
        return given
    # The value is not shown: it may be a URI with a password.
    raise Error(
        f"`mlflow` cannot be a {type(given).__name__}. Give false, or any of `uri`, `experiment` "
        'and `register`, as in {"uri": "https://mlflow.example.com"}.'
    )
