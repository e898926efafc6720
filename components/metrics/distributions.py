"""Metrics that compare a set of generated images with a set of real ones. No image needs its own ground truth."""

import torch
import torch.nn.functional as F
from torch import Tensor

_SWD_SIDES = (32, 16, 4)
_SWD_PATCH = 4
_SWD_DIRECTIONS = 64


def frechet_distance(generated: Tensor, real: Tensor) -> float:
    """FID: the Fréchet distance between Gaussians that are fitted to two sets of features (N, D) and (M, D)."""
    generated, real = generated.double(), real.double()
    # With covariances AᵀA and BᵀB, the trace of the root of their product is the nuclear norm of ABᵀ. That is exact
    # and quick even with fewer images than features, where the covariances are singular.
    a, b = _covariance_factor(generated), _covariance_factor(real)
    covariance_term = a.square().sum() + b.square().sum() - 2 * torch.linalg.svdvals(a @ b.T).sum()
    mean_term = (generated.mean(0) - real.mean(0)).square().sum()
    return float(mean_term + covariance_term)


def _covariance_factor(features: Tensor) -> Tensor:
    """Return a matrix A such that AᵀA is the covariance of the features (N, D)."""
    scaled = (features - features.mean(0)) / (len(features) - 1) ** 0.5
    return torch.linalg.qr(scaled, mode="r").R


def kernel_distance(generated: Tensor, real: Tensor) -> float:
    """KID: the unbiased estimate of the squared MMD under the kernel (a·b / D + 1)³, over all of both feature sets."""

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        return (a.double() @ b.double().T / a.shape[1] + 1) ** 3

    def mean_within(x: Tensor) -> Tensor:
        return kernel(x, x).fill_diagonal_(0).sum() / (len(x) * (len(x) - 1))

    return float(mean_within(generated) + mean_within(real) - 2 * kernel(generated, real).mean())


def sliced_wasserstein(generated: Tensor, real: Tensor) -> float:
    """SWD between the 4×4 patches of two batches (N, C, H, W), at three scales, along fixed random directions."""
    patch_values = generated.shape[1] * _SWD_PATCH**2
    directions = torch.randn(_SWD_DIRECTIONS, patch_values, generator=torch.Generator().manual_seed(0))
    kernels = F.normalize(directions).view(_SWD_DIRECTIONS, -1, _SWD_PATCH, _SWD_PATCH).to(generated)

    def sorted_projections(images: Tensor, side: int) -> Tensor:
        projections = F.conv2d(F.adaptive_avg_pool2d(images, side), kernels, stride=_SWD_PATCH)
        return projections.transpose(0, 1).flatten(1).sort().values  # (directions, patches)

    distances = [
        (sorted_projections(generated, side) - sorted_projections(real, side)).abs().mean() for side in _SWD_SIDES
    ]
    return float(torch.stack(distances).mean())


def agreement(generated: tuple[Tensor, Tensor], real: tuple[Tensor, Tensor]) -> float:
    """Measure whether the two outputs of each sample show the same scene. All four batches are (N, C, H, W).

    For each sample, take the real pair that is nearest to its first output. Then rank its second output among those
    of all samples, by nearness to that pair. The result is 1 if it always comes first, and 0 for chance.
    """
    first_distances = torch.cdist(generated[0].flatten(1), real[0].flatten(1))
    second_distances = torch.cdist(generated[1].flatten(1), real[1].flatten(1))
    nearest_pair = first_distances.argmin(1)
    to_pair = second_distances[:, nearest_pair]  # [i, j]: from sample i's second output to sample j's pair.
    wins_less_losses = (to_pair - to_pair.diagonal()).sign().sum()
    count = len(to_pair)
    return float(wins_less_losses / (count * (count - 1)))
