"""MLflow. A run is found again by its name and fingerprint, so resumed or reused work is never logged twice."""

import io
import logging
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import unquote, urlsplit

import PIL.Image

from ..components.errors import UserError
from ..components.stored import digest
from .console import warn
from .database import local_database
from .work import MODEL, Event, Work
from .workspace import Workspace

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
_STEP, _COMPLETE, _SCORES = "fewpair.step", "fewpair.complete", "fewpair.scores"
_PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}


def chosen_uri(workspace: Workspace) -> str | None:
    """The tracking URI that the user set, if any."""
    return workspace.params.compute.tracking or os.environ.get("MLFLOW_TRACKING_URI") or None


def _without_login(uri: str) -> str:
    """Hand a server's login to MLflow apart from its URI, which MLflow writes into messages and artifact addresses."""
    parts = urlsplit(uri)
    if not parts.scheme.startswith("http") or parts.username is None:
        return uri
    login = {"MLFLOW_TRACKING_USERNAME": parts.username, "MLFLOW_TRACKING_PASSWORD": parts.password or ""}
    os.environ.update({name: unquote(value) for name, value in login.items()})
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def git_tags(folder: Path) -> dict[str, str]:
    def git(*arguments: str) -> str:
        return subprocess.run(
            ["git", *arguments], cwd=folder, capture_output=True, text=True, check=True
        ).stdout.strip()

    try:
        changed = git("status", "--porcelain", "--untracked-files=no", "--", ".", ":!dvc.lock")
        return {"mlflow.source.git.commit": git("rev-parse", "HEAD"), "git_dirty": str(bool(changed)).lower()}
    except (OSError, subprocess.CalledProcessError):
        return {}


def flatten(values: Mapping[str, Any], separator: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, separator, f"{prefix}{key}{separator}")
        else:
            yield f"{prefix}{key}", value


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # MLflow passes on the errors of HTTP, SQL and each artifact store.
        raise UserError(f"MLflow cannot be used; check `compute.tracking`. {str(error)[:400]}") from None


@dataclass
class Tracker:
    client: "MlflowClient"
    experiment: str
    tags: Mapping[str, str]

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        return cls.open(chosen_uri(workspace), workspace.state / "mlflow", git_tags(workspace.home))

    @classmethod
    def open(cls, uri: str | None, folder: Path, tags: Mapping[str, str]) -> Self:
        """With no URI the database is in `folder`. So are the artifacts, unless a server keeps them."""
        os.environ.update(_PATIENCE | dict(os.environ) | QUIET_MLFLOW)
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        with _explained(), local_database(folder) as local_uri:
            client = MlflowClient(_without_login(uri) if uri else local_uri)
            if (found := client.get_experiment_by_name(EXPERIMENT)) is None:
                artifacts = None if uri and uri.startswith(("http", "databricks")) else str(folder / "artifacts")
                return cls(client, client.create_experiment(EXPERIMENT, artifacts, _EXPERIMENT_TAGS), tags)
            if found.lifecycle_stage == "deleted":
                client.restore_experiment(found.experiment_id)
        return cls(client, found.experiment_id, tags)

    def run(self, name: str, fingerprint: str, parent: "TrackedRun | None" = None) -> "TrackedRun":
        identity = {"fewpair.fingerprint": fingerprint, "fewpair.name": name}
        identity |= {"mlflow.parentRunId": parent.id} if parent else {}
        with _explained():
            query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in identity.items())
            found = self.client.search_runs([self.experiment], query, max_results=1)
            tags = {**self.tags, **identity}
            run = found[0] if found else self.client.create_run(self.experiment, tags=tags, run_name=name)
        return TrackedRun(self.client, run.info.run_id, dict(run.data.tags))


