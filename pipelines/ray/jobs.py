"""A workspace's jobs on a Ray cluster, through the Ray Jobs API."""

import logging
import os
import shlex
import shutil
import tempfile
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

from ...components.errors import UserError
from ...components.stored import write_json
from ..console import say, warn
from ..scheduling import BRIEF_SPIN, NICENESS, WAITING
from ..settings.workspace import Workspace
from ..tracking.tracker import QUIET_MLFLOW
from .embedded import QUIET_RAY
from .versions import compare, minor_version, versions

_PACKAGE = __name__.partition(".")[0]
_TOKEN_FIX = "put the cluster's token in RAY_AUTH_TOKEN or in ~/.ray/auth_token"
_SPEC_FILE = "job.json"
_TIMEOUT_SECONDS = 120
"""How long to wait for a job to stop, or for a cluster that has stopped answering."""
_RETRY_SECONDS = 10


class Jobs:
    """Submits, lists, follows and stops the jobs of one workspace on one cluster."""

    def __init__(self, address: str, workspace: Workspace) -> None:
        self.address = address if "://" in address else f"http://{address}"
        _check_reachable(self.address)
        for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # Ray would let these overrule the address given.
            os.environ.pop(name, None)
        from ray.job_submission import JobSubmissionClient

        logging.getLogger("ray").setLevel(logging.ERROR)
        logging.disable(logging.INFO)
        with self._as_user_errors():
            self._client = JobSubmissionClient(self.address)
            cluster_version = self._client._do_request("GET", "/api/version").json()["ray_version"]
        if problem := compare({"ray": versions()["ray"]}, {"ray": minor_version(cluster_version)}):
            raise UserError(f"the cluster's versions do not match: {problem}")
        id_file = workspace.state / "id"
        if not id_file.exists():
            id_file.parent.mkdir(exist_ok=True)
            id_file.write_text(uuid.uuid4().hex)
        self._workspace_id = id_file.read_text()

    @contextmanager
    def _as_user_errors(self) -> Iterator[None]:
        """Turn the errors of Ray's client into messages."""
        from ray.exceptions import AuthenticationError

        try:
            yield
        except AuthenticationError:
            raise UserError(
                f"the cluster at {self.address} wants a token, and got none or a wrong one; {_TOKEN_FIX}"
            ) from None
        except (RuntimeError, OSError, ValueError) as error:
            raise UserError(f"the cluster at {self.address} did not answer as expected: {str(error)[:500]}") from None

    def all(self) -> list[Any]:
        """Return this workspace's jobs, oldest first."""
        with self._as_user_errors():
            jobs = [
                job for job in self._client.list_jobs() if (job.metadata or {}).get("workspace") == self._workspace_id
            ]
        return sorted(jobs, key=lambda job: job.start_time or 0)

    def active(self) -> Any | None:
        """Return this workspace's job that has not ended, if there is one."""
        return next((job for job in self.all() if not job.status.is_terminal()), None)

    def submit(self, module: str, spec: Mapping[str, Any], plan: str) -> str:
        """Upload fewpair's code and `spec`, start the job, and return its id.

        The job calls `main` of `module` with the name of a JSON file that holds `spec`. `--status` shows `plan`.
        """
        entrypoint = f"python -u -c 'from {module} import main; main(\"{_SPEC_FILE}\")'"
        if NICENESS in os.environ:
            # Ray overwrites this variable in a job's runtime environment, so it goes on the command line.
            entrypoint = f"{NICENESS}={shlex.quote(os.environ[NICENESS])} {entrypoint}"
        with tempfile.TemporaryDirectory() as folder, self._as_user_errors():
            package = Path(__file__).parents[2]
            shutil.copytree(package, Path(folder, _PACKAGE), ignore=shutil.ignore_patterns("__pycache__", "templates"))
            write_json(Path(folder, _SPEC_FILE), spec)
            return self._client.submit_job(
                entrypoint=entrypoint,
                submission_id=f"fewpair-{uuid.uuid4().hex[:12]}",
                runtime_env={"working_dir": folder, "env_vars": QUIET_RAY | QUIET_MLFLOW | _users_openmp_settings()},
                metadata={"workspace": self._workspace_id, "plan": plan},
            )

    def stop(self, job_id: str) -> None:
        """Stop a job, and wait for it to end."""
        with self._as_user_errors():
            self._client.stop_job(job_id)
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            while not self._client.get_job_status(job_id).is_terminal() and time.monotonic() < deadline:
                time.sleep(0.5)

    def follow(self, job_id: str) -> str | None:
        """Print a job's log until the job ends. Return None if it succeeded, and otherwise the reason."""
        lines_shown = 0
        last_answer = time.monotonic()
        while True:
            try:
                with self._as_user_errors():
                    info = self._client.get_job_info(job_id)
                    log = self._client.get_job_logs(job_id)
            except UserError as error:
                if time.monotonic() - last_answer > _TIMEOUT_SECONDS:
                    raise UserError(f"{error}\nThe job may be running still; the same command attaches again") from None
                warn("The cluster does not answer; trying again")
                time.sleep(_RETRY_SECONDS)
                continue
            last_answer = time.monotonic()
            ended = info.status.is_terminal()
            whole_lines = log if ended else log.rpartition("\n")[0]
            lines = whole_lines.splitlines()
            for line in lines[lines_shown:]:
                say(line)
            lines_shown = max(lines_shown, len(lines))
            if info.status == "FAILED":
                _, found, cause = f"\n{log}".rpartition("\nError: ")
                return f"the job failed: {cause.strip() if found else info.message}"
            if ended:
                return None if info.status == "SUCCEEDED" else "the job was stopped; submit again to carry on"
            time.sleep(1)


def _users_openmp_settings() -> dict[str, str]:
    """Return the OpenMP variables that the user set.

    fewpair's defaults are left for the job to set, so that the cluster's own values win over them.
    """
    waiting = {name: os.environ[name] for name in WAITING if name in os.environ}
    return {} if waiting == BRIEF_SPIN else waiting


def _check_reachable(address: str) -> None:
    """Raise `UserError` unless Ray answers at the address. Ray's own client would wait for ever."""
    fix = "give the URL of the head's dashboard, such as http://head:8265, and check any tunnel or port-forward"
    if not address.startswith(("http://", "https://")):
        raise UserError(f"{address} is not a Ray Jobs address; {fix}")
    try:
        urllib.request.urlopen(f"{address.rstrip('/')}/api/version", timeout=5).close()
    except urllib.error.HTTPError as error:
        if error.code not in (
            HTTPStatus.UNAUTHORIZED,
            HTTPStatus.FORBIDDEN,
        ):  # These come from a Ray that wants a token.
            raise UserError(f"{address} answers, but not as Ray does (HTTP {error.code}); {fix}") from None
    except Exception as error:  # A bad URL, a dead host and a port that is not HTTP each raise their own.
        raise UserError(
            f"no Ray cluster answers at {address} ({getattr(error, 'reason', type(error).__name__)}); {fix}"
        ) from None
