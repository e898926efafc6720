import os
import socket

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file

from fewpair.components.models.table import MODELS
from fewpair.components.training.loop import Training
from tests.support import CPU, only_known, same, tiny_model, weights

EXACT = ["hybrid", "pix2pix", "cyclegan"]
"""The others sample noise or keep statistics on each worker."""


def train(shards, name, rank=0, workers=1):
    off = {"generator": {"dropout": 0, "norm": "instance"}} if name == "pix2pix" else only_known(name, pool=0)
    model = tiny_model(shards, name, pairs=5, batch_size=4, steps=6, **off)
    training = Training(model, shards, CPU, rank=rank, workers=workers)
    list(training.run())
    return {key: value.contiguous() for key, value in weights(model).items()}


def worker(rank, shards, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    dist.init_process_group("gloo", store=dist.FileStore(str(folder / "store"), 2), rank=rank, world_size=2)
    for name in MODELS:
        save_file(train(shards, name, rank, 2), folder / f"{name}-{rank}")
    dist.destroy_process_group()
    for name in EXACT[rank::2]:
        save_file(train(shards, name), folder / f"{name}-alone")


@pytest.fixture(scope="module")
def trained(shards, tmp_path_factory):
    """Each model on five pairs in one shard, in float64, by two workers and by one."""
    folder = tmp_path_factory.mktemp("workers")
    torch.multiprocessing.spawn(worker, (shards, folder), nprocs=2)
    return lambda name, who: load_file(folder / f"{name}-{who}")


@pytest.mark.parametrize("name", MODELS)
def test_two_workers_end_with_the_same_weights_as_each_other(trained, name):
    assert same(trained(name, 0), trained(name, 1))


@pytest.mark.parametrize("name", EXACT)
def test_two_workers_end_with_the_same_weights_as_one(trained, name):
    torch.testing.assert_close(trained(name, 0), trained(name, "alone"), rtol=0, atol=1e-8)
