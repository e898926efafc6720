"""Run a piece of work on Ray Train's workers, and pass their reports to the driver."""

import os
import tempfile
import threading
import uuid
from collections.abc import Callable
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
from ray.util.queue import Queue

from ..components.errors import UserError
from .console import warn
from .placement import Placement
from .work import Event, Work

_ATTEMPTS = 4


class _NoRendezvous(Backend):
    share_cuda_visible_devices = True


@dataclass
class _OneMachine(TorchConfig):
    """Leaves the process group to the workers, who meet through a file: a TCP store listens on all addresses."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


def fit(work: Work, placement: Placement, on_event: Callable[[Event], None], one_machine: bool) -> None:
    """Train from the last checkpoint, if there is one. Workers that die are replaced."""
    # The queue lives beside the driver, so that losing a worker's node does not lose it.
    here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False)
    events = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})

    def listen() -> None:
        while (event := events.get()) is not None:
            on_event(event)

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            _trainer(work, placement, events, one_machine).fit()
            break
        except ray.train.TrainingFailedError as error:
            # Ray's own retries would repeat faults that no retry mends, such as a loss that is not finite.
            for cause in getattr(error, "worker_failures", {}).values():
                if isinstance(cause, UserError):
                    raise UserError(str(cause)) from None
            if attempt == _ATTEMPTS:
                raise UserError(f"training failed {_ATTEMPTS} times. The last cause:\n{error}") from None
            warn(
                f"A worker failed, and training goes on from the last checkpoint: {str(error).strip().splitlines()[-1]}"
            )
    events.put(None)
    listener.join()
    events.shutdown(force=True)
    work.storage.remove(f"checkpoints/{work.fingerprint}")


def _trainer(work: Work, placement: Placement, events: Queue, one_machine: bool) -> TorchTrainer:
    return TorchTrainer(
        _train_on_worker,
        train_loop_config={"work": work, "events": events, "placement": placement},
        torch_config=_OneMachine() if one_machine else TorchConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers, use_gpu=placement.gpu, resources_per_worker={"CPU": placement.cpus}
        ),
        run_config=ray.train.RunConfig(
            name=work.fingerprint,
            storage_filesystem=work.storage.system,
            storage_path=work.storage.path("checkpoints"),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
        ),
    )


def _train_on_worker(arguments: dict[str, Any]) -> None:
    work: Work = arguments["work"]
    placement: Placement = arguments["placement"]
    rank = ray.train.get_context().get_world_rank()
    torch.set_num_threads(placement.cpus)
    if placement.workers > 1 and not dist.is_initialized():
        name = ray.train.collective.broadcast_from_rank_zero(uuid.uuid4().hex)
        store = dist.FileStore(str(Path(os.environ["HOME"], name)), placement.workers)
        dist.init_process_group(
            "nccl" if placement.gpu else "gloo", store=store, rank=rank, world_size=placement.workers
        )

    training = work.start(
        ray.train.torch.get_device() if placement.gpu else torch.device("cpu"), rank, placement.workers
    )
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            training.load(Path(folder))
    for report in training.run():
        if rank == 0:
            arguments["events"].put(work.publish(report))
        if report.checkpoint_due and report.step < report.steps:
            with tempfile.TemporaryDirectory() as folder:
                training.save(Path(folder))
                ray.train.report({"step": report.step}, ray.train.Checkpoint.from_directory(folder))
    if rank == 0:
        work.finish(training)
    if placement.workers > 1:
        dist.barrier()
