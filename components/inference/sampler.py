"""A trained model's latent space: draw from it, and go between images and their codes."""

import os
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..errors import UserError
from ..hardware import DeviceChoice
from ..networks import priors
from .description import SavedSampler
from .resizing import resized
from .translator import Input, Translator


class Sampler:
    """Codes are arrays of count × length. Images hold the ids, colours or units of the training files."""

    def __init__(self, translator: Translator) -> None:
        self.translator, self.description = translator, translator.description
        self._own = next((route for route in self.description.routes if route.source == route.target), None)
        if not self._own and not self.description.samplers:
            raise UserError(f"{self.description.model} has no latent vector to sample; use `fewpair translate`")

    @classmethod
    def load(cls, folder: str | os.PathLike[str], device: DeviceChoice = "auto") -> Self:
        return cls(Translator.load(folder, device))

    @property
    def condition(self) -> str | None:
        """The modality that each image needs as its condition, if any."""
        return next((sampler.condition for sampler in self.description.samplers), None)

    def noise(self, count: int, seed: int = 0) -> np.ndarray:
        """Codes from the prior."""
        if not self.description.samplers:
            raise UserError(f"{self.description.model} has no prior to draw from; start from the codes of images")
        first, rng = self.description.samplers[0], torch.Generator().manual_seed(seed)
        return priors.sample(first.prior, count, first.network.latent, torch.device("cpu"), rng).numpy()

    @torch.no_grad()
    def encode(self, image: Input) -> np.ndarray:
        """One image's code."""
        if not self._own:
            raise UserError(f"{self.description.model} has no encoder, so images have no codes")
        network: Any = self.translator.networks[self._own.name]
        values = self.translator.read(image, self._own.source)
        return np.asarray(network.body[0](self.translator.encoded(self._own.source, values))[0].cpu())

    def decode(self, code: np.ndarray, condition: Input | None = None) -> dict[str, np.ndarray]:
        """One code's image in each modality that the model gives."""
        kinds = self.description.modalities
        return {
            name: kinds[name].to_picture(values[0]).array() for name, values in self.values(code, condition).items()
        }

    @torch.no_grad()
    def values(self, code: np.ndarray, condition: Input | None = None) -> dict[str, Tensor]:
        """The same, as batches of one in each kind's values."""
        if (condition is None) != (self.condition is None):
            raise UserError(f"{self.description.model} takes {self.condition or 'nothing'} as its condition")
        codes = torch.as_tensor(code, dtype=torch.get_default_dtype())[None]
        if self._own:
            network: Any = self.translator.networks[self._own.name]
            output = network.target.activate(network.body[1](codes.to(self.translator.device)))
            return {self._own.target: network.target.decode(output)}
        given = self.translator.read(condition, self.condition) if self.condition and condition is not None else None
        return {sampler.target: self.generate(sampler, codes, given) for sampler in self.description.samplers}

    @torch.no_grad()
    def generate(
        self, sampler: SavedSampler, codes: Tensor, conditions: Tensor | None, size: tuple[int, int] | None = None
    ) -> Tensor:
        """From a batch of codes, and of the condition's values, to the target's values at `size`."""
        translator, extras = self.translator, []
        if sampler.condition and conditions is not None:
            kind = self.description.modalities[sampler.condition]
            extras.append(kind.summary(translator.encoded(sampler.condition, conditions)))
        output = translator.networks[sampler.name](codes.to(translator.device), *extras)
        return self.description.modalities[sampler.target].decode(resized(output, size))
