import pytest
import torch

from fewpair.components.models.table import MODELS
from fewpair.components.training.capture import CapturedStep, to_device
from fewpair.components.training.loop import Training
from tests.support import load_steps, only_known, tiny_model

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:Training goes on without CUDA graphs")]
CUDA = torch.device("cuda")


@pytest.mark.parametrize("name", MODELS)
def test_captured_steps_give_the_losses_of_eager_ones(shards, name):
    def losses(wrap):
        off = only_known(name, pool=0)
        training = Training(tiny_model(shards, name, pairs=4, steps=12, lr=1e-4, **off), shards, CUDA)
        step, seen = wrap(training.step), []
        for number, step_data in enumerate(load_steps(training, 12)):
            training.step.set_rates(number)
            seen.append({key: term.item() for key, term in step(to_device(step_data, CUDA)).items()})
        return seen

    for captured, eager in zip(losses(CapturedStep), losses(lambda step: step), strict=True):
        assert captured == pytest.approx(eager, rel=0.02)


@pytest.mark.parametrize("name", MODELS)
def test_the_default_path_trains_and_resumes(shards, tmp_path, name):
    first, second = (
        Training(tiny_model(shards, name, pairs=4, steps=24, precision="auto"), shards, CUDA) for _ in range(2)
    )
    for report in first.run():
        if report.step == 12:
            first.save(tmp_path)
    second.load(tmp_path)
    assert [report.step for report in second.run()] == list(range(13, 25))
