"""The `models` and `download` commands: list the models, and fetch pretrained weights."""

from ...components.backbones.weights import fetch
from ...components.evaluation.evaluate import WEIGHTS
from ...components.models.config import RunConfig
from ...components.models.table import MODELS, resolve
from ..console import say
from ..settings.params import FILE
from ..settings.workspace import Workspace


def run_models() -> None:
    """Print each model's summary, and the λs of each of its presets."""
    for name, model in MODELS.items():
        say(f"{name}: {model.summary}")
        placeholder_modalities = ["x", "y"][: model.schema.modality_count]
        for preset in model.presets:
            config = resolve({"model": name, "preset": preset, "modalities": placeholder_modalities})
            lambdas = [f"{term} {_format_lambda(weight)}" for term, weight in config.lambdas.model_dump().items()]
            say(f"  {preset:6} λ: {', '.join(lambdas)}")
    say("An identity of auto is the published weight where both sides have the same channels, and 0 elsewhere.")


def _format_lambda(weight: float | None) -> str:
    return "auto" if weight is None else f"{weight:g}"


def needed_weights(workspace: Workspace) -> list[str]:
    """List the pretrained weights of evaluation and, inside a workspace, those of its runs and its sweep."""
    runs: list[RunConfig] = []
    if (workspace.root / FILE).exists():
        runs += workspace.params.runs.values()
        if sweep := workspace.params.sweep:
            runs += sweep.with_largest_lambdas().values()
    for_training = [name for config in runs for name in config.pretrained()]
    return list(dict.fromkeys([*WEIGHTS, *for_training]))


def run_download(workspace: Workspace) -> None:
    for name in needed_weights(workspace):
        say(f"{name}: {fetch(name)}")
