"""Which tracking server a job logs to, and how to speak of it without its credentials."""

import os
import re
from dataclasses import dataclass, field

from raytune_xgb.cluster.spark_session import on_databricks
from raytune_xgb.errors import Error
from raytune_xgb.job import Job

_CREDENTIALS = re.compile(r"(?<=://).*@|\?.*")


@dataclass(frozen=True)
class Address:
    uri: str = field(repr=False)
    experiment: str | None

    @classmethod
    def of(cls, job: Job) -> "Address | None":
        """Return None for a job that is not tracked."""
        if job.mlflow is None:
            return None
        if uri := job.mlflow.uri or _configured_uri():
            return cls(uri, job.mlflow.experiment)
        if "mlflow" in job.model_fields_set:
            raise Error(
                "`mlflow` is set, but no tracking server is. Set `mlflow.uri` or the variable "
                "MLFLOW_TRACKING_URI."
            )
        return None

    @property
    def is_configured(self) -> bool:
        """Whether this is the server that MLflow's own settings are about."""
        return self.uri == _configured_uri()

    def __str__(self) -> str:
        return _CREDENTIALS.sub("", self.uri)

    def explain(self, error: Exception) -> str:
        """Return an error's text. MLflow's own quote the URI, password and all."""
        text = str(last_failure(error)) or repr(error)
        for secret in _CREDENTIALS.findall(self.uri):
            text = text.replace(secret, "")
        # The registry may have a URI of its own.
        text = re.sub(r"(?<=://)[^/\s]*@", "", text)
        return " ".join(text.split())[:600].rstrip(".")


def last_failure(error: Exception) -> BaseException:
    """Databricks' client calls any failure a timeout once it has no time left to try again."""
    return (isinstance(error, TimeoutError) and error.__cause__) or error


def _configured_uri() -> str | None:
    # `mlflow.set_tracking_uri` sets the variable too.
    return os.environ.get("MLFLOW_TRACKING_URI") or ("databricks" if on_databricks() else None)
