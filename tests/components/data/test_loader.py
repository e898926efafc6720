import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves

from fewpair.components.data.augment import AugmentConfig, RawBatch, apply, sample
from fewpair.components.data.loader import PAIRED, UNPAIRED, Loader
from fewpair.components.data.selection import select
from fewpair.components.data.shards import Manifest, SplitWriter, encode
from fewpair.components.data.store import Store
from fewpair.components.modalities import Depth, Image

WILD = AugmentConfig(zoom=(1, 1.5), flip=True, flip_vertical=True, rotate=30)


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(count=st.integers(1, 20), shard_bytes=st.integers(1, 20_000), workers=st.integers(1, 4), seed=st.integers(0, 99))
def test_each_scene_comes_once_per_epoch(tmp_path_factory, count, shard_bytes, workers, seed):
    writer = SplitWriter(folder := tmp_path_factory.mktemp("numbered"), "train", shard_bytes)
    for number in range(count):
        writer.add(str(number), {"photo": encode(np.full((1, 1, 3), number, np.uint8))})
    manifest = Manifest(size=1, originals=1, modalities={"photo": Image()}, splits={"train": writer.finish()})
    (folder / "manifest.json").write_text(manifest.model_dump_json())
    store = Store(folder, "train")
    selection = select(store.entries, ["photo"], "all", 0, "none")
    shared = {"augment": AugmentConfig(), "crop": (1, 1), "batch_size": 2 * workers, "seed": seed, "workers": workers}
    ranks = [
        Loader(store, selection, rank=rank, **shared).load_steps(lambda _: PAIRED, 0, count) for rank in range(workers)
    ]
    seen = torch.cat(
        [step_data.paired[0].values["photo"][:, 0, 0, 0] for step in zip(*ranks, strict=True) for step_data in step]
    )
    assert seen.view(-1, count).sort().values.tolist() == [list(range(count))] * 2 * workers


def tensors(shards, start=0, budget=0, **place):
    store = Store(shards, "train", budget=budget)
    selection = select(store.entries, ("photo", "labels"), 5, 0, "disjoint")
    loader = Loader(store, selection, augment=WILD, crop=(16, 24), batch_size=4, seed=1, **place)
    return [
        tree_leaves([raw_batch[:3] for raw_batch in step_data.raw_batches()])
        for step_data in loader.load_steps(lambda step: UNPAIRED if step % 3 else PAIRED, start, 9)
    ]


def equal(first, second):
    return all(map(torch.equal, tree_leaves(first), tree_leaves(second))) and len(first) == len(second)


def test_workers_share_out_the_batch_that_one_worker_gets(shards):
    halves = [tensors(shards, rank=rank, workers=2) for rank in (0, 1)]
    joined = [[torch.cat(parts) for parts in zip(*step, strict=True)] for step in zip(*halves, strict=True)]
    assert equal(joined, tensors(shards))


def test_data_follows_from_the_step_alone(shards):
    assert equal(tensors(shards, start=5, budget=10**4), tensors(shards)[5:])


def augmented(values, modalities, config, crop, count=8):
    size = next(iter(values.values())).shape[1:]
    raw_batch = RawBatch(
        {k: v.expand(count, *v.shape) for k, v in values.items()},
        *sample(config, size, crop, count, np.random.default_rng(0)),
        {},
    )
    return apply(raw_batch, modalities, crop, jitter=False)


def test_a_plain_crop_is_exact_and_flips_come_at_random():
    ramp = torch.arange(12 * 20.0).view(1, 12, 20)
    grey = Image(channels=1, low=(0,), high=(255,))
    crops = grey.decode(augmented({"x": ramp}, {"x": grey}, AugmentConfig(flip=True), (8, 8), 32)["x"])
    corners = crops.amin((1, 2, 3), keepdim=True)
    upright, mirrored = (
        (crops - corners == window).flatten(1).all(1) for window in (ramp[:, :8, :8], ramp[:, :8, :8].flip(2))
    )
    assert (upright ^ mirrored).all()
    assert 8 < upright.sum() < 24
    assert len(corners.unique()) > 10


def test_a_pair_stays_aligned_and_holes_stay_holes():
    half = (torch.arange(32) >= 16).float().expand(1, 32, 32)
    modalities = {"photo": Image(), "depth": Depth(near=1, far=4)}
    batch = augmented({"photo": 255 * half.expand(3, -1, -1), "depth": 4 * half}, modalities, WILD, (24, 24))
    assert batch["depth"].unique().tolist() == pytest.approx([-1, 0.8])
    assert ((batch["photo"][:, :1] > 0) == (batch["depth"] > 0)).float().mean() > 0.995


def test_halves_split_a_wide_scene_in_two():
    ramp, grey = torch.arange(16.0).expand(1, 8, 16), Image(channels=1, low=(0,), high=(255,))
    crops = grey.decode(augmented({"x": ramp}, {"x": grey}, AugmentConfig(halves=True), (8, 8), 16)["x"])
    assert crops.amin((1, 2, 3)).unique().tolist() == [0, 8]
