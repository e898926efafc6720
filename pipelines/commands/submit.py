"""The `submit` command: the same pipeline, with the training and the sweep on a Ray cluster.

The job leaves its runs in shared storage under their fingerprints. The local stages then find them there, so DVC
records them just as if they had trained here.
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
from ..runs.context import RunContext
from ..runs.preflight import preflight
from ..settings.params import Params
from ..settings.workspace import Workspace
from ..stages.train import say_what_changed
from ..sweep.search import Search
from ..tracking.tracker import Tracker, chosen_uri, git_tags
from . import job as job_module


def _stages_of(params: Params, targets: Sequence[str]) -> list[str]:
    """Return the DVC stages that the targets stand for. Stages that come before training are left out."""
    evaluations = [f"evaluate@{name}" for name in params.runs]
    meanings = {name: [f"evaluate@{name}"] for name in params.runs}
    meanings |= {f"{stage}@{name}": [f"{stage}@{name}"] for stage in ("train", "evaluate") for name in params.runs}
    meanings |= {"train": [f"train@{name}" for name in params.runs], "evaluate": evaluations}
    meanings |= {"sweep": ["sweep"], "report": [*evaluations, "sweep", "report"]}
    for target in targets:
        if target not in meanings:
            raise UserError(unknown("target", target, meanings))
    stages = [stage for target in targets or ["report"] for stage in meanings[target]]
    return list(dict.fromkeys(stages))


def _run_name(stage: str) -> str:
    """Return `tandem` for `train@tandem`, and an empty string for a stage that belongs to no run."""
    return stage.partition("@")[2]


def _repro(workspace: Workspace, stages: Sequence[str]) -> None:
    """Run `dvc repro` on this machine, with this environment's commands first on the PATH."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    command = [sys.executable, "-m", "dvc", "repro", *stages]
    if subprocess.run(command, cwd=workspace.root, env=os.environ | {"PATH": path}).returncode != 0:
        raise UserError("a local stage failed, as shown above")


def _unfinished(workspace: Workspace, stages: Sequence[str]) -> list[str]:
    """Return the stages that would have to train something."""
    context = RunContext.of(workspace)
    params = workspace.params

    def finished(stage: str) -> bool:
        if name := _run_name(stage):
            run = context.plan(name, params.runs[name])
            run.import_results(workspace.results / name)
            return run.finished
        if stage == "sweep" and params.sweep:
            return Search(params.sweep, context).done
        return True

    return [stage for stage in stages if not finished(stage)]


def _prepare_job(workspace: Workspace, stages: Sequence[str]) -> dict[str, Any]:
    """Check the stages' runs, copy their inputs to storage, and return the job's description as JSON."""
    context = RunContext.of(workspace)
    params = workspace.params
    runs = {name: params.runs[name] for name in map(_run_name, stages) if name}
    weights: set[str] = set()
    for name, config in runs.items():
        run = context.plan(name, config)
        say_what_changed(run, workspace.results / name)
        weights.update(preflight(run).weights)
    sweep = params.sweep if "sweep" in stages else None
    if sweep:
        weights |= Search(sweep, context).weights
    inputs = replace(context.inputs, weights=tuple(sorted(weights)))
    say(f"Staging the shards and weights in {context.storage.location}")
    inputs.stage(context.storage)
    marker = f"probes/{uuid.uuid4().hex}/client"  # Each node reads this file, to show that it sees the same storage.
    context.storage.write(marker, b"")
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
    """Raise `UserError` if the tracking server or the storage cannot serve a job."""
    uri = chosen_uri(workspace)
    if uri is None:
        say("The cluster cannot see this workspace's MLflow database, so the runs are logged when they come back.")
        say("To watch them live, set `compute.tracking` to a server that both sides reach.")
    elif "://" not in uri or uri.startswith(("sqlite:", "file:")):
        raise UserError(
            f"compute.tracking is {uri}, which only this machine can see; give an MLflow server that the cluster "
            "reaches too, or remove the setting to have the runs logged here when they come back"
        )
    else:
        Tracker.of(workspace)  # This connects to the server.
    probe = f"probes/{uuid.uuid4().hex}"
    try:
        workspace.storage.write(probe, b"")
        workspace.storage.remove_file(probe)
    except OSError as error:
        raise UserError(f"compute.storage: cannot write to {workspace.storage.location}: {error}") from None


def run_submit(workspace: Workspace, address: str, targets: Sequence[str], detach: bool) -> None:
    """Submit a job or attach to the running one, follow it to its end, and run the local stages."""
    stages = _stages_of(workspace.params, targets)
    jobs = Jobs(address, workspace)
    job_id: str | None
    if job := jobs.active():
        job_id = job.submission_id
        say(f"Attaching to {job_id}, which this workspace submitted earlier")
    else:
        job_id = _submit(workspace, jobs, stages)
    if job_id:
        if detach:
            return
        if failure := jobs.follow(job_id):
            raise UserError(failure)
    _bring_back(Workspace(workspace.root), targets)  # Read anew, since the settings and data may have changed.


def _submit(workspace: Workspace, jobs: Jobs, stages: Sequence[str]) -> str | None:
    """Submit the stages that have to train, and return the job's id. Return None if there are none."""
    _check_services(workspace)
    _repro(workspace, ["prepare"])
    unfinished = _unfinished(workspace, stages)
    if not unfinished:
        return None
    job_id = jobs.submit(job_module.__name__, _prepare_job(workspace, unfinished), plan=", ".join(unfinished))
    say(f"Submitted {job_id}. It runs on if this command ends, and the same command attaches again.")
    return job_id


def _bring_back(workspace: Workspace, targets: Sequence[str]) -> None:
    """Run the local stages whose runs are finished in storage, and name the rest."""
    stages = _stages_of(workspace.params, targets)
    _repro(workspace, ["prepare"])
    unfinished = _unfinished(workspace, stages)
    ready = [stage for stage in stages if stage not in unfinished]
    if unfinished and "report" in ready:  # It depends on all other stages, so DVC would train them here.
        ready.remove("report")
    if ready:
        _repro(workspace, ready)
    if unfinished:
        say(f"The settings, data or code have changed since the job began. Submit again for: {', '.join(unfinished)}")


def run_status(workspace: Workspace, address: str) -> None:
    """Print a line for each of this workspace's jobs."""
    jobs = Jobs(address, workspace).all()
    for job in jobs:
        started = datetime.fromtimestamp(job.start_time / 1000).strftime("%Y-%m-%d %H:%M")
        say(f"{job.submission_id}  {job.status.value:9}  {started}  {job.metadata['plan']}")
    if not jobs:
        say("This workspace has no jobs on that cluster")


def run_stop(workspace: Workspace, address: str) -> None:
    """Stop this workspace's running job, if it has one."""
    jobs = Jobs(address, workspace)
    if job := jobs.active():
        jobs.stop(job.submission_id)
        say(f"Stopped {job.submission_id}; its checkpoints are kept")
    else:
        say("This workspace has no running job there")
