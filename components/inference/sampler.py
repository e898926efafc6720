"""A trained model's latent space: sample from it, and go between images and their latent codes."""

import os
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..errors import UserError
from ..hardware import DeviceChoice
from ..networks import priors
from .description import SavedSampler
from .pictures import Input, to_picture
from .prediction import Prediction
from .translator import Translator


class Sampler:
    """Generates and encodes images. They hold the ids, colours or units of the training files."""

    def __init__(self, translator: Translator) -> None:
        self.translator = translator
        self.description = translator.description
        autoencoders = [route for route in self.description.routes if translator.network(route).is_autoencoder]
        self._autoencoder = autoencoders[0] if autoencoders else None
        if not self._autoencoder and not self.description.samplers:
            raise UserError(f"{self.description.model} has no latent vector to sample; use `fewpair translate`")

    @classmethod
    def load(cls, folder: str | os.PathLike[str], device: DeviceChoice = "auto") -> Self:
        """Open a model folder."""
        return cls(Translator.load(folder, device))

    @property
    def condition(self) -> str | None:
        """The modality that each image needs as its condition, if any."""
        samplers = self.description.samplers
        return samplers[0].condition if samplers else None

    def check_condition(self, condition: Input | None) -> None:
        """Refuse a condition that the model does not take, or the lack of one that it needs."""
        if (condition is None) != (self.condition is None):
            raise UserError(
                f"{self.description.model} takes {self.condition or 'nothing'} as its condition, "
                "which --given (condition=) names"
            )

    def noise(self, count: int, seed: int = 0) -> np.ndarray:
        """Sample latent codes (count, latent) from the prior."""
        if not self.description.samplers:
            raise UserError(f"{self.description.model} has no prior to sample from; start from the codes of images")
        sampler = self.description.samplers[0]
        rng = torch.Generator().manual_seed(seed)
        return priors.sample(sampler.prior, count, sampler.network.latent, torch.device("cpu"), rng).numpy()

    def encode(self, image: Input) -> np.ndarray:
        """Return one image's latent code."""
        route = self._autoencoder
        if not route:
            raise UserError(f"{self.description.model} has no encoder, so images have no codes")
        inputs = {route.source: self.translator.read(image, route.source)}
        return self.translator.latent_codes(route, inputs)[0].cpu().numpy()

    def decode(self, code: np.ndarray, condition: Input | None = None) -> dict[str, np.ndarray]:
        """Return one latent code's image in each modality that the model generates."""
        return {name: to_picture(prediction).array() for name, prediction in self.predict(code, condition).items()}

    def predict(self, code: np.ndarray, condition: Input | None = None) -> dict[str, Prediction]:
        """Return what `decode` does, as predictions for a batch of one."""
        self.check_condition(condition)
        codes = torch.as_tensor(code, dtype=torch.get_default_dtype())[None]
        inputs = {}
        if self.condition and condition is not None:
            inputs[self.condition] = self.translator.read(condition, self.condition)
        if self._autoencoder:
            return {self._autoencoder.target: self.translator.predict(self._autoencoder, inputs, noise=codes)}
        samplers = self.description.samplers
        return {sampler.target: self.translator.predict(sampler, inputs, noise=codes) for sampler in samplers}

    def generate(
        self, sampler: SavedSampler, codes: Tensor, conditions: Tensor | None, size: tuple[int, int] | None = None
    ) -> Tensor:
        """Return the target's values (N, C, H, W) at `size`, for codes (N, latent) and the condition's values."""
        inputs = {} if conditions is None else dict.fromkeys(sampler.sources, conditions)
        return self.translator.predict(sampler, inputs, size, codes).values
