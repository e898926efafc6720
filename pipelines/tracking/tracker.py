"""The connection to MLflow. A run is found again by its name and fingerprint, so it is never logged twice."""

import logging
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from ..settings.workspace import Workspace
from .database import ARTIFACTS, DATABASE, local_database, uri_of
from .tracked_run import TrackedRun, as_user_errors

if TYPE_CHECKING:
    from mlflow import MlflowClient

EXPERIMENT = "fewpair"
QUIET_MLFLOW = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
"""Without this the dashboard opens on its pages for language models."""
_HTTP_DEFAULTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}


def chosen_uri(workspace: Workspace) -> str | None:
    """Return the tracking URI that the user set, if any."""
    return workspace.params.compute.tracking or os.environ.get("MLFLOW_TRACKING_URI") or None


def _without_login(uri: str) -> str:
    """Move a login from the URI into MLflow's variables, and return the rest of the URI.

    MLflow writes its URI into messages and artifact addresses.
    """
    parts = urlsplit(uri)
    if not parts.scheme.startswith("http") or parts.username is None:
        return uri
    login = {"MLFLOW_TRACKING_USERNAME": parts.username, "MLFLOW_TRACKING_PASSWORD": parts.password or ""}
    os.environ.update({name: unquote(value) for name, value in login.items()})
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _locked(folder: Path) -> FileLock:
    """Return a lock for `folder`. Processes that create a database or experiment at once can leave it unusable."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / "lock")


def git_tags(folder: Path) -> dict[str, str]:
    """Return tags for the folder's git commit and whether it has changes, or none outside a repository."""

    def git(*arguments: str) -> str:
        return subprocess.run(
            ["git", *arguments], cwd=folder, capture_output=True, text=True, check=True
        ).stdout.strip()

    try:
        changed = git("status", "--porcelain", "--untracked-files=no", "--", ".", ":!dvc.lock")
        return {"mlflow.source.git.commit": git("rev-parse", "HEAD"), "git_dirty": str(bool(changed)).lower()}
    except (OSError, subprocess.CalledProcessError):
        return {}


@dataclass
class Tracker:
    """An MLflow client and fewpair's experiment, with the tags that every new run gets."""

    client: "MlflowClient"
    experiment: str
    tags: Mapping[str, str]

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        return cls.open(chosen_uri(workspace), workspace.state / "mlflow", git_tags(workspace.home))

    @classmethod
    def open(cls, uri: str | None, folder: Path, tags: Mapping[str, str]) -> Self:
        """Connect to MLflow, and find or create the experiment.

        With no URI the database is in `folder`. So are the artifacts, unless a server keeps them.
        """
        for name, value in _HTTP_DEFAULTS.items():
            os.environ.setdefault(name, value)
        os.environ.update(QUIET_MLFLOW)
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        local_uri = uri_of(folder / DATABASE)
        uri = uri or local_uri
        lock = local_database if unquote(uri) == unquote(local_uri) else _locked
        with as_user_errors(uri), lock(folder):
            client = MlflowClient(_without_login(uri))
            experiment = client.get_experiment_by_name(EXPERIMENT)
            if experiment is None:
                artifacts = None if uri.startswith(("http", "databricks")) else str(folder / ARTIFACTS)
                return cls(client, client.create_experiment(EXPERIMENT, artifacts, _EXPERIMENT_TAGS), tags)
            if experiment.lifecycle_stage == "deleted":
                client.restore_experiment(experiment.experiment_id)
        return cls(client, experiment.experiment_id, tags)

    def run(self, name: str, fingerprint: str, parent: TrackedRun | None = None) -> TrackedRun:
        """Find the MLflow run with this name, fingerprint and parent, or create it."""
        identity = {"fewpair.fingerprint": fingerprint, "fewpair.name": name}
        if parent:
            identity["mlflow.parentRunId"] = parent.id
        with as_user_errors(self.client.tracking_uri):
            query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in identity.items())
            found = self.client.search_runs([self.experiment], query, max_results=1)
            tags = {**self.tags, **identity}
            run = found[0] if found else self.client.create_run(self.experiment, tags=tags, run_name=name)
        return TrackedRun(self.client, run.info.run_id, dict(run.data.tags))
