"""Real workspaces, commands and servers for the tests. Everything stays on loopback."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from ruamel.yaml import YAML

from fewpair.components.settings import merge
from fewpair.pipelines.commands.init import run_init
from fewpair.pipelines.settings.workspace import Workspace
from fewpair.pipelines.tracking.tracker import Tracker
from tests.support import MODALITIES, TINY

BIN = Path(sys.executable).parent
DEPTH_RUN = {**TINY, "model": "pix2pix", "modalities": ["photo", "depth"]}
CLASSES = ["sky", "<script>alert(1)</script>", "=1+1", "$x^$", "tree", "car/van", "person", "pole"]


def write_params(root, params):
    YAML(typ="safe").dump(params, root / "params.yaml")


def edit_params(root, changes):
    write_params(root, merge(YAML(typ="safe").load(root / "params.yaml"), changes))


def make_workspace(root, streets, runs, modalities=MODALITIES, **sections):
    run_init(root, None, None, None)
    write_params(root, {"data": {"path": str(streets), "size": 32, "modalities": modalities}, "runs": runs, **sections})
    return root


def start(root, *command, **variables):
    """The environment's bin folder is kept off the PATH, as it is for a user who has not activated it."""
    path = os.pathsep.join(part for part in os.environ["PATH"].split(os.pathsep) if Path(part) != BIN)
    return subprocess.Popen(
        [BIN / command[0], *map(str, command[1:])],
        cwd=root,
        env={**os.environ, "PATH": path, "DVC_NO_ANALYTICS": "1", **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # Background shells ignore it.
    )


def finish(process, fails=False, timeout=420):
    try:
        output, _ = process.communicate(timeout=timeout)
    finally:
        kill_tree(process)
    assert (process.returncode != 0) == fails, output
    assert not (fails and "Traceback" in output), output
    return output


def run(root, *command, fails=False, **variables):
    return finish(start(root, *command, **variables), fails)


def last_changes(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def stages_run(output):
    return set(re.findall(r"Running stage '(.+)'", output)) - {"fingerprint"}


def family(process):
    try:
        return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def kill_tree(process):
    members = family(process) if process.poll() is None else []
    for member in members:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def alive(members):
    def running(member):
        with suppress(psutil.NoSuchProcess):
            return member.is_running() and member.status() != psutil.STATUS_ZOMBIE

    return list(filter(running, members))


def sockets(process):
    """The addresses that a process and its children listen on or talk to."""
    found = set()
    for member in family(process):
        with suppress(psutil.Error):
            for connection in member.net_connections("tcp"):
                if connection.status == psutil.CONN_LISTEN or connection.raddr:
                    found.add((connection.raddr or connection.laddr).ip.removeprefix("::ffff:"))
    return found


def wait_for(condition, process=None, timeout=180):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert process is None or process.poll() is None, process.stdout and process.stdout.read()
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def server(command, log, environment=None, port=None):
    with log.open("a") as file:
        arguments = [BIN / command[0], *map(str, command[1:])]
        process = subprocess.Popen(
            arguments, cwd=log.parent, env=os.environ | (environment or {}), stdout=file, stderr=file
        )
    try:
        if port:
            wait_for(lambda: listening(port), process)
        yield process
    finally:
        kill_tree(process)


def tracked_runs(root):
    tracker = Tracker.of(Workspace(root))
    return tracker.client, tracker.client.search_runs([tracker.experiment])
