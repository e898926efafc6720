"""Train a run on Ray Train's workers, and pass their events to the driver."""

import tempfile
import uuid
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import ray.train
import ray.train.collective
import ray.train.torch
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Empty, Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...components.errors import UserError
from ...components.training.meter import Diverged
from ..console import warn
from ..files.storage import Storage
from ..runs.checkpoints import Checkpoints
from ..runs.history import Event, OnEvent
from ..runs.progress import TrainingBar
from ..runs.training_run import TrainingRun
from ..runs.worker import run_worker
from ..tracking.tracked_run import TrackedRun
from .placement import Placement
from .stopping import in_background, save_and_stop

_ATTEMPTS = 3
"""A run is given up after this many failures with no new step between them."""


def train_on_ray(run: TrainingRun, placement: Placement, tracked: TrackedRun | None) -> None:
    """Train a run, showing its progress and logging it to MLflow. Ray must be running."""
    tracking = tracked.running(run) if tracked else nullcontext()
    with tracking, TrainingBar(run.name) as bar:

        def on_event(event: Event) -> None:
            bar.show(event)
            if tracked:
                tracked.follow([event])

        run_workers(run, placement, on_event)


class _NoRendezvous(Backend):
    """A Ray Train backend that sets up no process group."""

    share_cuda_visible_devices = True


@dataclass
class _OneMachine(TorchConfig):
    """The configuration for a cluster on loopback, where the workers form their process group through a file.

    PyTorch's TCP store would listen on all addresses, and look its clients up in the DNS.
    """

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


@contextmanager
def scratch_location(storage: Storage) -> Iterator[dict[str, Any]]:
    """Yield `RunConfig` arguments that put Ray's own files in a temporary place in storage.

    Runs resume from the checkpoints under their fingerprints, so none of Ray's files is needed afterwards.
    """
    name = uuid.uuid4().hex
    try:
        yield {"name": name, "storage_filesystem": storage.system, "storage_path": storage.path("ray")}
    finally:
        with suppress(OSError):
            storage.remove(f"ray/{name}")


def run_workers(run: TrainingRun, placement: Placement, on_event: OnEvent) -> None:
    """Start the run's workers, and pass on their events until they return.

    If a worker dies, all are started again from the last checkpoint. Ray's own retries are not used, since they would
    repeat errors that no retry can fix, such as a loss that is not finite.
    """
    # The queue is on the driver's node, so that it survives the loss of a worker's node.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    events = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})
    arguments = {"run": run, "events": events, "placement": placement}
    failures = 0
    furthest_step = 0
    Checkpoints(run.storage, run.fingerprint).withdraw_interrupt()
    try:
        while True:
            with scratch_location(run.storage) as location:
                outcome = in_background(_trainer(arguments, placement, location).fit)
                try:
                    for event in _receive(events, outcome):
                        on_event(event)
                        if event.step > furthest_step:
                            furthest_step = event.step
                            failures = 0
                except (KeyboardInterrupt, SystemExit):
                    if furthest_step > 0:
                        save_and_stop([run], outcome)
                    raise
            error = outcome.exception()
            if error is None:
                return
            _raise_user_error(error)
            failures += 1
            if failures == _ATTEMPTS:
                raise UserError(f"{run.name} failed {_ATTEMPTS} times in a row. The last cause:\n{error}")
            cause = str(error).strip().splitlines()[-1][:300]
            warn(f"A worker failed. {run.name} goes on from its last checkpoint once there is room. {cause}")
    finally:
        events.shutdown(force=True)


def _receive(events: Queue, outcome: Future[object]) -> Iterator[Event]:
    """Yield events until the workers have returned and the queue is empty."""
    while not (outcome.done() and events.empty()):
        try:
            fields = events.get(timeout=0.5)
        except Empty:
            continue
        yield Event(*fields)


def _raise_user_error(error: BaseException) -> None:
    """If a worker failed with a `UserError`, raise it here without Ray's traceback."""
    for cause in getattr(error, "worker_failures", {}).values():
        if isinstance(cause, Diverged):
            raise Diverged(str(cause))
        if isinstance(cause, UserError):
            raise UserError(str(cause))


def _trainer(arguments: dict[str, Any], placement: Placement, location: dict[str, Any]) -> TorchTrainer:
    return TorchTrainer(
        _train_on_worker,
        train_loop_config=arguments,
        torch_config=_OneMachine() if ray.util.get_node_ip_address() == "127.0.0.1" else TorchConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers, use_gpu=placement.gpu, resources_per_worker={"CPU": placement.cpus}
        ),
        run_config=ray.train.RunConfig(**location),
    )


def _train_on_worker(arguments: dict[str, Any]) -> None:
    """Set up this worker's threads, device and process group, and train."""
    placement: Placement = arguments["placement"]
    rank = ray.train.get_context().get_world_rank()
    workers = placement.workers
    torch.set_num_threads(placement.cpus)
    if workers > 1 and not dist.is_initialized():
        path = Path(tempfile.gettempdir(), f"fewpair-{uuid.uuid4().hex}")
        store = dist.FileStore(ray.train.collective.broadcast_from_rank_zero(str(path)), workers)
        dist.init_process_group("nccl" if placement.gpu else "gloo", store=store, rank=rank, world_size=workers)
    device = ray.train.torch.get_device() if placement.gpu else torch.device("cpu")
    if placement.gpu:
        torch.cuda.set_device(device)
    # Events are sent as plain tuples, so that the queue's process imports nothing of ours.
    run_worker(arguments["run"], device, lambda event: arguments["events"].put(tuple(event)), rank, workers)
    if workers > 1:
        dist.barrier()
        dist.destroy_process_group()
