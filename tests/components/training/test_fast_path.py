"""The default path does the work of the plain one."""

import pytest
import torch

from benchmarks.plain import make_plain
from fewpair.components.models.table import MODELS
from fewpair.components.training.capture import to_device
from fewpair.components.training.loop import Training
from tests.support import load_steps, tiny_model

TOLERANCES = {"float32": (1e-4, 0.01), "bf16": (0.02, 0.5)}
"""Relative, of each loss term and of each phase's gradient as one vector."""


def first_steps(training, device):
    """The rates stay at zero, so that both paths differentiate at the same weights."""
    losses, gradients = [], []

    def note(optimiser, *_):
        parameters = (p for group in optimiser.param_groups for p in group["params"] if p.grad is not None)
        gradients.append(torch.cat([p.grad.flatten() for p in parameters]))

    for optimiser in training.step.optimisers:
        optimiser.register_step_pre_hook(note)
    for step_data in load_steps(training, 4):
        losses.append({name: term.item() for name, term in training.step(to_device(step_data, device)).items()})
    return losses, gradients


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", MODELS)
def test_losses_and_gradients_match_the_plain_paths(shards, monkeypatch, name, precision, device):
    # The noise that a seed gives depends on a tensor's layout and type.
    monkeypatch.setattr(torch, "randn_like", lambda like: torch.randn(like.shape, device=like.device).to(like.dtype))
    monkeypatch.setattr(torch, "rand_like", lambda like: torch.rand(like.shape, device=like.device).to(like.dtype))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    device, (of_losses, of_gradients) = torch.device(device), TOLERANCES[precision]
    (losses, gradients), (plain_losses, plain_gradients) = (
        first_steps(path(Training(tiny_model(shards, name, pairs=4, precision=precision), shards, device)), device)
        for path in (lambda training: training, make_plain)
    )
    for ours, theirs in zip(losses, plain_losses, strict=True):
        assert ours == pytest.approx(theirs, rel=of_losses, abs=of_losses / 10)
    for ours, theirs in zip(gradients, plain_gradients, strict=True):
        assert (ours - theirs).norm() <= of_gradients * theirs.norm()
