"""The entry point of the job that `fewpair submit` starts on a cluster.

The head node may lack fewpair's dependencies, so none is imported until the versions have been compared.
"""

import logging
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

from ...components.errors import UserError
from ...components.stored import read_json
from ..ray.nodes import check_nodes
from ..ray.versions import compare, versions
from ..scheduling import worker_environment


def main(spec_file: str) -> None:
    """Run the job that a JSON file describes. `submit` writes that file."""
    spec = read_json(Path(spec_file))
    if problem := compare(spec["versions"], versions()):
        _fail(f"the job cannot run on the head node: {problem}")
    from ..console import redact

    try:
        _run(spec)
    except (UserError, OSError) as error:
        _fail(redact(str(error)))


def _run(spec: dict[str, Any]) -> None:
    """Connect to the cluster, check its nodes, and train."""
    import ray

    environment = {"env_vars": worker_environment()}
    ray.init(address="auto", log_to_driver=False, logging_level=logging.ERROR, runtime_env=environment)
    resources = check_nodes(spec["storage"], spec["marker"], spec["versions"])
    from .job_training import train_job

    train_job(spec, resources)


def _fail(message: str) -> NoReturn:
    """End at once, without waiting for Ray's threads. The client looks for the last `Error: ` in the log."""
    sys.stdout.flush()
    print(f"Error: {message}", file=sys.stderr, flush=True)
    os._exit(1)