class TrackedRun:
    def __init__(self, client: "MlflowClient", run_id: str, tags: dict[str, str]) -> None:
        self._client, self.id, self.tags = client, run_id, tags
        self._reachable = True

    def log(
        self,
        metrics: Sequence[tuple[int, Mapping[str, Any]]] = (),
        params: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        """Metrics come by step. Nested keys are joined, and what is not a number among the metrics becomes a tag."""
        from mlflow.entities import Metric, Param, RunTag

        now = int(time.time() * 1000)
        points = [(_legal(key), value, step) for step, values in metrics for key, value in flatten(values, "/")]
        texts = {key: value for key, value, _ in points if isinstance(value, str)}
        texts |= {key: str(value) for key, value in (tags or {}).items()}
        with _explained():
            self._client.log_batch(
                self.id,
                [Metric(key, value, now, step) for key, value, step in points if key not in texts],
                [Param(key, str(value)[:6000]) for key, value in flatten(params or {}, ".")],
                [RunTag(key, value) for key, value in texts.items()],
            )
        self.tags |= texts

    def file(self, path: Path) -> None:
        with _explained():
            self._client.log_artifact(self.id, str(path))

    def folder(self, path: Path, name: str) -> None:
        with _explained():
            self._client.log_artifacts(self.id, str(path), name)

    def set_status(self, status: str) -> None:
        with _explained():
            if status == "RUNNING":
                self._client.update_run(self.id, status)
            else:
                self._client.set_terminated(self.id, status)

    def start(self, work: Work) -> None:
        """Log the settings that are known before training."""
        settings = {key: value for key, value in flatten(work.config.model_dump(mode="json"), ".") if value is not None}
        if isinstance(pairs := work.config.pairs, tuple):
            settings |= {"pairs": len(pairs), "pair_names": ", ".join(pairs)}
        self.log(params=settings | {"data_hash": work.inputs.data_hash})
        self.set_status("RUNNING")

    @contextmanager
    def running(self, work: Work | None = None) -> Iterator[None]:
        """Mark the run as failed or killed if the block raises."""
        if work:
            self.start(work)
        else:
            self.set_status("RUNNING")
        try:
            yield
        except BaseException as error:
            with suppress(UserError):
                self.set_status("FAILED" if isinstance(error, Exception) else "KILLED")
            raise

    def follow(self, events: Iterable[Event]) -> None:
        """Log events as they happen. If MLflow goes away training goes on, and `catch_up` logs the rest."""
        try:
            if self._reachable:
                self._log_new(events)
        except UserError as error:
            self._reachable = False
            warn(f"Training goes on, and will be logged at its end. {error}")

    def _log_new(self, events: Iterable[Event]) -> None:
        if not (new := [event for event in events if event.step > int(self.tags.get(_STEP, 0))]):
            return
        with _explained():
            for event in new:
                for route, png in event.pictures.items():
                    picture = PIL.Image.open(io.BytesIO(png))
                    self._client.log_image(self.id, picture, key=f"samples_{route}", step=event.step, synchronous=True)
        self.log([(event.step, event.metrics) for event in new], tags={_STEP: new[-1].step})

    def catch_up(self, work: Work, with_model: bool = True) -> None:
        """Log whatever is still missing of finished work."""
        if _COMPLETE in self.tags:
            return
        self.start(work)
        self._log_new(work.events())
        record = work.record()
        if with_model:
            with tempfile.TemporaryDirectory() as folder:
                work.storage.download(f"{work.key}/{MODEL}", Path(folder))
                self.folder(Path(folder), MODEL)
        facts = {key: record[key] for key in ("pairs", "unpaired", "val_pairs", "best_step", "seconds")}
        self.log([(0, {"train": facts})], {key: record["settings"][key] for key in ("steps", "lambdas")})
        self.set_status("FINISHED")
        self.log(tags={_COMPLETE: "true"})

    def log_test(self, scores: Mapping[str, Any], files: Path, name: str, tags: Mapping[str, str]) -> None:
        """Log test scores, and a folder that goes with them, unless these very scores are there already."""
        if self.tags.get(_SCORES) != digest(scores):
            self.folder(files, name)
            self.log([(0, {"test": scores})], tags={**tags, _SCORES: digest(scores)})
            self.set_status("FINISHED")


def _legal(key: str) -> str:
    """MLflow takes a key for a path, and class names may hold anything."""
    return re.sub(r"[^\w/ -]|(?<=/)/|/$", "_", key)[:250]
