"""The `ui` command: MLflow's dashboard for this workspace, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from contextlib import suppress

from ...components.errors import UserError
from ..console import say
from ..settings.workspace import Workspace
from ..tracking.tracker import QUIET_MLFLOW, Tracker, chosen_uri

_HOST = "127.0.0.1"
_USUAL_PORT = 5000
_ANY_PORT = 0


def _free_port(wanted: int | None) -> int:
    """Return `wanted` if it is free. Without one, return MLflow's usual port or else any free one."""
    candidates = [_USUAL_PORT, _ANY_PORT] if wanted is None else [wanted]
    for port in candidates:
        with suppress(OSError), socket.create_server((_HOST, port)) as probe:
            return int(probe.getsockname()[1])
    raise UserError(f"port {wanted} is taken; choose another, or leave --port out")


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _show(base: str, tracker: Tracker, browser: bool) -> None:
    """Print the address of the experiment's runs, and open it if `browser` is set."""
    url = f"{base.rstrip('/')}/#/experiments/{tracker.experiment}/runs?workflowType=machine_learning"
    say(f"The dashboard is at {url}")
    if browser:
        webbrowser.open(url)


def run_ui(workspace: Workspace, port: int | None, browser: bool) -> None:
    """Show the user's own tracking server, or else serve the database until Ctrl-C."""
    tracker = Tracker.of(workspace)
    uri = chosen_uri(workspace)
    if uri and uri.startswith("http"):
        _show(tracker.client.tracking_uri, tracker, browser)
        return
    port = _free_port(port)
    # The URI may hold a password, so it stays off the command line.
    settings = {
        "MLFLOW_BACKEND_STORE_URI": tracker.client.tracking_uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
    }
    log = workspace.state / "mlflow" / "server.log"
    with log.open("w") as file:
        server = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"],
            env=os.environ | QUIET_MLFLOW | settings,
            cwd=log.parent,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        while server.poll() is None and not _listening(port):
            time.sleep(0.1)
        if server.poll() is None:
            _show(f"http://{_HOST}:{port}", tracker, browser)
            say("Press Ctrl-C to stop it.")
        raise UserError(f"MLflow's server ended with status {server.wait()}; its log is {log}")
    except KeyboardInterrupt:
        say("Stopped the dashboard.")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
