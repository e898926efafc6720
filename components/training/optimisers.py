"""The optimisers that a run can name. Their rates are tensors, so that a captured step follows the schedule."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from ..hardware import uses_bf16
from ..models.config import RunConfig

Groups = list[dict[str, Any]]
_SMALLEST_MATRIX = 16
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


def build_optimiser(config: RunConfig, groups: Groups, device: torch.device) -> torch.optim.Optimizer:
    decay, capturable = config.weight_decay, device.type == "cuda"
    if config.optimiser == "sgd":
        sgd = torch.optim.SGD(groups, momentum=config.betas[0], weight_decay=decay, fused=True)
        # The fused step cannot start a parameter's momentum later than the others'.
        sgd.state.update({p: {"momentum_buffer": torch.zeros_like(p)} for group in groups for p in group["params"]})
        return sgd
    if config.optimiser == "muon":
        return Muon(groups, config.betas, decay, uses_bf16(device, config.precision))
    return torch.optim.Adam(groups, betas=config.betas, weight_decay=decay, fused=True, capturable=capturable)


class Muon(torch.optim.Optimizer):
    """Moves each kernel along its orthogonalised momentum, scaled to the size of an Adam step. Biases and thin layers
    take AdamW's step. PyTorch's own Muon takes no convolutions."""

    def __init__(self, groups: Groups, betas: tuple[float, float], weight_decay: float, bf16: bool) -> None:
        super().__init__(groups, {})
        self._betas, self._decay, self._bf16 = betas, weight_decay, bf16

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            thin = []
            for parameter in (parameter for parameter in group["params"] if parameter.grad is not None):
                if min(len(parameter), parameter.numel() // len(parameter)) < _SMALLEST_MATRIX:
                    thin.append(parameter)
                else:
                    self._move_matrix(parameter, group["lr"])
            self._move_thin(thin, group["lr"])

    def _move_matrix(self, parameter: Any, rate: Tensor) -> None:
        if not (state := self.state[parameter]):
            state["momentum"] = torch.zeros_like(parameter)
        momentum = state["momentum"].lerp_(parameter.grad, 1 - self._betas[0])
        ahead = parameter.grad.lerp(momentum, self._betas[0]).movedim(1, -1)
        matrix = ahead.flatten(1)
        matrix = (matrix / (matrix.norm() + 1e-12)).to(torch.bfloat16 if self._bf16 else matrix.dtype)
        update = _orthogonalise(matrix).reshape(ahead.shape).movedim(-1, 1)
        if self._decay:
            parameter.mul_(1 - rate * self._decay)
        parameter.addcmul_(update, rate, value=-0.2 * max(matrix.shape) ** 0.5)

    def _move_thin(self, parameters: list[Any], rate: Tensor) -> None:
        for parameter in (parameter for parameter in parameters if not self.state[parameter]):
            moments = {name: torch.zeros_like(parameter) for name in ("mean", "square")}
            self.state[parameter] = {**moments, "step": parameter.new_zeros((), dtype=torch.float32)}
        means, squares, steps = ([self.state[p][name] for p in parameters] for name in ("mean", "square", "step"))
        adam(
            parameters,
            [parameter.grad for parameter in parameters],
            means,
            squares,
            [],
            steps,
            fused=True,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=rate,
            weight_decay=self._decay,
            eps=1e-8,
            maximize=False,
        )


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Bring the singular values of a matrix of unit norm near 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    first, third, fifth = _NEWTON_SCHULZ
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix
