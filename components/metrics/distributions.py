"""Distances between two sets of feature vectors. They need no pairs."""

import torch
from torch import Tensor


def frechet_distance(ours: Tensor, theirs: Tensor) -> float:
    """FID: the Fréchet distance between Gaussians fitted to the two sets."""
    ours, theirs = ours.double(), theirs.double()
    # With covariances AᵀA and BᵀB, the trace of the root of their product is the nuclear norm of ABᵀ. That is exact
    # and quick even with fewer images than features, where the covariances are singular.
    a, b = (torch.linalg.qr((x - x.mean(0)) / (len(x) - 1) ** 0.5, mode="r").R for x in (ours, theirs))
    spread = a.square().sum() + b.square().sum() - 2 * torch.linalg.svdvals(a @ b.T).sum()
    return float((ours.mean(0) - theirs.mean(0)).square().sum() + spread)


def kernel_distance(ours: Tensor, theirs: Tensor) -> float:
    """KID: the unbiased estimate of the squared MMD under the kernel (a·b / d + 1)³, over the whole of both sets."""

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        return (a.double() @ b.double().T / a.shape[1] + 1) ** 3

    def within(x: Tensor) -> Tensor:
        return kernel(x, x).fill_diagonal_(0).sum() / (len(x) * (len(x) - 1))

    return float(within(ours) + within(theirs) - 2 * kernel(ours, theirs).mean())
