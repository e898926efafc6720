"""The content of `model.json`.

It names networks, not the model that trained them, so it outlives changes to training.
"""

import math
from collections.abc import Sequence

from pydantic import BaseModel, Field

from ..errors import UserError
from ..modalities import AnyModality
from ..networks.generators import Generator, NetworkConfig, SamplerConfig
from ..networks.priors import Prior
from ..settings import Size

FORMAT = 3
_MUCH_LARGER = 4
"""An image is much larger than the training files if it has over this many times their area."""


class SavedRoute(BaseModel):
    """A translation from one or several modalities to another."""

    sources: list[str] = Field(min_length=1)
    """The inputs, in the order in which their encoded channels are concatenated."""
    target: str
    network: NetworkConfig

    @property
    def name(self) -> str:
        return f"{'_and_'.join(self.sources)}_to_{self.target}"

    @property
    def source(self) -> str:
        """The only input. A route with several raises an error."""
        if len(self.sources) > 1:
            raise UserError(f"the route {self.name} takes several inputs; give them to `Translator.predict` by name")
        return self.sources[0]

    @property
    def has_fixed_size(self) -> bool:
        """Whether its network takes images of only one size."""
        return hasattr(self.network, "size")


class SavedSampler(BaseModel):
    """A route from noise, and perhaps a condition. All of a model's samplers take the same latent codes."""

    target: str
    condition: str | None
    prior: Prior
    network: SamplerConfig

    @property
    def name(self) -> str:
        return f"noise_to_{self.target}"

    @property
    def sources(self) -> list[str]:
        """The inputs besides the noise."""
        return [self.condition] if self.condition else []


class Description(BaseModel):
    """Everything about a saved model except its weights."""

    format: int = FORMAT
    model: str
    size: Size
    """The height and width that the networks were trained at."""
    originals: Size | None = None
    """The size of a training file, or of a tile of one, before it was resized to `size`.

    Some models of format 2 do not record it. They stretch every image to `size`, unless they are `native`.
    """
    native: bool = False
    """Whether the training files were cut into tiles, not stretched."""
    modalities: dict[str, AnyModality]
    routes: list[SavedRoute]
    samplers: list[SavedSampler] = []

    def is_much_larger(self, size: Sequence[int]) -> bool:
        """Whether an image of this size has far more pixels than the stretched training files had."""
        if self.native or self.originals is None:
            return False
        return math.prod(size) > _MUCH_LARGER * math.prod(self.originals)

    def at_scale(self, size: Sequence[int]) -> tuple[int, int]:
        """Return an image's size after resizing it by the same factors as the training files."""
        height, width = map(_scale_side, size, self.size, self.originals or self.size)
        return height, width

    def build(self) -> dict[str, Generator]:
        """Build an untrained network for each route and sampler, under its name."""
        kinds = self.modalities
        networks = {}
        for route in self.routes:
            sources = [kinds[name] for name in route.sources]
            networks[route.name] = Generator(route.network, sources, kinds[route.target])
        for sampler in self.samplers:
            conditions = [kinds[name] for name in sampler.sources]
            networks[sampler.name] = Generator(sampler.network, conditions, kinds[sampler.target])
        return networks


def _scale_side(side: int, trained: int, original: int) -> int:
    """Return `side` × `trained` / `original`, rounded up, in integer arithmetic that an exported graph can follow."""
    if trained == original:
        return side
    return (side * trained + original - 1) // original
