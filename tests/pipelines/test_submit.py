"""A real head, a second node, an S3 server and an MLflow server, all on loopback."""

import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest

import fewpair
from fewpair.pipelines.files import locks
from fewpair.pipelines.files.storage import Storage
from fewpair.pipelines.ray.embedded import private_environment
from fewpair.pipelines.tracking.tracker import QUIET_MLFLOW
from tests.pipelines.support import (
    BIN,
    DEPTH_RUN,
    edit_params,
    family,
    finish,
    free_port,
    kill_tree,
    listening,
    make_workspace,
    run,
    server,
    sockets,
    stages_run,
    start,
    tracked_runs,
    wait_for,
)
from tests.support import MODALITIES

pytestmark = pytest.mark.slow
SECRET = "hunter2-is-secret"
AWS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_DEFAULT_REGION": "us-east-1",
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    logs = tmp_path_factory.mktemp("cluster")
    gcs, dashboard, s3, mlflow = (free_port() for _ in range(4))
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        for name, value in AWS.items():
            patch.setenv(name, value)
        home = Path(stack.enter_context(TemporaryDirectory(prefix="fp-", dir="/tmp", ignore_cleanup_errors=True)))
        environment = private_environment(home) | {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "HF_HUB_OFFLINE": "1",
        }

        @contextmanager
        def node(name, *command):
            """Each has one CPU and an empty cache of its own."""
            own = environment | {"XDG_CACHE_HOME": str(logs / name), "HF_HOME": str(logs / name)}
            with server(command, logs / f"{name}.log", own) as process:
                wait_for(lambda: "Ray runtime started" in (logs / f"{name}.log").read_text(), process)
                yield process

        stack.enter_context(server(["moto_server", "-H", "127.0.0.1", "-p", s3], logs / "s3.log", port=s3))
        command = [
            "mlflow",
            "server",
            "--host",
            "127.0.0.1",
            "--port",
            mlflow,
            "--workers",
            1,
            "--backend-store-uri",
            "sqlite:///m.db",
        ]
        stack.enter_context(
            server(command, logs / "mlflow.log", QUIET_MLFLOW | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}, mlflow)
        )
        head = f"""ray start --head --block --num-cpus=1 --num-gpus=0 --object-store-memory=100000000 --temp-dir={home}
            --port={gcs} --dashboard-port={dashboard} --ray-client-server-port={free_port()}
            --dashboard-agent-listen-port=0 --min-worker-port=0 --max-worker-port=0"""
        process = stack.enter_context(node("head", *head.split()))
        wait_for(lambda: listening(dashboard), process)
        storage = f"s3://bucket/fewpair?endpoint_override=127.0.0.1:{s3}&scheme=http&region=us-east-1"
        Storage(f"{storage}&allow_bucket_creation=true").system.create_dir("bucket")
        yield SimpleNamespace(
            submit=("fewpair", "submit", "--address", f"http://127.0.0.1:{dashboard}"),
            token={"RAY_AUTH_TOKEN": environment["RAY_AUTH_TOKEN"]},
            storage=storage,
            tracking=f"http://user:{SECRET}@127.0.0.1:{mlflow}",
            join=lambda name: node(name, "python", "-u", Path(__file__).with_name("ray_node.py"), f"127.0.0.1:{gcs}"),
            head=process,
            logs=logs,
        )


def workspace(tmp_path, streets, main, **sections):
    modalities = {name: MODALITIES[name] for name in ("photo", "depth")}
    return make_workspace(tmp_path / "ws", streets, {"main": DEPTH_RUN | main}, modalities, **sections)


