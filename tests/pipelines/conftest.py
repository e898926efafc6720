import http.server
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from fewpair.components.backbones.weights import fetch
from fewpair.components.evaluation.evaluate import WEIGHTS
from tests.pipelines.support import CLASSES, DEPTH_RUN, finish, last_changes, make_workspace, sockets, start
from tests.support import MODALITIES, TINY


@pytest.fixture(scope="session")
def pipeline(streets, tmp_path_factory):
    """A workspace after a real `dvc repro`, with what that printed and every address that it used.

    Requests for other hosts go to a proxy of the test's own, which only notes them.
    """
    for name in WEIGHTS:
        fetch(name)
    root = make_workspace(
        tmp_path_factory.mktemp("pipeline") / "my workspace",
        streets,
        runs={"main": {**TINY, "model": "hybrid", "pairs": 5}, "depth": {**DEPTH_RUN, "pairs": 5}},
        modalities={**MODALITIES, "labels": {**MODALITIES["labels"], "classes": CLASSES}},
        sweep={"run": ["main", "depth"], "pairs": [0, 4], "lambdas": {"paired": [1, 50]}, "early_stopping": False},
    )
    requests, addresses, raw = [], set(), last_changes(streets)

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(502)

        do_CONNECT = do_POST = do_PUT = do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy, ThreadPoolExecutor(1) as pool:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{proxy.server_port}"
        process = start(root, "dvc", "repro", http_proxy=url, https_proxy=url, no_proxy="127.0.0.1,localhost")
        output = pool.submit(finish, process)
        while not output.done():
            addresses |= sockets(process)
            time.sleep(0.5)
        proxy.shutdown()
    return SimpleNamespace(root=root, output=output.result(), requests=requests, addresses=addresses, raw=raw)


@pytest.fixture
def moved(pipeline, tmp_path):
    """A copy of that workspace, free to change."""
    return shutil.copytree(pipeline.root, tmp_path / "moved workspace", symlinks=True)
