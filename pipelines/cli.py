"""The `fewpair` command. Each command imports what it needs when it runs, which keeps `--help` quick."""

import os
import signal
import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ..components.errors import UserError
from ..components.memory import reuse_freed_memory
from .console import errors, redact
from .scheduling import openmp_defaults
from .settings.workspace import Workspace


class _Command(TyperCommand):
    """Refuses an option that is given twice, of which the parser would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in given:
            may_repeat = option.multiple or getattr(option, "is_flag", False)
            if given.count(option) > 1 and not may_repeat:
                message = f"{option.opts[0]} may be given only once"
                if option.name == "data":
                    message += (
                        ". For several folders, give one and then list them all under `data.sources` in params.yaml"
                    )
                raise UserError(message)
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="Train image translators from a few aligned pairs and many unaligned images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
command = partial(app.command, cls=_Command)
_STAGES_PANEL = "Stages, which `dvc repro` runs in order"
Run = Annotated[str, typer.Argument(help="A name under `runs` in params.yaml.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace files that fewpair did not write, or that were edited since.")
]


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


@command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    data: Annotated[Path | None, typer.Option(help="Your data folder. Without it, the demo is used.")] = None,
    ignore: Annotated[str | None, typer.Option(help="The id or #rrggbb colour of unlabelled pixels.")] = None,
    pairs: Annotated[str | None, typer.Option(help="How many pairs to use, or a file of scene names.")] = None,
) -> None:
    """Make a workspace, with a params.yaml that is filled in from the data."""
    from .commands.init import run_init

    run_init(folder, data, ignore, pairs)


@command(rich_help_panel=_STAGES_PANEL)
def fingerprint() -> None:
    """Check params.yaml, and hash each stage's settings and code for DVC."""
    from .stages.fingerprint import write_fingerprints

    write_fingerprints(Workspace())


@command(rich_help_panel=_STAGES_PANEL)
def prepare() -> None:
    """Write the data as WebDataset shards."""
    from .stages.prepare import run_prepare

    run_prepare(Workspace())


@command(rich_help_panel=_STAGES_PANEL)
def judge() -> None:
    """Fit the judge, and compute the real test images' features."""
    from .stages.judge import run_judge

    run_judge(Workspace())


@command(rich_help_panel=_STAGES_PANEL)
def train(run: Run) -> None:
    """Train a run, resuming from its last checkpoint if it has one."""
    from .stages.train import run_train

    run_train(Workspace(), run)


@command(rich_help_panel=_STAGES_PANEL)
def evaluate(run: Run) -> None:
    """Score a run on the test split."""
    from .stages.evaluate import run_evaluate

    run_evaluate(Workspace(), run)


@command(rich_help_panel=_STAGES_PANEL)
def sweep() -> None:
    """Try λs, pair counts and seeds, without repeating finished trials."""
    from .stages.sweep import run_sweep

    run_sweep(Workspace())


@command(rich_help_panel=_STAGES_PANEL)
def report() -> None:
    """Write results/report.html."""
    from .stages.report.page import run_report

    run_report(Workspace())


@command()
def translate(
    model: Annotated[Path, typer.Argument(help="A model folder, such as results/tandem/model.")],
    given: Annotated[Path, typer.Argument(metavar="IN", help="An image, or a folder of them.")],
    out: Annotated[Path, typer.Argument(help="A file or a folder.")],
    source: Annotated[str | None, typer.Option("--from", help="The input's modality.")] = None,
    target: Annotated[str | None, typer.Option("--to", help="The output's modality.")] = None,
    colour: Annotated[bool, typer.Option("--colour", help="Write colour images, not ids or units.")] = False,
    whole: Annotated[bool, typer.Option("--whole", help="Stretch even large images to the model's size.")] = False,
    tiles: Annotated[bool, typer.Option("--tiles", help="Work on the image in tiles, at the training scale.")] = False,
    seed: Annotated[int | None, typer.Option(min=0, max=2**32, help="Vary the result, by dropout.")] = None,
    device: Device = Device.auto,
    overwrite: Overwrite = False,
) -> None:
    """Translate a file or a folder with a trained model."""
    from .commands.translate import Options, run_translate

    options = Options(
        source=source,
        target=target,
        colour=colour,
        whole=whole,
        tiles=tiles,
        seed=seed,
        device=device.value,
        overwrite=overwrite,
    )
    run_translate(model, given, out, options)


