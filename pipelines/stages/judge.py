"""The `judge` stage: fit the judge and extract the real test images' features, once for all runs."""

from ...components.backbones.evaluation import Backbones
from ...components.evaluation.judge import Judge
from ...components.hardware import pick_device
from ..console import say
from ..files.folders import replacing
from ..settings.workspace import Workspace


def run_judge(workspace: Workspace) -> None:
    """Fit and save the judge, and print how well each of its heads segments the real test images."""
    with replacing(workspace.judge) as folder:
        backbones = Backbones(pick_device(workspace.params.compute.device))
        judge = Judge.fit(workspace.pinned_shards, backbones)
        judge.save(folder)
    for key, scores in judge.real_scores.items():
        image, _, labels = key.split("/")
        real = f", scores mIoU {scores['miou']:.3f} on the real test images" if "miou" in scores else ""
        say(f"The judge from {image} to {labels}, fitted on {scores['fitted_on']} scenes{real}")
