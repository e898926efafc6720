"""What models that translate between two modalities, x and y, have in common."""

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
"""What pix2pix published and the later models kept: 256×256 crops of 286×286, mirrored, with labels as colours, and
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
    @field_validator("modalities")
    @classmethod
    def _two(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(names) != 2:
            raise ValueError(f"this model takes two modalities, not {len(names)}")
        return names


class TranslationConfig(TwoModalities):
    generator: GeneratorConfig
    critic: PatchGanConfig = PatchGanConfig()


Config = TypeVar("Config", bound=TwoModalities)


class Translation(Model[Config, Pass]):
    def __init__(self, config: Config, task: Task, generator: GeneratorConfig) -> None:
        super().__init__(config, task)
        task.check_crop("generator", generator.smallest, generator.multiple)
        self.x_name, self.y_name = config.modalities
        self.x, self.y = task.modalities[self.x_name], task.modalities[self.y_name]
        self.to_y = Generator(generator, self.x, self.y)

    def new_discriminator(self, shape: PatchGanConfig, inputs: int) -> PatchGan:
        self.task.check_crop("critic", shape.smallest)
        return PatchGan(shape, inputs)
