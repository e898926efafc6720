"""What happens when a step cannot be captured. With no GPU, CUDA's streams and graphs are stood in for."""

from contextlib import nullcontext
from unittest import mock

import pytest
import torch

from fewpair.components.training.capture import CapturedStep, to_device
from fewpair.components.training.loop import Training
from tests.support import load_steps, tiny_model, tiny_training


def test_a_failed_capture_warns_once_and_loses_no_step(shards, monkeypatch):
    training, twin = (tiny_training(shards, pairs=4, steps=12, pool=0) for _ in range(2))
    cuda = mock.MagicMock(stream=lambda _: nullcontext())
    cuda.graph.side_effect = RuntimeError("operation not permitted when stream is capturing\nand pages of advice")
    monkeypatch.setattr("fewpair.components.training.capture.torch", mock.Mock(cuda=cuda))
    training.take_step = CapturedStep(training.step)
    with pytest.warns(UserWarning, match="without CUDA graphs.*capturing$") as said:
        metrics = [report.metrics for report in training.run()]
    assert len(said) == 1
    assert metrics == [report.metrics for report in twin.run()]


@pytest.mark.gpu
def test_training_and_its_random_numbers_go_on_after_a_real_failure(shards):
    device = torch.device("cuda")
    training = Training(tiny_model(shards, "cyclegan", steps=8), shards, device)
    step = CapturedStep(lambda step_data: {name: term + term.item() for name, term in training.step(step_data).items()})
    with pytest.warns(UserWarning, match="without CUDA graphs") as said:
        terms = [step(to_device(step_data, device)) for step_data in load_steps(training, 8)]
    assert len(said) == 1
    assert all(term.isfinite() for own in terms for term in own.values())
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
