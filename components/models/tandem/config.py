"""tandem's settings and presets.

Besides the settings here, it has those that all models share, in `RunConfig`. These choose its data and routes:

- `pairs`: which scenes are used as pairs.
- `unpaired`: how the training scenes fill the two streams of unpaired images, one stream for each modality. With
  `disjoint`, the default, a scene that has both modalities goes into only one stream, so no image in one stream has its
  true counterpart in the other. With `both` it goes into both. With `none`, or if a stream would be empty, the stream
  repeats the pairs' images.
- `from` and `to`: the one route to validate and save. The reverse is trained only if that route needs it. Unset,
  both routes are trained and saved.
"""

from typing import Any

from pydantic import NonNegativeFloat

from ...backbones.weights import DISCRIMINATOR_BACKBONE
from ...networks.projected import ProjectedConfig
from ...networks.pyramid import PyramidShape
from ..config import Lambdas
from ..pretrained_config import WithBackbones
from ..translation.base import TwoModalities


class TandemLambdas(Lambdas):
    """The weight of each loss term. The discriminator's terms, `critic` and `critic_readback`, always weigh 1."""

    paired: NonNegativeFloat = 1
    """Prediction: the supervised loss on pairs."""
    consistency: NonNegativeFloat = 1
    """Prediction of classes: the loss against the network's own pseudo-labels."""
    pixel: NonNegativeFloat = 1
    """Synthesis: L1 to the real image, in pixels and in the differences between neighbouring pixels."""
    perceptual: NonNegativeFloat = 4
    """Synthesis: L1 to the real image, in four scales of fixed features. The discriminator takes the coarser three."""
    adversarial: NonNegativeFloat = 0.3
    """Synthesis, and both networks if there are no pairs: the non-saturating GAN loss."""
    readback: NonNegativeFloat = 0.5
    """Synthesis: the auxiliary loss. The discriminator must recover ("read back") the input from the output."""
    cycle: NonNegativeFloat = 3
    """With no pairs: the error after translating an image there and back."""


class TandemConfig(TwoModalities, WithBackbones):
    """A tandem run's settings.

    Two more come from `WithBackbones`. `backbone` names the frozen network whose features a prediction network takes.
    `patches` sets their resolution: a scene is resized so that its feature map is about `patches` × `patches`.
    """

    lambdas: TandemLambdas = TandemLambdas()
    generator: PyramidShape = PyramidShape()
    """The size of each route's U-Net: its first level's channels (`width`), how often it halves the image (`levels`),
    and the residual blocks at each level (`blocks`). A network with a backbone always has two levels."""
    critic: ProjectedConfig = ProjectedConfig()
    """The discriminator's hidden channels (`width`). Settings and logs call it "critic", but it is no Wasserstein
    critic. It is *projected* as in Projected GAN: small trained heads on fixed features, in place of raw pixels."""
    backbones: bool = True
    """Whether to use pretrained networks: the `backbone` for prediction, and a ResNet for the synthesis losses.
    Without them, prediction takes only the image, and the synthesis losses take raw pixels at four scales."""
    balance: bool = True
    """Turns on two measures against class imbalance, in a run with pairs. Pseudo-labels are adjusted so that their
    classes are as frequent as in the real label maps. And if a synthesis network's input is labels, its per-pixel L1,
    perceptual and GAN losses weigh each pixel by the inverse square root of its class's area in the crop."""

    def pretrained(self) -> list[str]:
        """Return the names of the pretrained weights to download."""
        if not self.backbones:
            return []
        return list(dict.fromkeys([self.backbone_name, DISCRIMINATOR_BACKBONE]))


_TRAINING: dict[str, Any] = {
    "augment": {"zoom": (1, 1.4), "flip": True},  # Random enlargement before cropping, and horizontal flips.
    "optimiser": "muon",  # Momentum with orthogonalised updates.
    "lr": 5e-3,
    "weight_decay": 0.05,
    "betas": (0.85, 0.99),
    "warm_up": 20,  # In steps.
    "ema": 0.99,  # The decay of the weights' moving average, which is what is validated and saved.
}
PRESETS = {
    "small": {**_TRAINING, "steps": 2000, "batch_size": 2},
    "large": {
        **_TRAINING,
        "steps": 20000,
        "batch_size": 8,
        "lr": 2e-3,
        "ema": 0.998,
        "patches": 48,
        "generator": {"width": 64, "levels": 5, "blocks": 2},
        "critic": {"width": 128},
    },
}
"""Defaults that a run picks by its `preset`: `small` for a CPU, and `large` for a GPU."""
