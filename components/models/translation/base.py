"""Settings, presets and the base class of models that translate between two modalities, x and y."""

from typing import Any, TypeVar

from pydantic import field_validator

from ...networks.generators import Generator, GeneratorConfig
from ...networks.patchgan import PatchGan, PatchGanConfig
from ..base import Model, Pass, Task
from ..config import RunConfig

PAPER_DATA: dict[str, Any] = {
    "size": 256,
    "encoding": "palette",
    "augment": {"zoom": 286 / 256, "flip": True},
    "select": "last",
}
"""What pix2pix published and the later models kept: 256×256 crops of 286×286, random flips, labels as colours, and
the weights of the last step."""

SMALL_RESNET = {"width": 16, "levels": 3, "blocks": 2, "outer_kernel": 3, "up_kernel": 4, "padding": "zeros"}
SMALL_TRAINING: dict[str, Any] = {
    "augment": {"zoom": (1, 1.4), "flip": True, "jitter": 0.1},
    "batch_size": 2,
    "lr": 1e-3,
    "ema": 0.995,
    "critic": {"width": 16},
}


class TwoModalities(RunConfig):
    """The settings of a model that takes exactly two modalities."""

    @field_validator("modalities")
    @classmethod
    def _check_two(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(names) != 2:
            raise ValueError(f"this model takes two modalities, not {len(names)}")
        return names


class TranslationConfig(TwoModalities):
    """Adds a ResNet or U-Net generator and a PatchGAN discriminator."""

    generator: GeneratorConfig
    critic: PatchGanConfig = PatchGanConfig()


Config = TypeVar("Config", bound=TwoModalities)


class Translation(Model[Config, Pass]):
    """A model with a generator from x to y, `to_y`."""

    def __init__(self, config: Config, task: Task, generator: GeneratorConfig) -> None:
        super().__init__(config, task)
        task.check_crop("generator", generator.smallest, generator.multiple)
        self.x_name, self.y_name = config.modalities
        self.x_modality = task.modalities[self.x_name]
        self.y_modality = task.modalities[self.y_name]
        self.to_y = Generator(generator, self.x_modality, self.y_modality)

    @property
    def pair_channels(self) -> int:
        """The channels of x and y concatenated, which a conditional discriminator takes."""
        return self.x_modality.encoded_channels + self.y_modality.encoded_channels

    def new_discriminator(self, shape: PatchGanConfig, inputs: int) -> PatchGan:
        """Build a PatchGAN with `inputs` channels, after checking that the crop is large enough for it."""
        self.task.check_crop("critic", shape.smallest)
        return PatchGan(shape, inputs)
