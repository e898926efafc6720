"""A run that cannot fit in memory is refused, and one that fits never is."""

import subprocess
import sys
from pathlib import Path

import pytest

from fewpair.components.errors import UserError
from fewpair.components.memory import machine_memory
from fewpair.components.models.table import MODELS, resolve
from fewpair.components.training.footprint import footprint
from fewpair.pipelines.ray.capacity import check_memory
from fewpair.pipelines.ray.placement import Placement
from tests.support import tiny_config, tiny_training

ONE_WORKER = Placement(1, 1, False)
REAL_STEP = """
import sys, pathlib, psutil
from tests.support import load_steps, tiny_training
small, large = (tiny_training(pathlib.Path(sys.argv[1]), "cyclegan", batch_size=n, size=64) for n in (1, 64))
small.step(*load_steps(small, 1))
before = psutil.Process().memory_info().rss
large.step(*load_steps(large, 1))
print(int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 - before)
"""


@pytest.mark.parametrize("model", MODELS)
def test_every_models_activations_are_counted(shards, model):
    weights, activations = footprint(tiny_config(model, pairs=4), shards, 2)
    assert weights > 0
    assert activations > 0


@pytest.mark.slow
def test_a_model_with_pretrained_networks_is_counted(shards):
    weights, activations = footprint(resolve({"model": "tandem", "modalities": ["photo", "labels"]}), shards, 2)
    assert weights > 4 * 10**7
    assert activations > 0


@pytest.mark.parametrize(
    ("settings", "fix"),
    [({"batch_size": 4096, "size": 4096}, "lower `batch_size`"), ({"generator": {"width": 65536}}, "narrower")],
)
def test_what_cannot_fit_is_refused(shards, settings, fix):
    with pytest.raises(UserError, match=f"needs at least .* this machine has .*{fix}"):
        check_memory(tiny_config("pix2pix", **settings), shards, ONE_WORKER)


def test_a_node_holds_only_its_own_workers_share(shards):
    each = footprint(tiny_config("pix2pix", size=256), shards, 100).activations // 100
    config = tiny_config("pix2pix", size=256, batch_size=8 * (machine_memory() // each // 4))
    check_memory(config, shards, Placement(8, 1, False), workers_here=1)
    with pytest.raises(UserError, match="needs at least"):
        check_memory(config, shards, Placement(8, 1, False))


def test_the_check_leaves_training_as_it_was(shards):
    before = [report.metrics for report in tiny_training(shards, pairs=4).run()]
    check_memory(tiny_config(pairs=4), shards, ONE_WORKER)
    assert [report.metrics for report in tiny_training(shards, pairs=4).run()] == before


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_estimate_is_below_what_a_real_step_takes(shards):
    real = int(subprocess.check_output([sys.executable, "-c", REAL_STEP, shards], cwd=Path(__file__).parents[2]))
    estimate = footprint(tiny_config("cyclegan", size=64), shards, 64).activations
    assert real / 10 < estimate < real
