"""The `models` and `download` commands: what there is to train, and the pretrained weights that it takes."""

from ...components.backbones.weights import fetch
from ...components.evaluation.evaluate import WEIGHTS
from ...components.models.config import RunConfig
from ...components.models.table import MODELS, resolve
from ..console import say
from ..settings.params import FILE
from ..settings.workspace import Workspace


def run_models() -> None:
    for name, model in MODELS.items():
        say(f"{name}: {model.summary}")
        for preset in model.presets:
            lambdas = resolve(
                {"model": name, "preset": preset, "modalities": [*"xy"[: model.schema.modality_count]]}
            ).lambdas.model_dump()
            weights = (
                f"{term} {'auto' if weight is None else format(weight, 'g')}" for term, weight in lambdas.items()
            )
            say(f"  {preset:6} λ: {', '.join(weights)}")
    say("An identity of auto is the published weight where both sides have the same channels, and 0 elsewhere.")


def needed_weights(workspace: Workspace) -> list[str]:
    """Those of evaluation and, inside a workspace, those of its runs."""
    runs: list[RunConfig] = []
    if (workspace.root / FILE).exists():
        params = workspace.params
        runs += [*params.runs.values(), *(params.sweep.heaviest().values() if params.sweep else ())]
    return list(dict.fromkeys([*WEIGHTS, *(name for config in runs for name in config.pretrained())]))


def run_download(workspace: Workspace) -> None:
    for name in needed_weights(workspace):
        say(f"{name}: {fetch(name)}")
