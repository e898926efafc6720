"""One run in MLflow. Logging picks up where it left off, so no point is doubled."""

import io
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import PIL.Image

from ...components.errors import UserError
from ...components.models.table import resolve
from ...components.stored import digest
from ..console import warn
from ..runs.copies import link_if_equal
from ..runs.work import MODEL, Event, TrainingRun
from ..serving import add_flavour

if TYPE_CHECKING:
    from mlflow import MlflowClient

_MAIN_SETTINGS = ("model", "preset", "modalities", "pairs", "steps", "seed", "lambdas")
_STEP, _COMPLETE, _SCORES = "fewpair.step", "fewpair.complete", "fewpair.scores"
_STARTED = "fewpair.started"
_SQLITE = "sqlite:///"
_LONGEST_KEY, _LONGEST_IMAGE_KEY = 250, 120


def flatten(values: Mapping[str, Any], separator: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, separator, f"{prefix}{key}{separator}")
        else:
            yield f"{prefix}{key}", value


@contextmanager
def explained(uri: str) -> Iterator[None]:
    """Turn an error of the MLflow at `uri` into a message."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # MLflow passes on the errors of HTTP, SQL and each artifact store.
        if uri.startswith(_SQLITE):
            problem = (
                f"the MLflow database {unquote(uri.removeprefix(_SQLITE))} cannot be used. Check that its disk has "
                "room and can be written to. If the file is damaged, move it away: no model is stored in it"
            )
        else:
            problem = "MLflow cannot be used; check `compute.tracking` or MLFLOW_TRACKING_URI"
        raise UserError(f"{problem}. {str(error)[:400]}") from None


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
        points = [(key, value, step) for step, values in metrics for key, value in flatten(values, "/")]
        legal = _metric_keys({key for key, _, _ in points})
        points = [(legal[key], value, step) for key, value, step in points]
        texts = {key: str(value) for key, value, _ in points if isinstance(value, str | bool)}
        texts |= {key: str(value) for key, value in (tags or {}).items()}
        with explained(self._client.tracking_uri):
            self._client.log_batch(
                self.id,
                [Metric(key, value, now, step) for key, value, step in points if key not in texts],
                [Param(key, str(value)[:6000]) for key, value in flatten(params or {}, ".")],
                [RunTag(key, value) for key, value in texts.items()],
            )
        self.tags |= texts

    def file(self, path: Path) -> None:
        with explained(self._client.tracking_uri):
            self._client.log_artifact(self.id, str(path))

    def folder(self, path: Path, name: str) -> None:
        with explained(self._client.tracking_uri):
            self._client.log_artifacts(self.id, str(path), name)

    def set_status(self, status: str) -> None:
        with explained(self._client.tracking_uri):
            if status == "RUNNING":
                self._client.update_run(self.id, status)
            else:
                self._client.set_terminated(self.id, status)

    def start(self, work: TrainingRun) -> None:
        """Log the settings. The dashboard writes every param above every picture, so params are the main settings and
        those that depart from the preset. All of them are in `settings.json`."""
        config = work.config
        preset = resolve({"model": config.model, "preset": config.preset, "modalities": config.modalities})
        usual, settings = dict(flatten(preset.model_dump(mode="json"), ".")), config.model_dump(mode="json")
        params = {
            key: value
            for key, value in flatten(settings, ".")
            if value is not None and (key.partition(".")[0] in _MAIN_SETTINGS or value != usual.get(key))
        }
        if isinstance(config.pairs, tuple):
            params["pairs"] = len(config.pairs)
        if _STARTED not in self.tags:  # A param cannot change, and the data hash moves with scenes that it never saw.
            self.log(params=params | {"data_hash": work.inputs.data_hash}, tags={_STARTED: "true"})
        with explained(self._client.tracking_uri):
            self._client.log_dict(self.id, settings, "settings.json")
        self.set_status("RUNNING")

    @contextmanager
    def running(self, work: TrainingRun | None = None) -> Iterator[None]:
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
        with explained(self._client.tracking_uri):
            for event in new:
                for route, png in event.pictures.items():
                    picture = PIL.Image.open(io.BytesIO(png))
                    self._client.log_image(self.id, picture, key=_image_key(route), step=event.step, synchronous=True)
        self.log([(event.step, event.metrics) for event in new], tags={_STEP: new[-1].step})

    def catch_up(self, work: TrainingRun, with_model: bool = True) -> None:
        """Log whatever is still missing of finished work."""
        if _COMPLETE in self.tags:
            return
        self.start(work)
        self._log_new(work.events())
        record = work.record()
        if with_model:
            with tempfile.TemporaryDirectory() as folder:
                work.fetch_model(Path(folder))
                add_flavour(Path(folder))
                self.folder(Path(folder), MODEL)
            self.share_weights(work)
        facts = {key: record[key] for key in ("pairs", "unpaired", "val_pairs", "best_step", "seconds")}
        self.log([(0, {"train": facts})], {key: record["settings"][key] for key in ("steps", "lambdas")})
        self.set_status("FINISHED")
        self.log(tags={_COMPLETE: "true"})

    def share_weights(self, work: TrainingRun) -> None:
        """If the logged model's weights lie on the same disk as storage's, make the two one file."""
        with explained(self._client.tracking_uri):
            artifacts = self._client.get_run(self.id).info.artifact_uri
        if work.local_weights and artifacts.startswith("/"):
            link_if_equal(work.local_weights, Path(artifacts, MODEL, work.local_weights.name))

    def log_test(self, scores: Mapping[str, Any], files: Path, name: str, tags: Mapping[str, str]) -> None:
        """Log test scores, and a folder that goes with them, unless these very scores are there already."""
        if self.tags.get(_SCORES) != digest(scores):
            self.folder(files, name)
            self.log([(0, {"test": scores})], tags={**tags, _SCORES: digest(scores)})
            self.set_status("FINISHED")


def _metric_keys(keys: Iterable[str]) -> dict[str, str]:
    """A legal key for each, and no two the same. MLflow takes a key for a path, and class names may hold anything."""
    legal = {key: re.sub(r"[^\w/ -]|(?<=/)/|/$", "_", key)[:_LONGEST_KEY] for key in keys}
    uses = Counter(legal.values())
    return {key: own if uses[own] == 1 or own == key else _marked(own, key, _LONGEST_KEY) for key, own in legal.items()}


def _image_key(route: str) -> str:
    """The key of an image must be ASCII, and becomes a part of a file's name."""
    key = f"samples_{route}"
    legal = re.sub(r"[^\w-]", "_", key, flags=re.ASCII)[:_LONGEST_IMAGE_KEY]
    return key if legal == key else _marked(legal, key, _LONGEST_IMAGE_KEY)


def _marked(legal: str, original: str, limit: int) -> str:
    """`legal`, ending in a hash that tells it from other keys which were changed to the same."""
    ending = f"-{digest(original)[:6]}"
    return legal[: limit - len(ending)] + ending
