"""One run in MLflow. Its tags record how far logging has got, so that no point is logged twice."""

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
from ...components.models.config import RunConfig
from ...components.models.table import resolve
from ...components.stored import digest
from ..console import warn
from ..nested import flatten
from ..runs.copies import link_if_equal
from ..runs.history import Event
from ..runs.training_run import MODEL, TrainingRun
from ..serving import add_flavour

if TYPE_CHECKING:
    from mlflow import MlflowClient

_MAIN_SETTINGS = ("model", "preset", "modalities", "pairs", "steps", "seed", "lambdas")
_LAST_STEP_TAG = "fewpair.step"
_COMPLETE_TAG = "fewpair.complete"
_SCORES_TAG = "fewpair.scores"
_STARTED_TAG = "fewpair.started"
_SQLITE = "sqlite:///"
_LONGEST_KEY = 250
_LONGEST_IMAGE_KEY = 120
_LONGEST_PARAM = 6000


@contextmanager
def as_user_errors(uri: str) -> Iterator[None]:
    """Turn any error of the MLflow at `uri` into a `UserError` that names the likely fix."""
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
    """Logs a run's settings, metrics, sample outputs and model to one MLflow run."""

    def __init__(self, client: "MlflowClient", run_id: str, tags: dict[str, str]) -> None:
        self._client = client
        self.id = run_id
        self.tags = tags
        self._reachable = True

    def log(
        self,
        metrics: Sequence[tuple[int, Mapping[str, Any]]] = (),
        params: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        """Log metrics (by step), params and tags in one call.

        Nested keys are joined. A metric that is not a number becomes a tag.
        """
        from mlflow.entities import Metric, Param, RunTag

        now = int(time.time() * 1000)
        points = [(key, value, step) for step, values in metrics for key, value in flatten(values, "/")]
        legal = _metric_keys({key for key, _, _ in points})
        points = [(legal[key], value, step) for key, value, step in points]
        texts = {key: str(value) for key, value, _ in points if isinstance(value, str | bool)}
        texts |= {key: str(value) for key, value in (tags or {}).items()}
        with as_user_errors(self._client.tracking_uri):
            self._client.log_batch(
                self.id,
                [Metric(key, value, now, step) for key, value, step in points if key not in texts],
                [Param(key, str(value)[:_LONGEST_PARAM]) for key, value in flatten(params or {}, ".")],
                [RunTag(key, value) for key, value in texts.items()],
            )
        self.tags |= texts

    def log_file(self, path: Path) -> None:
        with as_user_errors(self._client.tracking_uri):
            self._client.log_artifact(self.id, str(path))

    def log_folder(self, path: Path, name: str) -> None:
        with as_user_errors(self._client.tracking_uri):
            self._client.log_artifacts(self.id, str(path), name)

    def set_status(self, status: str) -> None:
        with as_user_errors(self._client.tracking_uri):
            if status == "RUNNING":
                self._client.update_run(self.id, status)
            else:
                self._client.set_terminated(self.id, status)

    def start(self, run: TrainingRun) -> None:
        """Log the run's settings, and mark it as running."""
        # A param cannot be changed, and the data hash changes with scenes that the run never reads. So log them once.
        if _STARTED_TAG not in self.tags:
            params = _main_params(run.config) | {"data_hash": run.inputs.data_hash}
            self.log(params=params, tags={_STARTED_TAG: "true"})
        with as_user_errors(self._client.tracking_uri):
            self._client.log_dict(self.id, run.config.model_dump(mode="json"), "settings.json")
        self.set_status("RUNNING")

    @contextmanager
    def running(self, run: TrainingRun | None = None) -> Iterator[None]:
        """Mark the run as running, and as failed or killed if the block raises. Log `run`'s settings if given."""
        if run:
            self.start(run)
        else:
            self.set_status("RUNNING")
        try:
            yield
        except BaseException as error:
            with suppress(UserError):
                self.set_status("FAILED" if isinstance(error, Exception) else "KILLED")
            raise

    def follow(self, events: Iterable[Event]) -> None:
        """Log events as they happen. If MLflow cannot be reached, training goes on and `catch_up` logs the rest."""
        try:
            if self._reachable:
                self._log_new(events)
        except UserError as error:
            self._reachable = False
            warn(f"Training goes on, and will be logged at its end. {error}")

    def _log_new(self, events: Iterable[Event]) -> None:
        """Log the events that come after the last logged step."""
        last_step = int(self.tags.get(_LAST_STEP_TAG, 0))
        new = [event for event in events if event.step > last_step]
        if not new:
            return
        with as_user_errors(self._client.tracking_uri):
            for event in new:
                for route, png in event.pictures.items():
                    picture = PIL.Image.open(io.BytesIO(png))
                    self._client.log_image(self.id, picture, key=_image_key(route), step=event.step, synchronous=True)
        self.log([(event.step, event.metrics) for event in new], tags={_LAST_STEP_TAG: new[-1].step})

    def catch_up(self, run: TrainingRun, with_model: bool = True) -> None:
        """Log whatever MLflow still lacks of a finished run, and mark it as finished."""
        if _COMPLETE_TAG in self.tags:
            return
        self.start(run)
        self._log_new(run.events())
        record = run.record()
        if with_model:
            with tempfile.TemporaryDirectory() as folder:
                run.fetch_model(Path(folder))
                add_flavour(Path(folder))
                self.log_folder(Path(folder), MODEL)
            self.share_weights(run)
        facts = {key: record[key] for key in ("pairs", "unpaired", "val_pairs", "best_step", "seconds")}
        self.log([(0, {"train": facts})], {key: record["settings"][key] for key in ("steps", "lambdas")})
        self.set_status("FINISHED")
        self.log(tags={_COMPLETE_TAG: "true"})

    def share_weights(self, run: TrainingRun) -> None:
        """Replace the logged weights by a hard link to storage's, if both are on one disk."""
        with as_user_errors(self._client.tracking_uri):
            artifacts = self._client.get_run(self.id).info.artifact_uri
        if run.local_weights and artifacts.startswith("/"):
            link_if_equal(run.local_weights, Path(artifacts, MODEL, run.local_weights.name))

    def log_test(self, scores: Mapping[str, Any], files: Path, name: str, tags: Mapping[str, str]) -> None:
        """Log test scores, and a folder that goes with them, unless these very scores are there already."""
        if self.tags.get(_SCORES_TAG) != digest(scores):
            self.log_folder(files, name)
            self.log([(0, {"test": scores})], tags={**tags, _SCORES_TAG: digest(scores)})
            self.set_status("FINISHED")


def _main_params(config: RunConfig) -> dict[str, Any]:
    """Return the main settings, and those that differ from the preset.

    The dashboard prints every param above every image, so the full list goes into `settings.json` instead.
    """
    preset = resolve({"model": config.model, "preset": config.preset, "modalities": config.modalities})
    defaults = dict(flatten(preset.model_dump(mode="json"), "."))
    params = {}
    for key, value in flatten(config.model_dump(mode="json"), "."):
        is_main = key.partition(".")[0] in _MAIN_SETTINGS
        if value is not None and (is_main or value != defaults.get(key)):
            params[key] = value
    if isinstance(config.pairs, tuple):
        params["pairs"] = len(config.pairs)
    return params


def _metric_keys(keys: Iterable[str]) -> dict[str, str]:
    """Map each key to a distinct one that MLflow accepts. It treats keys as paths; class names may hold anything."""
    cleaned = {key: re.sub(r"[^\w/ -]|(?<=/)/|/$", "_", key)[:_LONGEST_KEY] for key in keys}
    uses = Counter(cleaned.values())
    legal = {}
    for key, clean in cleaned.items():
        collides = uses[clean] > 1 and clean != key
        legal[key] = _with_hash(clean, key, _LONGEST_KEY) if collides else clean
    return legal


def _image_key(route: str) -> str:
    """Return the key of a route's sample outputs. It must be ASCII, and becomes part of a file name."""
    key = f"samples_{route}"
    legal = re.sub(r"[^\w-]", "_", key, flags=re.ASCII)[:_LONGEST_IMAGE_KEY]
    return key if legal == key else _with_hash(legal, key, _LONGEST_IMAGE_KEY)


def _with_hash(legal: str, original: str, limit: int) -> str:
    """End `legal` with a hash of `original`, to tell apart keys that were cleaned to the same text."""
    ending = f"-{digest(original)[:6]}"
    return legal[: limit - len(ending)] + ending
