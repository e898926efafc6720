"""Opening someone else's files runs none of their content. Each holds a pickle that would make a folder."""

import io
import pickle
import shutil

import numpy as np
import pytest

from fewpair import Translator
from fewpair.components.data.shards import SplitWriter
from fewpair.components.data.store import Store
from fewpair.components.errors import UserError
from fewpair.components.modalities.files import read_picture
from tests.support import tiny_training


@pytest.fixture
def planted(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    yield MakesAFolder()
    assert not (tmp_path / "ran").exists()


def test_a_shard_and_a_raw_array(shards, tmp_path, planted):
    np.save(buffer := io.BytesIO(), np.array([planted]))
    writer = SplitWriter(shutil.copytree(shards, tmp_path / "shards"), "train")
    writer.add("a", {"photo": buffer.getvalue()})
    writer.finish()
    with pytest.raises(ValueError, match="allow_pickle"):
        Store(tmp_path / "shards", "train").stack([0], "photo")
    (tmp_path / "a.npy").write_bytes(buffer.getvalue())
    with pytest.raises(UserError, match="cannot be read"):
        read_picture(tmp_path / "a.npy")


def test_a_model_and_a_checkpoint(shards, tmp_path, planted):
    training = tiny_training(shards)
    training.best.save(tmp_path)
    training.save(tmp_path)
    for path in tmp_path.glob("*.safetensors"):
        path.write_bytes(pickle.dumps(planted))
    with pytest.raises(UserError, match="damaged"):
        Translator.load(tmp_path)
    with pytest.raises(UserError, match="damaged"):
        training.load(tmp_path)
