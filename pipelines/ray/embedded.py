"""A Ray cluster of one machine that lasts for one command, listens on loopback alone and calls nowhere."""

import logging
import os
import secrets
import shlex
import signal
import site
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...components.hardware import cores
from ..scheduling import worker_environment

_LONGEST_TEMP_PATH = 24
"""Ray puts Unix sockets, whose paths are limited, deep inside its temporary folder."""

QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
}


def private_environment(home: Path) -> dict[str, str]:
    """The variables that keep a Ray node on this machine to itself. `home` is an empty folder that it may write in.

    Ray's head asks the Azure, GCP and AWS metadata services where it runs unless its home has a bootstrap file, and no
    setting stops that. So it gets a home of its own, with pointers back to what workers need from the real one.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    real = Path.home()
    pointers = {
        "XDG_CACHE_HOME": str(real / ".cache"),
        "PYTHONUSERBASE": site.getuserbase(),
        "AWS_CONFIG_FILE": str(real / ".aws" / "config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(real / ".aws" / "credentials"),
    }
    return {
        **{name: os.environ.get(name, value) for name, value in pointers.items()},
        **QUIET_RAY,
        "HOME": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this is what keeps any node on 127.0.0.1.
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }


def _plain_python(scratch: Path) -> str:
    """This interpreter by a path with no spaces. Ray hands the path to a shell unquoted, and then waits for ever."""
    if shlex.quote(sys.executable) == sys.executable:
        return sys.executable
    (scratch / "env").symlink_to(Path(sys.executable).parents[1])
    return str(scratch.joinpath("env", *Path(sys.executable).parts[-2:]))


@contextmanager
def embedded_ray(cpus: int = 0, worker_cpus: int = 1) -> Iterator[None]:
    """Ray reads its settings when it is imported, so import whatever uses it inside this block.

    It offers `cpus` CPUs, or the machine's if those are more. `worker_cpus` is how many each worker trains on.
    """
    if "ray" in sys.modules:
        raise RuntimeError("Ray was imported before its environment was set, and would listen beyond loopback")
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH else "/tmp"
    with tempfile.TemporaryDirectory(prefix="fp-", dir=parent, ignore_cleanup_errors=True) as scratch:
        real_home, real_python = str(Path.home()), sys.executable
        sys.executable = _plain_python(Path(scratch))
        os.environ.update(private_environment(Path(scratch)))
        os.environ.update(worker_environment(one_worker_on_all_cores=worker_cpus == cores() > 1))
        on_notice = signal.getsignal(signal.SIGTERM)
        import ray

        try:
            ray.init(
                address="local",
                num_cpus=max(cores(), cpus),
                include_dashboard=False,
                object_store_memory=128 * 2**20,
                logging_level=logging.ERROR,
                log_to_driver=False,
                _temp_dir=scratch,
            )
            os.environ["HOME"] = real_home
            signal.signal(signal.SIGTERM, on_notice)  # Ray's own takes a notice for a crash.
            yield
        finally:
            ray.shutdown()
            sys.executable = real_python
