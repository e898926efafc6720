"""Files and folders that must be refused, passed over or read with care."""

import os
import shutil
import subprocess
import sys
import time

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageOps
import psutil
import pytest
import tifffile

from fewpair.components.data.scenes import pictures_in
from fewpair.components.errors import UserError
from fewpair.components.modalities.files import from_array, read_picture
from tests.support import noise, save, shard

PHOTO = {"photo": {"kind": "image"}}


def test_a_latin_1_name_is_refused_by_name_or_skipped(tmp_path):
    shutil.copy(save(tmp_path / "raw/photo/a.png", noise()), tmp_path / "raw/photo" / os.fsdecode(b"caf\xe9.png"))
    with pytest.raises(UserError, match=r"caf\\xe9\.png has a name that is not UTF-8"):
        shard(tmp_path / "raw", tmp_path / "refused", PHOTO)
    manifest = shard(tmp_path / "raw", tmp_path / "skipped", PHOTO, skip_bad_files=True)
    assert manifest.splits["train"].groups == {"photo": 1}
    assert "caf\\xe9.png" in manifest.notes[-1]


def test_links_are_followed_and_no_folder_is_read_twice(tmp_path):
    for name in ("raw/photo/1.png", "raw/photo/day/2.png", "raw/labels/1.png", "disk/3.png"):
        save(tmp_path / name, noise())
    links = {"raw/photo/a": ".", "raw/photo/b": "..", "raw/photo/c": "day", "raw/photo/day/d": "..", "raw/photo/e": "e"}
    links |= {"raw/photo/more": "../../disk", "disk/back": "../raw/photo", "disk/up": "../raw"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    found = [path.relative_to(tmp_path / "raw/photo").as_posix() for path in pictures_in(tmp_path / "raw/photo")]
    assert found == ["1.png", "day/2.png", "more/3.png"]


@pytest.mark.parametrize(
    ("shape", "message"),
    [((17000, 17000), "17000×17000 pixels"), ((2, 2, 5000), "5,000 channels"), ((4000, 4000, 100), "of 100 channels")],
)
def test_huge_arrays_are_refused_by_their_shape(tmp_path, shape, message):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint8, shape)  # Both files are sparse.
    tifffile.imwrite(tmp_path / "a.tif", shape=(*shape[2:], *shape[:2]), dtype=np.uint8, photometric="minisblack")
    for name in ("a.npy", "a.tif"):
        with pytest.raises(UserError, match=message):
            read_picture(tmp_path / name)
    with pytest.raises(UserError, match=message):
        from_array(np.broadcast_to(np.uint8(0), shape))


def test_a_stored_size_that_cannot_fit_in_memory_is_refused(tmp_path):
    (tmp_path / "raw/photo").mkdir(parents=True)
    np.save(tmp_path / "raw/photo/a.npy", noise(0, (4, 4, 200)))
    with pytest.raises(UserError, match="200 channels, too many to store at 8192×8192"):
        shard(tmp_path / "raw", tmp_path / "out", PHOTO, size=8192)


def test_shards_that_cannot_fit_on_the_disk_are_refused_before_any_is_written(tmp_path, monkeypatch):
    for number in range(10):
        save(tmp_path / f"raw/photo/{number}.png", noise(number))
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    with pytest.raises(UserError, match=r"GB free; lower `data\.size`"):
        shard(tmp_path / "raw", tmp_path / "out", PHOTO, size=256)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_upright_as_a_png_is(tmp_path, orientation):
    pixels, exif = noise(0, (6, 10, 3)), PIL.Image.Exif()
    exif[0x0112] = orientation
    upright = np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(save(tmp_path / "a.png", pixels, exif=exif))))
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(0x0112, "H", 1, orientation)])
    assert np.array_equal(read_picture(tmp_path / "a.tif").pixels, upright)

    png, deep = (tmp_path / "a.png").read_bytes(), imagecodecs.png_encode(pixels.astype(np.uint16))
    start = png.index(b"eXIf") - 4
    chunk = png[start : start + 12 + int.from_bytes(png[start : start + 4])]
    (tmp_path / "deep.png").write_bytes(deep[:33] + chunk + deep[33:])
    assert np.array_equal(read_picture(tmp_path / "deep.png").pixels, upright)


def test_labels_in_lossy_webp_are_refused(tmp_path):
    labels = {"labels": {"kind": "labels"}}
    save(tmp_path / "raw/labels/a.webp", noise(0, (16, 16)) // 128 * 200, lossless=True)
    assert list(shard(tmp_path / "raw", tmp_path / "lossless", labels).modalities["labels"].classes) == [0, 200]
    save(tmp_path / "raw/labels/a.webp", noise(0, (16, 16)) // 128 * 200, exif=b"Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0")
    with pytest.raises(UserError, match="compression invents classes"):
        shard(tmp_path / "raw", tmp_path / "lossy", labels)


_BUSY_POOL = """
import os, time
from fewpair.components.data.workers import worker_pool
with worker_pool(3) as pool:
    pool.submit(os.getpid).result()
    print(flush=True)
    pool.submit(time.sleep, 60).result()
"""


def test_workers_die_with_a_killed_parent():
    with subprocess.Popen([sys.executable, "-c", _BUSY_POOL], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        workers = psutil.Process(parent.pid).children()
        parent.kill()

    def is_alive(worker):
        try:
            return worker.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 10
    while (alive := list(filter(is_alive, workers))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for worker in alive:
        worker.kill()
    assert workers
    assert not alive
