import numpy as np

from fewpair.components.data.demo.render import FAR, render
from fewpair.components.data.demo.street import Thing

SCENES = [render((0, index), (48, 64)) for index in range(24)]


def test_a_seed_gives_one_scene():
    assert all(map(np.array_equal, render((0, 0), (48, 64)), SCENES[0]))
    assert not np.array_equal(SCENES[0].labels, SCENES[1].labels)


def test_every_class_appears_and_depth_follows_perspective():
    assert np.unique([scene.labels for scene in SCENES]).tolist() == list(Thing)
    for _, labels, depth in SCENES:
        assert (depth[labels == Thing.SKY] == FAR).all()
        rows, _ = np.nonzero(labels == Thing.ROAD)
        assert np.corrcoef(rows, 1 / depth[labels == Thing.ROAD])[0, 1] > 0.99


def test_a_class_cannot_be_read_off_a_pixels_colour():
    """The best table from colour to class, made from some scenes, is poor on the others."""
    colours = np.array([scene.photo // 32 @ (64, 8, 1) for scene in SCENES])
    labels = np.array([scene.labels for scene in SCENES])
    counts = np.zeros((512, len(Thing)))
    np.add.at(counts, (colours[:16], labels[:16]), 1)
    guessed, truth = counts.argmax(1)[colours[16:]], labels[16:]
    assert np.mean([(guessed[truth == thing] == thing).mean() for thing in Thing]) < 0.45