@command()
def export(
    model: Annotated[Path, typer.Argument(help="A model folder.")],
    out: Annotated[Path, typer.Argument(help="A folder for the files.")],
    source: Annotated[str | None, typer.Option("--from", help="Only the routes from this modality.")] = None,
    target: Annotated[str | None, typer.Option("--to", help="Only the routes to this modality.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write each route as ONNX, with its pre- and post-processing."""
    from .commands.export import run_export

    run_export(model, out, source, target, overwrite)


@command()
def sample(
    model: Annotated[Path, typer.Argument(help="A model folder, such as results/vae/model.")],
    out: Annotated[Path, typer.Argument(help="A new folder.")],
    count: Annotated[int, typer.Option(min=1, help="How many codes to sample from the prior.")] = 16,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
    images: Annotated[Path | None, typer.Option(help="Start from the codes of these images instead.")] = None,
    given: Annotated[Path | None, typer.Option(help="A StackGAN's conditions, taken in turn.")] = None,
    between: Annotated[int, typer.Option(min=0, max=999, help="Images between each code and the next.")] = 0,
    plus: Annotated[Path | None, typer.Option(help="Images that have an attribute to add.")] = None,
    minus: Annotated[Path | None, typer.Option(help="Images that lack it.")] = None,
    strength: Annotated[float, typer.Option(help="How much of the attribute to add.")] = 1,
    colour: Annotated[bool, typer.Option("--colour", help="Write colour images, not ids or units.")] = False,
    device: Device = Device.auto,
) -> None:
    """Sample images from noise, or reconstruct, interpolate and edit images through their latent codes."""
    from .commands.sample import Request, run_sample

    run_sample(model, out, Request(count, seed, images, given, between, plus, minus, strength, colour), device.value)


@command()
def suggest(
    count: Annotated[int, typer.Option(min=1, help="How many images to list.")] = 10,
    run: Annotated[str | None, typer.Option(help="The run whose modalities to pair. Unset, the first.")] = None,
    source: Annotated[str | None, typer.Option("--from", help="Unset, the run's first modality.")] = None,
    out: Annotated[Path | None, typer.Option(help="The list's file. Unset, results/suggested.txt.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """List the unpaired images that are most worth pairing next. It needs shards, and no training."""
    from .commands.suggest import run_suggest

    run_suggest(Workspace(), count, run, source, out, overwrite)


@command()
def submit(
    address: Annotated[str, typer.Option(metavar="URL", help="The Ray dashboard, such as http://head:8265.")],
    targets: Annotated[list[str] | None, typer.Argument(help="Runs or DVC stages. Without any, all of them.")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return once the job is submitted.")] = False,
    status: Annotated[bool, typer.Option("--status", help="List this workspace's jobs, and submit nothing.")] = False,
    stop: Annotated[bool, typer.Option("--stop", help="Stop this workspace's running job.")] = False,
) -> None:
    """Train and sweep on a Ray cluster, or attach to the job that is doing so, and bring the results back."""
    modes = [status, stop, bool(targets or detach)]
    if modes.count(True) > 1:
        raise UserError("--status and --stop each stand alone: they take no targets, no --detach, and not each other")
    from .commands.submit import run_status, run_stop, run_submit

    if stop:
        run_stop(Workspace(), address)
    elif status:
        run_status(Workspace(), address)
    else:
        run_submit(Workspace(), address, targets or [], detach)


@command()
def ui(
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Unset, it is 5000 or any free one.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Browse the runs in MLflow."""
    from .commands.ui import run_ui

    run_ui(Workspace(), port, browser)


@command()
def models() -> None:
    """List the models, their presets and their λs."""
    from .commands.catalogue import run_models

    run_models()


@command()
def download() -> None:
    """Fetch the pretrained weights now, for use with no network."""
    from .commands.catalogue import run_download

    run_download(Workspace())


def main() -> None:
    """Set the process up, run the command, and print a `UserError` as one message with no traceback."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.update(openmp_defaults())
    reuse_freed_memory()
    # Treat a scheduler's SIGTERM or a closed terminal like Ctrl-C, so that child processes are ended.
    for stop_signal in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop_signal) == signal.SIG_DFL:
            signal.signal(stop_signal, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="fewpair")
    except (UserError, OSError) as error:
        errors.print(f"Error: {redact(str(error))}", style="red")
        sys.exit(1)
