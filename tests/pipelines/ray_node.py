"""Join a head as a node of one CPU. `ray start` refuses to when it is kept to loopback."""

import os
import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    settings = RayParams(
        gcs_address=sys.argv[1],
        node_ip_address="127.0.0.1",
        num_cpus=1,
        num_gpus=0,
        object_store_memory=10**8,
        dashboard_agent_listen_port=0,
        runtime_env_dir_name=f"runtime-{os.getpid()}",  # Or it would unpack the job over the head's copy.
    )
    node = Node(settings, head=False)
    print("Ray runtime started")
    signal.pause()
