"""One experiment on a tracking server, and that server's model registry."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Experiment, Run, RunStatus
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache
from mlflow.tracking.default_experiment import DEFAULT_EXPERIMENT_ID, registry

from raytune_xgb.errors import Error
from raytune_xgb.tracking.address import Address


@dataclass(frozen=True)
class Server:
    address: Address
    client: MlflowClient
    experiment: Experiment

    @classmethod
    def at(cls, address: Address) -> "Server":
        client = MlflowClient(address.uri)
        experiment = _find_experiment(client, address)
        if experiment.lifecycle_stage != "active":
            raise Error(
                f"The MLflow experiment {experiment.name!r} is deleted. Restore it, or set "
                "`mlflow.experiment` to another."
            )
        return cls(address, client, experiment)

    def runs(self, tag: str, value: str) -> list[Run]:
        where = f"tags.`{tag}` = '{value}'"
        return list(_pages(partial(self.client.search_runs, [self._id], where)))

    def create_run(self, name: str, seconds: float, tags: Mapping[str, str]) -> Run:
        return self.client.create_run(self._id, int(seconds * 1000), dict(tags), name)

    def set_status(self, run_id: str, status: str, seconds: float | None) -> None:
        # The client's `set_terminated` prints two links for each run, with the URI's password.
        self.client._tracking_client.store.update_run_info(
            run_id, RunStatus.from_string(status), seconds and int(seconds * 1000), None
        )

    def renew_file_access(self, run_id: str) -> None:
        """MLflow would send a run's files to the URI, and with the password, that it first used."""
        _artifact_repos_cache.pop(run_id, None)

    def reserve(self, name: str) -> None:
        """Make sure that there is a registered model of this name."""
        try:
            self.client.get_registered_model(name)
        except MlflowException as error:
            if error.get_http_status_code() != HTTPStatus.NOT_FOUND:
                raise
            self.client.create_registered_model(name)

    def is_registered(self, name: str, source: str) -> bool:
        """Unity Catalog lists a version before its files arrive, and keeps it if they never do."""
        return any(found.status == "READY" for found in self._versions(name, source))

    def register(self, name: str, source: str, run_id: str, tags: dict[str, str]) -> str:
        """Return the number of a new version once it is ready, which replaces any that failed."""
        for found in self._versions(name, source):
            if found.status != "READY":
                with suppress(MlflowException):  # deleting needs more rights than registering
                    self.client.delete_model_version(name, found.version)
        created = self.client.create_model_version(name, source, run_id, tags, await_creation_for=0)
        # MLflow's own wait would log a line even for a version that is ready.
        if created.status != "READY":
            self.client._get_registry_client().store._await_model_version_creation(created, 300)
        return created.version

    def _versions(self, name: str, source: str) -> list[Any]:
        # Unity Catalog can filter by name alone.
        versions = _pages(partial(self.client.search_model_versions, f"name = '{name}'"))
        return [found for found in versions if found.source == source]

    @property
    def _id(self) -> str:
        return self.experiment.experiment_id


def _find_experiment(client: MlflowClient, address: Address) -> Experiment:
    name = address.experiment
    if not name and address.is_configured:
        # `mlflow.set_experiment` sets this one, and so overrides the name.
        if chosen := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            return client.get_experiment(chosen)
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
    if name:
        found = client.get_experiment_by_name(name)
        return found or client.get_experiment(client.create_experiment(name))
    # In a Databricks notebook, the default is the notebook's own.
    default = registry.get_experiment_id() if address.is_configured else DEFAULT_EXPERIMENT_ID
    if default == DEFAULT_EXPERIMENT_ID and address.uri.startswith("databricks"):
        raise Error(
            "Outside a notebook, Databricks has no default MLflow experiment. Set "
            "`mlflow.experiment` to a path such as /Users/NAME/demand, or `mlflow` to false."
        )
    return client.get_experiment(str(default))


def _pages(search: Callable[..., Any]) -> Iterator[Any]:
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))