def test_a_run_on_two_nodes_outlives_the_client_and_one_node(cluster, streets, tmp_path):
    compute = {"workers": 2, "storage": cluster.storage, "tracking": cluster.tracking, "checkpoint_seconds": 1}
    root = workspace(tmp_path, streets, {"steps": 300, "pairs": 5}, compute=compute)
    storage = Storage(cluster.storage)
    with cluster.join("second") as second:
        client = start(root, *cluster.submit, **cluster.token)
        wait_for(lambda: any(name.endswith("/complete") for name in storage.files("checkpoints")), client)
        (worker,) = (member for member in family(second) if "RayTrainWorker" in " ".join(member.cmdline()))
        assert worker.nice() == os.nice(0)
        assert sockets(cluster.head) | sockets(second) == {"127.0.0.1"}
        kill_tree(client)
    assert "RUNNING" in run(root, *cluster.submit, "--status", **cluster.token)
    with cluster.join("replacement"):
        output = run(root, *cluster.submit, **cluster.token)

    assert "Attaching to fewpair-" in output
    assert "A worker failed" in output
    assert "main 300/300" in output
    assert fewpair.Translator.load(root / "results/main/model").translate(streets / "test/photo/test00.png").shape == (
        32,
        32,
    )
    assert json.loads(run(root, "dvc", "status", "--json")) == {"fingerprint": ["always changed"]}
    assert list((cluster.logs / "replacement").glob("fewpair/shards/*/train-00000.tar"))
    client, (tracked,) = tracked_runs(root)
    assert sorted(point.step for point in client.get_metric_history(tracked.info.run_id, "loss/paired")) == list(
        range(3, 301, 3)
    )
    assert "test/photo_to_depth/rel" in tracked.data.metrics
    texts = [output, str(tracked), *((root / name).read_text() for name in ("dvc.lock", "results/report.html"))]
    assert not [text for text in texts if SECRET in text or cluster.token["RAY_AUTH_TOKEN"] in text]


def test_a_sweep_and_its_weights_go_through_a_shared_folder(cluster, streets, tmp_path):
    """The nodes have no pretrained weights of their own, and picking the best photo takes VGG16."""
    sweep = {"run": "main", "lambdas": {"paired": {"low": 1, "high": 100, "log": True}}, "trials": 2}
    root = workspace(
        tmp_path,
        streets,
        {"modalities": ["depth", "photo"]},
        sweep=sweep,
        compute={"storage": str(tmp_path / "shared")},
    )
    (probe := tmp_path / "shared/probes/users.txt").parent.mkdir(parents=True)
    probe.touch()
    output = run(root, *cluster.submit, "sweep", **cluster.token)
    assert list(probe.parent.iterdir()) == [probe]
    assert output.index("[2/2] main") < output.index("Running stage 'sweep'")
    assert stages_run(output) == {"prepare", "judge", "sweep"}
    assert len(tracked_runs(root)[1]) == 3


def test_a_job_can_be_stopped_and_a_failed_one_gives_its_cause(cluster, streets, tmp_path):
    root = workspace(tmp_path, streets, {"steps": 10**6})
    job = re.search(r"Submitted (fewpair-\w+)", run(root, *cluster.submit, "main", "--detach", **cluster.token)).group(
        1
    )
    assert f"Stopped {job}" in run(root, *cluster.submit, "--stop", **cluster.token)
    edit_params(root, {"compute": {"workers": 2}})
    failure = run(root, *cluster.submit, "main", fails=True, **cluster.token)
    assert "the job failed: compute.workers is 2, each needs a CPU, and there are 1 CPUs" in failure


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        ({"tracking": "sqlite:///mine.db"}, "which only this machine can see"),
        ({"storage": "/proc/self/cwd/private"}, "cannot use the storage"),  # This names another folder in each process.
    ],
)
def test_what_the_cluster_cannot_reach_is_named(cluster, streets, tmp_path, compute, message):
    assert message in run(
        workspace(tmp_path, streets, {}, compute=compute), *cluster.submit, fails=True, **cluster.token
    )


def test_a_wrong_address_or_token_gets_a_message_naming_the_fix(cluster, streets, tmp_path):
    root = workspace(tmp_path, streets, {})
    nowhere = start(root, "fewpair", "submit", "--address", f"127.0.0.1:{free_port()}")
    assert "no Ray cluster answers" in finish(nowhere, fails=True, timeout=30)
    for token in ({"HOME": str(tmp_path)}, {"RAY_AUTH_TOKEN": "wrong"}):
        assert "RAY_AUTH_TOKEN" in finish(start(root, *cluster.submit, **token), fails=True, timeout=30)


def test_a_lock_in_s3_is_held_by_one_at_a_time_and_expires_if_its_holder_died(cluster, monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.1)
    monkeypatch.setattr(locks, "EXPIRE_SECONDS", 1.0)
    storage, steps = Storage(cluster.storage), []
    storage.write("locks/work/dead", b"")

    def work(_):
        with locks.exclusive(storage, "work", "a run"):
            steps.append("start")
            time.sleep(1.5)
            steps.append("end")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))
    assert steps == ["start", "end"] * 2
    assert storage.files("locks/work") == []
