"""The optimisers that a run can name. Learning rates are tensors, so that a captured step follows the schedule."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from ..hardware import uses_bf16
from ..models.config import RunConfig

Groups = list[dict[str, Any]]
"""PyTorch's parameter groups."""

_SMALLEST_MATRIX = 16
"""Muon leaves a parameter to AdamW if, as a matrix, it has fewer rows or columns than this."""
_NEWTON_SCHULZ_STEPS = 4
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_ADAM_UPDATE_RMS = 0.2
"""The typical root mean square of an Adam update. Muon's are scaled to it, so that one learning rate serves both."""


def build_optimiser(config: RunConfig, groups: Groups, device: torch.device) -> torch.optim.Optimizer:
    """The optimiser of one phase."""
    if config.optimiser == "sgd":
        sgd = torch.optim.SGD(groups, momentum=config.betas[0], weight_decay=config.weight_decay, fused=True)
        # The fused step cannot start one parameter's momentum later than the others'.
        for group in groups:
            for parameter in group["params"]:
                sgd.state[parameter] = {"momentum_buffer": torch.zeros_like(parameter)}
        return sgd
    if config.optimiser == "muon":
        return Muon(groups, config.betas, config.weight_decay, uses_bf16(device, config.precision))
    return torch.optim.Adam(
        groups, betas=config.betas, weight_decay=config.weight_decay, fused=True, capturable=device.type == "cuda"
    )


class Muon(torch.optim.Optimizer):
    """Muon: each weight matrix or convolution kernel moves along its orthogonalised Nesterov momentum.

    Biases and thin layers take AdamW's step instead.
    PyTorch's Muon takes no convolutions. timm's scores no better, is slower, and keeps state that is not tensors.
    """

    def __init__(self, groups: Groups, betas: tuple[float, float], weight_decay: float, bf16: bool) -> None:
        super().__init__(groups, {})
        self._betas = betas
        self._weight_decay = weight_decay
        self._bf16 = bf16

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for_adamw = []
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                rows = len(parameter)
                columns = parameter.numel() // rows
                if min(rows, columns) < _SMALLEST_MATRIX:
                    for_adamw.append(parameter)
                else:
                    self._muon_step(parameter, group["lr"])
            self._adamw_step(for_adamw, group["lr"])

    def _muon_step(self, parameter: Any, lr: Tensor) -> None:
        state = self.state[parameter]
        if not state:
            state["momentum"] = torch.zeros_like(parameter)
        beta = self._betas[0]
        momentum = state["momentum"].lerp_(parameter.grad, 1 - beta)
        # Input channels go last, as they lie in memory, so that flattening copies nothing.
        nesterov = parameter.grad.lerp(momentum, beta).movedim(1, -1)
        matrix = nesterov.flatten(1)
        matrix = matrix / (matrix.norm() + 1e-12)
        if self._bf16:
            matrix = matrix.bfloat16()
        update = _orthogonalise(matrix).reshape(nesterov.shape).movedim(-1, 1)
        if self._weight_decay:
            parameter.mul_(1 - lr * self._weight_decay)
        parameter.addcmul_(update, lr, value=-_ADAM_UPDATE_RMS * max(matrix.shape) ** 0.5)

    def _adamw_step(self, parameters: list[Any], lr: Tensor) -> None:
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter] = {
                    "mean": torch.zeros_like(parameter),
                    "square": torch.zeros_like(parameter),
                    "step": parameter.new_zeros((), dtype=torch.float32),
                }
        states = [self.state[parameter] for parameter in parameters]
        adam(
            params=parameters,
            grads=[parameter.grad for parameter in parameters],
            exp_avgs=[state["mean"] for state in states],
            exp_avg_sqs=[state["square"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=lr,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Bring the singular values of a matrix of unit norm near 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        # X ← aX + (bG + cG²)X, where G = XXᵀ.
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=a)
    return matrix
