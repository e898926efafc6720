import os
from pathlib import Path

import pytest
import torch

from tests.support import shard, write_streets


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _private_state(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def streets(tmp_path_factory):
    return write_streets(tmp_path_factory.mktemp("streets"))


@pytest.fixture(scope="session")
def shards(streets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared") / "shards"
    shard(streets, folder)
    return folder


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FEWPAIR_REAL_DATA"):
        pytest.skip("set FEWPAIR_REAL_DATA to a folder that holds camvid, facades and nyuv2")
    return Path(os.environ["FEWPAIR_REAL_DATA"])
