"""`translate` takes files as `prepare` does."""

import numpy as np
import PIL.Image
import pytest
import tifffile

from fewpair.components.errors import UserError
from fewpair.pipelines.commands.translate import Options, run_translate
from tests.support import noise, save, shard, tiny_training


def test_a_picture_gives_one_result_however_it_is_saved(shards, tmp_path):
    tiny_training(shards, "pix2pix", modalities=["photo", "depth"]).best.save(tmp_path / "model")
    grey, turned = PIL.Image.fromarray(noise(0, (24, 40))), PIL.Image.Exif()
    turned[0x0112] = 6
    for name in ("L.png", "LA.png", "P.png", "RGBA.png", "RGB.bmp", "CMYK.tif", "RGBX.webp"):
        save(tmp_path / "in" / name, grey.convert(name.partition(".")[0]), lossless=True)
    save(tmp_path / "in/café {1}.2.PNG", np.rot90(grey), exif=turned)
    for name in (".DS_Store", "._L.png", "Thumbs.db", "L.xml"):
        (tmp_path / "in" / name).write_bytes(b"other")
    (tmp_path / "in/huge.pgm").write_bytes(b"P5 20000 20000 255 ")
    with pytest.raises(UserError, match=r"huge\.pgm has 20000×20000 pixels"):
        run_translate(tmp_path / "model", tmp_path / "in", tmp_path / "out", Options())
    first, *others = (np.array(PIL.Image.open(path)) for path in (tmp_path / "out").glob("[!.]*"))
    np.testing.assert_equal(others, [first] * 7)


@pytest.mark.parametrize(("dtype", "channels"), [("uint16", 1), ("uint16", 5), ("float32", 2)])
def test_outputs_come_in_the_units_of_the_training_files(tmp_path, dtype, channels):
    for name in ("before", "after"):
        (tmp_path / "raw" / name).mkdir(parents=True)
        levels = 3000 + 4 * noise(0, (channels, 32, 32)).astype(dtype)
        tifffile.imwrite(tmp_path / "raw" / name / "a.tif", levels.squeeze(), photometric="minisblack")
    shard(tmp_path / "raw", tmp_path / "shards", {name: {"kind": "image"} for name in ("before", "after")})
    tiny_training(tmp_path / "shards", "pix2pix", modalities=["before", "after"]).best.save(tmp_path / "model")
    run_translate(tmp_path / "model", tmp_path / "raw/before/a.tif", tmp_path / "a.tif", Options())
    written = np.atleast_3d(tifffile.imread(tmp_path / "a.tif"))
    assert (written.dtype, written.shape) == (dtype, (32, 32, channels))
    assert 3000 <= written.min() < written.max() <= 4020
