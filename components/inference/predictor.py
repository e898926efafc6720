"""Run a saved model on tensors. Validation, evaluation, `translate`, `sample` and serving all come through here."""

from collections import abc
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from threading import RLock
from typing import cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from ..errors import UserError
from ..networks.generators import Generator
from .description import Description, SavedRoute, SavedSampler
from .prediction import Noise, Prediction, encode_inputs
from .resizing import resized
from .tiling import LazyValues, Window, tiled

_LOCKS: WeakKeyDictionary[nn.Module, RLock] = WeakKeyDictionary()
"""Tiling and dropout change the networks while they run. The locks are kept here so that predictors can be copied."""


class Predictor:
    """A model's networks, in evaluation mode. An image's prediction does not depend on what it is batched with."""

    def __init__(self, description: Description, networks: Mapping[str, nn.Module]) -> None:
        """`networks` has a `Generator` for each route and sampler, under its name."""
        self.description = description
        self.networks = nn.ModuleDict(networks).eval().requires_grad_(False)

    @property
    def device(self) -> torch.device:
        return next(self.networks.parameters()).device

    @property
    def _lock(self) -> RLock:
        return _LOCKS.setdefault(self.networks, RLock())

    def network(self, route: SavedRoute | SavedSampler) -> Generator:
        return cast(Generator, self.networks[route.name])

    def encoded(self, modality: str, values: Tensor) -> Tensor:
        """Encode a batch of one modality's values, on the model's device."""
        return self.description.modalities[modality].encode(values.to(self.device)).to(torch.get_default_dtype())

    @torch.no_grad()
    def predict(
        self,
        route: SavedRoute | SavedSampler,
        inputs: Mapping[str, Tensor],
        size: tuple[int, int] | None = None,
        noise: Noise | None = None,
    ) -> Prediction:
        """Predict a batch, and resize the prediction to `size` if that is given.

        `inputs` has the values (N, C, H, W) of each of the route's sources, at the model's scale.
        A seed as `noise` turns the network's dropout on.
        Latent codes as `noise` are what a sampler needs. For an auto-encoder, they take the place of the inputs.
        """
        if isinstance(noise, Tensor):
            output = self._run_from_codes(route, inputs, noise.to(self.device))
        elif isinstance(route, SavedSampler):
            raise UserError(f"{route.name} needs latent codes as its noise")
        else:
            encoded = self._network_input(route, inputs).contiguous(memory_format=torch.channels_last)
            with self._lock, self._dropout(route, noise):
                output = self.network(route).run_padded(encoded)
        return Prediction(self.description.modalities[route.target], resized(output, size))

    def predict_tiled(
        self, route: SavedRoute, inputs: Mapping[str, Tensor | LazyValues], noise: int | None = None
    ) -> abc.Generator[Prediction, None, None]:
        """Predict a batch of large images in blended tiles of the model's size. The arguments are as in `predict`.

        It yields each image in turn, from the top down, as strips (1, C, rows, W) on the CPU.
        The model is in use until the iterator is exhausted or closed.
        """
        count, _, height, width = _common_shape(route, inputs)
        target = self.description.modalities[route.target]
        for index in range(count):

            def run(windows: list[Window], index: int = index) -> Tensor:
                tiles = {
                    name: torch.stack([values[index, :, rows, columns] for rows, columns in windows])
                    for name, values in inputs.items()
                }
                return self.predict(route, tiles).encoded

            with self._lock, self._dropout(route, noise), self.network(route).fixed_norm_statistics() as has_norms:
                for strip in tiled(run, (height, width), self.description.size, calibrate=has_norms):
                    yield Prediction(target, strip)

    @torch.no_grad()
    def latent_codes(self, route: SavedRoute, inputs: Mapping[str, Tensor]) -> Tensor:
        """Return the codes (N, latent) that an auto-encoder's route gives a batch."""
        return self.network(route).encode_latent(self._network_input(route, inputs))

    def check_seed(self, route: SavedRoute, seed: int | None) -> None:
        """Refuse a seed that would do nothing on this route."""
        if seed is not None and not self.network(route).has_dropout:
            raise UserError(
                f"a seed would change nothing: this {self.description.model} model has no dropout from "
                f"{','.join(route.sources)} to {route.target}, so an input always gives the same output. "
                "Leave the seed out"
            )

    def _dropout(self, route: SavedRoute, seed: int | None) -> AbstractContextManager[None]:
        self.check_seed(route, seed)
        return nullcontext() if seed is None else self.network(route).seeded_dropout(seed)

    def _network_input(self, route: SavedRoute, inputs: Mapping[str, Tensor]) -> Tensor:
        _common_shape(route, inputs)
        on_device = {name: values.to(self.device) for name, values in inputs.items()}
        return encode_inputs(self.description, route, on_device).to(torch.get_default_dtype())

    def _run_from_codes(self, route: SavedRoute | SavedSampler, inputs: Mapping[str, Tensor], codes: Tensor) -> Tensor:
        network = self.network(route)
        if isinstance(route, SavedSampler):
            _check_names(route.name, route.sources, inputs)
            kinds = self.description.modalities
            conditions = [kinds[name].summary(self.encoded(name, inputs[name])) for name in route.sources]
            output: Tensor = network(codes, *conditions)
            return output
        if not network.is_autoencoder:
            raise UserError(f"{route.name} takes no latent codes")
        if inputs:
            raise UserError(f"{route.name} takes inputs or latent codes, not both")
        return network.decode_latent(codes)


def _check_names(route: str, sources: Collection[str], given: Collection[str]) -> None:
    if set(given) != set(sources):
        raise UserError(f"{route} takes the inputs {list(sources)}, and was given {list(given)}")


def _common_shape(route: SavedRoute, inputs: Mapping[str, Tensor | LazyValues]) -> tuple[int, ...]:
    """Return the shape (N, C, H, W) of the first input. Refuse inputs that are not the route's, or do not line up."""
    _check_names(route.name, route.sources, inputs)
    shapes = {name: tuple(inputs[name].shape) for name in route.sources}
    are_batches = all(len(shape) == 4 for shape in shapes.values())
    if not are_batches or len({(shape[0], *shape[2:]) for shape in shapes.values()}) > 1:
        raise UserError(f"inputs must be (N, C, H, W), all with the same N, H and W; these are {shapes}")
    return shapes[route.sources[0]]
