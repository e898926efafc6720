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
from pathlib import Path
from typing import Any

from ...components.errors import UserError
from ...components.stored import write_json
from ..commands.job import SPEC
from ..console import say, warn
from ..scheduling import BRIEF_SPIN, NICENESS, WAITING
from ..settings.workspace import Workspace
from ..tracking.tracker import QUIET_MLFLOW
from .embedded import QUIET_RAY
from .versions import compare, versions

_PACKAGE = __name__.partition(".")[0]
_TOKEN_FIX = "put the cluster's token in RAY_AUTH_TOKEN or in ~/.ray/auth_token"
_PATIENCE_SECONDS = 120


class Jobs:
    def __init__(self, address: str, workspace: Workspace) -> None:
        self.address = address if "://" in address else f"http://{address}"
        _knock(self.address)
        for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # Ray would let these overrule the address given.
            os.environ.pop(name, None)
        from ray.job_submission import JobSubmissionClient

        logging.getLogger("ray").setLevel(logging.ERROR)
        logging.disable(logging.INFO)
        with self._explained():
            self._client = JobSubmissionClient(self.address)
            theirs = self._client._do_request("GET", "/api/version").json()["ray_version"]
        if problem := compare({"ray": versions()["ray"]}, {"ray": ".".join(theirs.split(".")[:2])}):
            raise UserError(f"the cluster's versions do not match: {problem}")
        identity = workspace.state / "id"
        if not identity.exists():
            identity.parent.mkdir(exist_ok=True)
            identity.write_text(uuid.uuid4().hex)
        self._owner = identity.read_text()

    @contextmanager
    def _explained(self) -> Iterator[None]:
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
        """This workspace's jobs, oldest first."""
        with self._explained():
            jobs = [job for job in self._client.list_jobs() if (job.metadata or {}).get("workspace") == self._owner]
        return sorted(jobs, key=lambda job: job.start_time or 0)

    def active(self) -> Any | None:
        return next((job for job in self.all() if not job.status.is_terminal()), None)

    def submit(self, spec: Mapping[str, Any], plan: str) -> str:
        """Ship this very code, and the description of the work."""
        with tempfile.TemporaryDirectory() as folder, self._explained():
            package = Path(__file__).parents[2]
            shutil.copytree(package, Path(folder, _PACKAGE), ignore=shutil.ignore_patterns("__pycache__", "templates"))
            write_json(Path(folder, SPEC), spec)
            # Ray overwrites this variable in a job's runtime environment, so it travels on the command line.
            niceness = f"{NICENESS}={shlex.quote(os.environ[NICENESS])} " if NICENESS in os.environ else ""
            return self._client.submit_job(
                entrypoint=f"{niceness}python -u -c 'from {_PACKAGE}.pipelines.commands.job import main; main()'",
                submission_id=f"fewpair-{uuid.uuid4().hex[:12]}",
                runtime_env={"working_dir": folder, "env_vars": QUIET_RAY | QUIET_MLFLOW | _own_waiting()},
                metadata={"workspace": self._owner, "plan": plan},
            )

    def stop(self, job_id: str) -> None:
        with self._explained():
            self._client.stop_job(job_id)
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not self._client.get_job_status(job_id).is_terminal() and time.monotonic() < deadline:
                time.sleep(0.5)

    def follow(self, job_id: str) -> str | None:
        """Print a job's log as it grows. When the job ends, return why, unless it succeeded."""
        shown, heard = 0, time.monotonic()
        while True:
            try:
                with self._explained():
                    info, log = self._client.get_job_info(job_id), self._client.get_job_logs(job_id)
            except UserError as error:
                if time.monotonic() - heard > _PATIENCE_SECONDS:
                    raise UserError(f"{error}\nThe job may be running still; the same command attaches again") from None
                warn("Lost touch with the cluster; trying again")
                time.sleep(10)
                continue
            heard, ended = time.monotonic(), info.status.is_terminal()
            lines = log.splitlines() if ended else log.rpartition("\n")[0].splitlines()
            for line in lines[shown:]:
                say(line)
            shown = max(shown, len(lines))
            if info.status == "FAILED":
                _, found, cause = log.rpartition("\nError: ")
                return f"the job failed: {cause.strip() if found else info.message}"
            if ended:
                return None if info.status == "SUCCEEDED" else "the job was stopped; submit again to carry on"
            time.sleep(1)


def _own_waiting() -> dict[str, str]:
    """The user's OpenMP settings. fewpair's defaults are left to the job, so that the cluster's own come first."""
    waiting = {name: os.environ[name] for name in WAITING if name in os.environ}
    return {} if waiting == BRIEF_SPIN else waiting


def _knock(address: str) -> None:
    """Ray's client waits without limit, so first see that something answers there."""
    fix = "give the URL of the head's dashboard, such as http://head:8265, and check any tunnel or port-forward"
    if not address.startswith(("http://", "https://")):
        raise UserError(f"{address} is not a Ray Jobs address; {fix}")
    try:
        urllib.request.urlopen(f"{address.rstrip('/')}/api/version", timeout=5).close()
    except urllib.error.HTTPError as error:
        if error.code not in (401, 403):
            raise UserError(f"{address} answers, but not as Ray does (HTTP {error.code}); {fix}") from None
    except Exception as error:  # A bad URL, a dead host and a port that is not HTTP each raise their own.
        raise UserError(
            f"no Ray cluster answers at {address} ({getattr(error, 'reason', type(error).__name__)}); {fix}"
        ) from None
