"""Matching the classes of two trees, and the file of renamed ones."""

import re

import numpy as np
import pytest

from hier_zoo import InputError, Taxonomy
from hier_zoo.taxonomy.changes import compare_trees


def tree(*paths, **options):
    return Taxonomy.from_paths([path.split("/") for path in paths], **options)


def origins(old, new, renames=None):
    """{new path: old path} of the classes that are kept."""
    changes = compare_trees(old, new, renames)
    paths = [(changes.new.paths[node], changes.old.paths[origin]) for node, origin in changes.origins.items()]
    return {"/".join(now): "/".join(before) for now, before in paths}


def test_the_difference_names_every_change():
    old = tree("Corvidae/Jay", "Corvidae/Rook", "Paridae/Tit", "Paridae/Dodo", "Paridae/Parus ater")
    new = tree("Paridae/jay", "Paridae/Periparus ater", "Corvidae/Rook", "Corvidae/Raven", "Paridae/Tit")
    assert compare_trees(old, new, {"parus_ater": "Periparus ater"}).describe().splitlines() == [
        "Classes of all levels: 6 kept, 1 new, 1 removed, 1 moved, 1 renamed.",
        *("  New:", "    Corvidae > Raven"),
        *("  Removed:", "    Paridae > Dodo"),
        *("  Moved:", "    Corvidae > Jay -> Paridae > jay"),
        *("  Renamed:", "    Paridae > Parus ater -> Paridae > Periparus ater"),
    ]


@pytest.mark.parametrize("seed", range(10))
def test_slots_follow_their_leaves_through_any_regrouping(seed):
    generator = np.random.default_rng(seed)

    def draw():
        def ancestors():
            family = generator.integers(3)
            return [f"f{family}", f"g{family}{generator.integers(2)}"][: generator.integers(3)]

        paths = [(*ancestors(), f"s{leaf}") for leaf in generator.permutation(14)[:10]]
        return Taxonomy.from_paths([("f0", "g00", "deep"), *paths])

    old, new = draw(), draw()
    old_slots = {path[-1]: slot for path, slot in zip(old.leaves, old.leaf_slots[:, -1], strict=True)}
    found = compare_trees(old, new).map_slots(2)[new.leaf_slots[:, -1]]
    assert found.tolist() == [old_slots.get(path[-1], -1) for path in new.leaves]


def test_shared_names_follow_their_parents():
    old = tree("fruit/apple/other", "fruit/pear/other", "fruit/kiwi/kiwi", "nut/pecan/A", "nut/pecan/a")
    new = tree("nut/pecan/a", "nut/pecan/A", "pome/apple/other", "pome/Pyrus/other", "berry/kiwi/kiwi")
    kept = origins(old, new, {"pear": "Pyrus"})
    assert [kept["/".join(path)] for path in new.leaves] == ["/".join(old.leaves[n]) for n in (4, 3, 0, 1, 2)]


@pytest.mark.parametrize(
    ("old", "new"), [(("a/x", "b/y"), ("b/x", "c/x", "a/y")), (("a/x", "b/x"), ("c/x", "a/y", "b/z"))]
)
def test_a_name_that_could_mean_two_classes_is_refused_until_a_row_says_which(old, new):
    with pytest.raises(InputError, match="could mean more than one class") as refusal:
        compare_trees(tree(*old), tree(*new))
    before, now = re.search(r"such as '(.*)' and '(.*)'", str(refusal.value)).groups()
    assert origins(tree(*old), tree(*new), {before: now})[new[0]] == "a/x"
    gone = {path.replace("/", " > "): "(none)" for path in old if path.endswith("x")}
    assert new[0] not in origins(tree(*old), tree(*new), gone)


def test_classes_are_swapped_merged_and_split(tmp_path):
    (file := tmp_path / "renames.csv").write_text("old,new\na,b\nb,a\nc,d\ne,e1\ne,e2\nf,g\nh,g\ni,\n")
    kept = origins(tree(*"abcdefhi"), tree("a", "b", "d", "e1", "e2", "g", "i"), file)
    assert kept == {"a": "b", "b": "a", "d": "d", "e1": "e", "e2": "e", "g": "f", "i": "i"}


def test_a_level_can_be_added_or_dropped():
    shallow, deep = tree("g/x", "g/y", "h/z"), tree("top/h/z", "top/g/x", "top/g/y")
    assert compare_trees(shallow, deep).old_levels == [None, 0, 1]
    assert compare_trees(deep, shallow).map_slots(1).tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    "text",
    [
        "old,new\nx,p\ny,q",
        "x,p\ny,q",
        "Changes of March\n\nNew name;Why;Old name\nP;split;X\n\nq;;a > y\n",
        "from\tto\r\nx\tp\r\ny\tq\r\n",
    ],
)
def test_the_file_as_people_save_it(tmp_path, text):
    (file := tmp_path / "renames.csv").write_text(text)
    assert origins(tree("a/x", "a/y"), tree("a/q", "a/p"), file) == {"a": "a", "a/p": "a/x", "a/q": "a/y"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2024,2025\nrook,raven", "headings old and new"),
        ("old,new,new name\nrook,raven,raven", "headings old and new"),
        ("old,new\nrok,raven", r"row 2: the earlier run's tree has no class 'rok'. Did you mean 'rook'"),
        ("old,new\nrook,x", "row 2: the new tree has several classes named 'x'. Write one of 'a > x'"),
    ],
)
def test_a_doubtful_file_is_refused(tmp_path, text, message):
    (file := tmp_path / "renames.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        compare_trees(tree("a/rook"), tree("a/raven", "a/x", "b/x"), file)
