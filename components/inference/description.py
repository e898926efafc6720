"""`model.json`. It names networks and not the model that trained them, so it outlives changes to training."""

from pydantic import BaseModel
from torch import nn

from ..modalities import AnyModality
from ..networks.generators import Generator, NetworkConfig, SamplerConfig
from ..networks.priors import Prior
from ..settings import Size

FORMAT = 2


class SavedRoute(BaseModel):
    source: str
    target: str
    network: NetworkConfig

    @property
    def name(self) -> str:
        return f"{self.source}_to_{self.target}"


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
    modalities: dict[str, AnyModality]
    routes: list[SavedRoute]
    samplers: list[SavedSampler] = []

    def build(self) -> dict[str, nn.Module]:
        """Its networks by name, with no weights yet."""
        kinds = self.modalities
        networks: dict[str, nn.Module] = {
            r.name: Generator(r.network, kinds[r.source], kinds[r.target]) for r in self.routes
        }
        return networks | {
            s.name: Generator(s.network, kinds.get(s.condition or ""), kinds[s.target]) for s in self.samplers
        }
