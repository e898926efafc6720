"""Run a piece of work on Ray Train's workers, and pass their reports to the driver."""

import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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
from ..runs.work import Event, TrainingRun
from .placement import Placement
from .stopping import in_background, save_and_stop

_ATTEMPTS = 3
"""Failures in a row, with no new step between them."""


class _NoRendezvous(Backend):
    share_cuda_visible_devices = True


@dataclass
class _OneMachine(TorchConfig):
    """For a cluster on loopback. It leaves the process group to the workers, who meet through a file: PyTorch's TCP
    store would listen on all addresses, and ask the DNS about its clients."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


@contextmanager
def scratch_run(storage: Storage) -> Iterator[dict[str, Any]]:
    """A fresh place for Ray's own files. Resuming rests on fingerprints, so none of them is needed afterwards."""
    name = uuid.uuid4().hex
    try:
        yield {"name": name, "storage_filesystem": storage.system, "storage_path": storage.path("ray")}
    finally:
        with suppress(OSError):
            storage.remove(f"ray/{name}")


def fit(
    work: TrainingRun,
    placement: Placement,
    on_event: Callable[[Event], None],
) -> None:
    """Workers that die are replaced, and go on from the last checkpoint."""
    # The queue lives beside the driver, so that losing a worker's node does not lose it.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    events = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})
    arguments = {"work": work, "events": events, "placement": placement}
    failures = furthest = 0
    Checkpoints(work.storage, work.fingerprint).withdraw_interrupt()
    try:
        while True:
            with scratch_run(work.storage) as location:
                outcome = in_background(_trainer(arguments, placement, location).fit)
                try:
                    while not (outcome.done() and events.empty()):
                        with suppress(Empty):
                            on_event(event := Event(*events.get(timeout=0.5)))
                            failures, furthest = (0, event.step) if event.step > furthest else (failures, furthest)
                except (KeyboardInterrupt, SystemExit):
                    if furthest:
                        save_and_stop([work], outcome)
                    raise
            if (error := outcome.exception()) is None:
                return
            # Ray's own retries would repeat faults that no retry mends, such as a loss that is not finite.
            for cause in getattr(error, "worker_failures", {}).values():
                if isinstance(cause, UserError):
                    raise (Diverged if isinstance(cause, Diverged) else UserError)(str(cause))
            if (failures := failures + 1) == _ATTEMPTS:
                raise UserError(f"{work.name} failed {_ATTEMPTS} times in a row. The last cause:\n{error}")
            cause = str(error).strip().splitlines()[-1][:300]
            warn(f"A worker failed. {work.name} goes on from its last checkpoint once there is room. {cause}")
    finally:
        events.shutdown(force=True)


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
    placement: Placement = arguments["placement"]
    rank, workers = ray.train.get_context().get_world_rank(), placement.workers
    torch.set_num_threads(placement.cpus)
    if workers > 1 and not dist.is_initialized():
        path = Path(tempfile.gettempdir(), f"fewpair-{uuid.uuid4().hex}")
        store = dist.FileStore(ray.train.collective.broadcast_from_rank_zero(str(path)), workers)
        dist.init_process_group("nccl" if placement.gpu else "gloo", store=store, rank=rank, world_size=workers)
    device = ray.train.torch.get_device() if placement.gpu else torch.device("cpu")
    if placement.gpu:
        torch.cuda.set_device(device)
    # Events travel as plain tuples, which spares the queue's process from importing PyTorch.
    arguments["work"].run(device, lambda event: arguments["events"].put(tuple(event)), rank, workers)
    if workers > 1:
        dist.barrier()
        dist.destroy_process_group()
