from pathlib import Path

import numpy as np
import pytest

from fewpair.components.modalities import Depth, DepthConfig
from fewpair.components.modalities.files import Picture


def fitted(pixels, **settings):
    config = DepthConfig(**settings)
    return config.fit({Path("a"): config.measure(pixels, Picture(pixels))}, {})


def test_disparity_is_read_past_its_offset_and_written_back():
    pixels = np.array([0, 1, 257, 5121], np.uint16).reshape(1, 4, 1)
    disparity = fitted(pixels, scale=1 / 256, offset=1, disparity=True)
    values = disparity.to_values(pixels)
    assert values.flatten().tolist() == [0, 0, 1, 20]
    assert disparity.to_picture(values).pixels.flatten().tolist() == [0, 0, 257, 5121]
    assert disparity.decode(disparity.encode(values))[0, 0, 2:].tolist() == pytest.approx([1, 20])
    assert (disparity.draw(values[None])[..., 3] == Depth(near=1, far=20).draw(values[None])[..., 2]).all()


def test_holes_are_filled_only_on_request():
    slope = np.tile(np.arange(1000, 2600, 100, dtype=np.uint16), (16, 1))[..., None]
    holed = slope.copy()
    holed[6:10, 6:10] = 0
    assert (DepthConfig().resize(holed, (16, 16)) == holed).all()
    assert np.abs(DepthConfig(inpaint=True).resize(holed, (16, 16)).astype(int) - slope).max() <= 1
    assert not DepthConfig(inpaint=True).resize(0 * slope, (16, 16)).any()
