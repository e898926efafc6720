"""Properties of the hold-out, on scenes that have no files."""

from collections import Counter
from itertools import pairwise
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from fewpair.components.data.scenes import Scene
from fewpair.components.data.similarity import Links
from fewpair.components.data.splits import LEFT_OUT, hold_out

PHOTO, PAIR = {"photo": Path()}, {"photo": Path(), "labels": Path()}
BATCHES = st.lists(st.sets(st.integers(0, 150), min_size=1, max_size=40), min_size=2, max_size=5)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def split(numbers, placed=None, paired=None, length=1):
    """Numbers with the same quotient by `length` are a sequence."""
    numbers = sorted(numbers)
    scenes = [Scene(f"s{n}", "train", PAIR if paired is None or n in paired else PHOTO) for n in numbers]
    runs = [[i for i, n in enumerate(numbers) if n // length == run] for run in {n // length for n in numbers}]
    hold_out(scenes, 0.1, links=Links(sequences=[run for run in runs if len(run) > 1]), placed=placed)
    return {n: scene.split for n, scene in zip(numbers, scenes, strict=True)}


@seeded
@given(batches=BATCHES, length=st.sampled_from([1, 5, 200]), labelled=st.booleans())
def test_adding_scenes_or_labels_never_moves_a_held_out_scene_into_training(batches, length, labelled):
    placed, numbers, paired, held_out = {}, set(), set(), {}
    for batch in batches:
        paired |= batch if labelled else batch & numbers
        numbers |= batch
        now = split(numbers, placed, paired, length)
        assert all(now[n] == before or (before, now[n]) == ("val", LEFT_OUT) for n, before in held_out.items())
        assert split(numbers, dict(placed), paired, length) == now
        held_out |= {n: where for n, where in now.items() if where in ("val", "test")}


@seeded
@given(batches=BATCHES)
def test_a_training_scene_moves_only_to_fill_an_empty_split_that_no_new_scene_can_fill(batches):
    placed, numbers, before = {}, set(), {}
    for batch in batches:
        numbers |= batch
        now = split(numbers, placed)
        assert set(now.values()) == ({"train", "val", "test"} if len(numbers) >= 8 else {"train"})
        for moved in (n for n in before if now[n] != before[n]):
            assert (before[moved], list(now.values()).count(now[moved])) == ("train", 1)
            assert all(now[n] != "train" for n in numbers - before.keys())
        before = now


@seeded
@given(count=st.integers(8, 300), length=st.integers(2, 300), step=st.sampled_from([1, 1, 7]))
def test_neighbours_are_never_parted_and_training_keeps_a_sensible_share(count, length, step):
    found = split(range(count), paired=set(range(0, count, step)), length=length)
    for a, b in pairwise(range(count)):
        assert a // length != b // length or found[a] == found[b] or LEFT_OUT in (found[a], found[b])
    pairs = Counter(found[n] for n in range(0, count, step))
    assert pairs["train"] >= 0.4 * pairs.total()
    assert pairs["test"] or pairs.total() < 8


def test_with_three_patients_one_is_for_test_and_two_for_training():
    assert Counter(split(range(60), length=20).values()) == {"train": 40, "test": 20}
