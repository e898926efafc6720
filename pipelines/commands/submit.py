"""The `submit` command: the same DAG, with the training and the sweep on a Ray cluster.

The job leaves its work in shared storage under its fingerprints. The local stages then find it there, so DVC records
them just as if they had run here.
"""

import os
import subprocess
import sys
import uuid
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from ...components.errors import UserError, unknown
from ..console import say
from ..ray.jobs import Jobs
from ..ray.versions import versions
from ..runs.planning import RunContext, check
from ..settings.params import Params
from ..settings.workspace import Workspace
from ..stages.train import say_what_changed
from ..sweep.search import Search
from ..tracking.tracker import Tracker, chosen_uri, git_tags


def _stages(params: Params, targets: Sequence[str]) -> list[str]:
    """The DVC stages that the targets stand for, of those that train or come after training."""
    evaluations = [f"evaluate@{name}" for name in params.runs]
    meanings = {name: [f"evaluate@{name}"] for name in params.runs}
    meanings |= {f"{stage}@{name}": [f"{stage}@{name}"] for stage in ("train", "evaluate") for name in params.runs}
    meanings |= {"train": [f"train@{name}" for name in params.runs], "evaluate": evaluations}
    meanings |= {"sweep": ["sweep"], "report": [*evaluations, "sweep", "report"]}
    for target in targets:
        if target not in meanings:
            raise UserError(unknown("target", target, meanings))
    return list(dict.fromkeys(stage for target in targets or ["report"] for stage in meanings[target]))


def _repro(workspace: Workspace, stages: Sequence[str]) -> None:
    environment = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])}
    if subprocess.run([sys.executable, "-m", "dvc", "repro", *stages], cwd=workspace.root, env=environment).returncode:
        raise UserError("a local stage failed, as shown above")


def _unfinished(workspace: Workspace, stages: Sequence[str]) -> list[str]:
    """The stages that would have to train."""
    context, params = RunContext.of(workspace), workspace.params

    def finished(stage: str) -> bool:
        if name := stage.partition("@")[2]:
            work = context.plan(name, params.runs[name])
            work.adopt(workspace.results / name)
            return work.finished
        return stage != "sweep" or params.sweep is None or Search(params.sweep, context).done

    return [stage for stage in stages if not finished(stage)]


def _describe(workspace: Workspace, stages: Sequence[str]) -> dict[str, Any]:
    """Check the work, stage its inputs, and describe it for the job."""
    context, params = RunContext.of(workspace), workspace.params
    runs = {name: params.runs[name] for stage in stages if (name := stage.partition("@")[2])}
    weights: set[str] = set()
    for name, config in runs.items():
        work = context.plan(name, config)
        say_what_changed(work, workspace.results / name)
        weights.update(check(work).weights)
    sweep = params.sweep if "sweep" in stages else None
    weights |= Search(sweep, context).weights if sweep else set()
    inputs = replace(context.inputs, weights=tuple(sorted(weights)))
    say(f"Staging the shards and weights in {context.storage.location}")
    inputs.stage(context.storage)
    context.storage.write(marker := f"probes/{uuid.uuid4().hex}/client", b"")
    return {
        "versions": versions(),
        "storage": context.storage.location,
        "marker": marker,
        "data_hash": inputs.data_hash,
        "weights": inputs.weights,
        "compute": context.compute.model_dump(mode="json", exclude={"storage", "tracking"}),
        "tracking": chosen_uri(workspace),
        "tags": git_tags(workspace.home),
        "runs": {name: config.model_dump(mode="json") for name, config in runs.items()},
        "sweep": sweep and sweep.dump(),
    }


def _check_services(workspace: Workspace) -> None:
    if (uri := chosen_uri(workspace)) is None:
        say("The cluster cannot see this workspace's MLflow database, so the runs are logged when they come back.")
        say("To watch them live, set `compute.tracking` to a server that both sides reach.")
    elif "://" not in uri or uri.startswith(("sqlite:", "file:")):
        raise UserError(
            f"compute.tracking is {uri}, which only this machine can see; give an MLflow server that the cluster "
            "reaches too, or remove the setting to have the runs logged here when they come back"
        )
    else:
        Tracker.of(workspace)
    try:
        workspace.storage.write(probe := f"probes/{uuid.uuid4().hex}", b"")
        workspace.storage.remove_file(probe)
    except OSError as error:
        raise UserError(f"compute.storage: cannot write to {workspace.storage.location}: {error}") from None


def run_submit(workspace: Workspace, address: str, targets: Sequence[str], detach: bool) -> None:
    stages = _stages(workspace.params, targets)
    jobs = Jobs(address, workspace)
    if job := jobs.active():
        job_id = job.submission_id
        say(f"Attaching to {job_id}, which this workspace submitted earlier")
    else:
        _check_services(workspace)
        _repro(workspace, ["prepare"])
        job_id = None
        if waiting := _unfinished(workspace, stages):
            spec = _describe(workspace, waiting)
            job_id = jobs.submit(spec, ", ".join(waiting))
            say(f"Submitted {job_id}. It runs on if this command ends, and the same command attaches again.")
    if job_id and detach:
        return
    if job_id and (cause := jobs.follow(job_id)):
        raise UserError(cause)

    workspace = Workspace(workspace.root)  # The settings and the data may have changed meanwhile.
    stages = _stages(workspace.params, targets)
    _repro(workspace, ["prepare"])
    waiting = _unfinished(workspace, stages)
    if ready := [stage for stage in stages if stage not in waiting and not (waiting and stage == "report")]:
        _repro(workspace, ready)
    if waiting:
        say(f"The settings, data or code have changed since the job began. Submit again for: {', '.join(waiting)}")


def run_status(workspace: Workspace, address: str) -> None:
    jobs = Jobs(address, workspace).all()
    for job in jobs:
        started = datetime.fromtimestamp(job.start_time / 1000).strftime("%Y-%m-%d %H:%M")
        say(f"{job.submission_id}  {job.status.value:9}  {started}  {job.metadata['plan']}")
    if not jobs:
        say("This workspace has no jobs on that cluster")


def run_stop(workspace: Workspace, address: str) -> None:
    jobs = Jobs(address, workspace)
    if job := jobs.active():
        jobs.stop(job.submission_id)
    say(f"Stopped {job.submission_id}; its checkpoints are kept" if job else "This workspace has no running job there")
