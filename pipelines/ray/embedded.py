"""A Ray cluster on this machine that lasts for one command. It listens on loopback and contacts no other host."""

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
_OBJECT_STORE_BYTES = 128 * 2**20

QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
}


def private_environment(home: Path) -> dict[str, str]:
    """Return the variables that keep a Ray node on loopback. `home` is an empty folder for Ray.

    Ray's head asks the Azure, GCP and AWS metadata services where it runs unless its home has a bootstrap file, and no
    setting stops that. So it gets a home of its own, and variables lead workers to what they need from the real one.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    real = Path.home()
    real_paths = {
        "XDG_CACHE_HOME": str(real / ".cache"),
        "PYTHONUSERBASE": site.getuserbase(),
        "AWS_CONFIG_FILE": str(real / ".aws" / "config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(real / ".aws" / "credentials"),
    }
    return {
        **{name: os.environ.get(name, value) for name, value in real_paths.items()},
        **QUIET_RAY,
        "HOME": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this is what keeps any node on 127.0.0.1.
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }


def _python_without_spaces(scratch: Path) -> str:
    """Return a path to this interpreter that needs no quoting.

    Ray passes the path to a shell unquoted, and waits for ever if that fails.
    """
    if shlex.quote(sys.executable) == sys.executable:
        return sys.executable
    (scratch / "env").symlink_to(Path(sys.executable).parents[1])
    return str(scratch.joinpath("env", *Path(sys.executable).parts[-2:]))


@contextmanager
def embedded_ray(cpus: int = 0, worker_cpus: int = 1) -> Iterator[None]:
    """Start Ray for the length of the block. Import whatever uses Ray inside the block.

    Ray reads its settings when it is imported, so an earlier import is an error.
    The cluster offers `cpus` CPUs, or the machine's if those are more. `worker_cpus` is how many each worker trains on.
    """
    if "ray" in sys.modules:
        raise RuntimeError("Ray was imported before its environment was set, and would listen beyond loopback")
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH else "/tmp"
    with tempfile.TemporaryDirectory(prefix="fp-", dir=parent, ignore_cleanup_errors=True) as scratch:
        real_home = str(Path.home())
        real_python = sys.executable
        sys.executable = _python_without_spaces(Path(scratch))
        os.environ.update(private_environment(Path(scratch)))
        os.environ.update(worker_environment(one_worker_on_all_cores=worker_cpus == cores() > 1))
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        import ray

        try:
            ray.init(
                address="local",
                num_cpus=max(cores(), cpus),
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                logging_level=logging.ERROR,
                log_to_driver=False,
                _temp_dir=scratch,
            )
            os.environ["HOME"] = real_home
            signal.signal(signal.SIGTERM, sigterm_handler)  # Ray's own handler treats SIGTERM as a crash.
            yield
        finally:
            ray.shutdown()
            sys.executable = real_python
