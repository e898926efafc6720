import torch

from fewpair.components.training.optimisers import Muon


def test_muon_moves_all_directions_of_a_kernel_alike_and_a_bias_as_adam_does():
    torch.manual_seed(0)
    kernel, bias = torch.zeros(16, 8, 3, 3, requires_grad=True), torch.zeros(16, requires_grad=True)
    kernel.grad = torch.randn_like(kernel) * torch.logspace(0, -1, 16).view(-1, 1, 1, 1)
    bias.grad = torch.randn(16)
    Muon([{"params": [kernel, bias], "lr": torch.tensor(0.1)}], (0.9, 0.99), 0, bf16=False).step()
    strengths = torch.linalg.svdvals(kernel.detach().flatten(1))
    assert strengths[0] / strengths[-1] < 2
    assert (kernel * kernel.grad).sum() < 0
    torch.testing.assert_close(bias.detach(), -0.1 * bias.grad.sign())
