"""`model.json`. It names networks and not the model that trained them, so it outlives changes to training."""

import math
from collections.abc import Sequence

from pydantic import BaseModel
from torch import nn

from ..modalities import AnyModality
from ..networks.generators import Generator, NetworkConfig, SamplerConfig
from ..networks.priors import Prior
from ..settings import Size

FORMAT = 2
_MUCH_LARGER = 4
"""In area."""


class SavedRoute(BaseModel):
    source: str
    target: str
    network: NetworkConfig

    @property
    def name(self) -> str:
        return f"{self.source}_to_{self.target}"

    @property
    def fixed(self) -> bool:
        """Whether its network takes images of one size alone."""
        return hasattr(self.network, "size")


class SavedSampler(BaseModel):
    """A route from noise. All of a model's samplers take the same codes."""

    target: str
    condition: str | None
    prior: Prior
    network: SamplerConfig

    @property
    def name(self) -> str:
        return f"noise_to_{self.target}"


class Description(BaseModel):
    format: int = FORMAT
    model: str
    size: Size
    originals: Size | None = None
    """The size of a training file, or of a tile of one, before it was brought to `size`."""
    native: bool = False
    """Whether the training files were cut into tiles, not stretched."""
    modalities: dict[str, AnyModality]
    routes: list[SavedRoute]
    samplers: list[SavedSampler] = []

    def is_much_larger(self, size: Sequence[int]) -> bool:
        """Whether an image shows much more than a stretched training file did, if it has the same scale."""
        return not self.native and bool(self.originals and math.prod(size) > _MUCH_LARGER * math.prod(self.originals))

    def at_scale(self, size: Sequence[int]) -> tuple[int, int]:
        """An image's size at the scale that the model was trained at."""
        sides = zip(size, self.size, self.originals or self.size, strict=True)
        height, width = (side if now == before else (side * now + before - 1) // before for side, now, before in sides)
        return height, width

    def build(self) -> dict[str, nn.Module]:
        """Its networks by name, with no weights yet."""
        kinds = self.modalities
        networks: dict[str, nn.Module] = {
            r.name: Generator(r.network, kinds[r.source], kinds[r.target]) for r in self.routes
        }
        return networks | {
            s.name: Generator(s.network, kinds.get(s.condition or ""), kinds[s.target]) for s in self.samplers
        }
