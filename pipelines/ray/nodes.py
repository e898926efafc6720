"""Check that each node of a cluster can run a job.

A node imports this module to run its check, and may lack fewpair's dependencies. So they are imported late.
"""

from collections.abc import Mapping

from ...components.errors import UserError, listing
from .versions import compare, versions


def check_nodes(storage_location: str, marker: str, client_versions: Mapping[str, str]) -> list[dict[str, float]]:
    """Return each live node's resources. Raise `UserError` if any has other versions or cannot use the storage.

    `marker` is the key of a file that the client wrote in storage. Ray must be running.
    """
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    nodes = [node for node in ray.nodes() if node["Alive"]]
    task = ray.remote(num_cpus=0)(_problem_on_this_node)
    answers = []
    for node in nodes:
        on_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        answers.append(task.options(scheduling_strategy=on_node).remote(storage_location, marker, client_versions))

    problems = set()
    resources = []
    for node, answer in zip(nodes, answers, strict=True):
        try:
            problem = ray.get(answer)
        except (ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError):
            continue  # A node that has just died is still listed for a while.
        if problem:
            problems.add(f"{node['NodeManagerHostname']}: {problem}")
        resources.append(node["Resources"])
    if problems:
        raise UserError(f"the job cannot run on these nodes:{listing(sorted(problems))}")
    return resources


def _problem_on_this_node(storage_location: str, marker: str, client_versions: Mapping[str, str]) -> str | None:
    if problem := compare(client_versions, versions()):
        return problem
    from ..files.storage import Storage

    storage = Storage(storage_location)
    try:
        storage.read(marker)
        storage.write(marker + ".reply", b"")
    except (OSError, UserError) as error:
        return (
            f"it cannot use the storage {storage_location} ({error}). Set `compute.storage` to a folder or an s3:// "
            "prefix that every node can read and write, and give the nodes its credentials"
        )
    return None
