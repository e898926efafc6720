import pytest

from fewpair.components.data.selection import read_names, select
from fewpair.components.data.shards import Entry
from fewpair.components.errors import UserError

BOTH = ("photo", "labels")
ENTRIES = [
    *(Entry(f"day/s{i}", "", dict.fromkeys(BOTH)) for i in range(100)),
    *(Entry(f"dusk/s{i}", "", {"photo": None}) for i in range(20)),
]


def chosen(pairs, unpaired="disjoint", seed=0):
    return select(ENTRIES, BOTH, pairs, seed, unpaired)


def test_subsets_of_pairs_are_nested_and_follow_their_seed():
    assert set(chosen(10).pairs) < set(chosen(30).pairs) < set(chosen("all").pairs) == set(range(100))
    assert chosen(10).pairs != chosen(10, seed=1).pairs


def test_no_true_pair_hides_among_disjoint_streams_at_any_count():
    streams = chosen(0).unpaired
    assert sorted(streams["photo"] + streams["labels"]) == list(range(120))
    assert 30 < len(streams["labels"]) < 70
    assert streams == chosen(30).unpaired == chosen("all", seed=5).unpaired


def test_the_other_ways_to_use_unpaired_images():
    assert chosen(5, "both").unpaired == {"photo": list(range(120)), "labels": list(range(100))}
    assert chosen(5, "none").unpaired_count == 0
    assert chosen(5, ("photo",)).unpaired == {"photo": list(range(120)), "labels": chosen(5).pairs}


def test_a_file_of_names_as_people_save_it(tmp_path):
    (tmp_path / "pairs.txt").write_bytes("\ufeffday/s3\r\n\r\n S7.PNG \r\nday\\s9\r\ns3".encode())
    assert chosen(read_names(tmp_path / "pairs.txt")).pairs == [3, 7, 9]


@pytest.mark.parametrize(("pairs", "message"), [(101, "101 .* has 100"), (("dusk/s1", "s2"), "'dusk/s1' is missing")])
def test_pairs_that_do_not_exist_are_refused(pairs, message):
    with pytest.raises(UserError, match=message):
        chosen(pairs)
