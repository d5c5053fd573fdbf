import json

import numpy as np
import pytest

from hier_zoo import InputError, Taxonomy

PATHS = [("Men", "Shoes"), ("Women", "Dresses", "Maxi"), ("Women", "Shoes"), ("Women",), ("Gifts",)]
SHOP = Taxonomy.from_paths(PATHS, level_names=["department", "kind", "style"])


def test_a_node_is_its_whole_path_and_leaves_keep_their_order():
    assert SHOP.leaves == [PATHS[0], PATHS[1], PATHS[2], PATHS[4]]
    assert SHOP.classes["kind"] == ["Shoes", "Dresses", "Shoes"]
    assert (SHOP.depth, SHOP.class_counts, SHOP.slot_counts) == (3, [3, 3, 1], [3, 4, 4])
    assert Taxonomy.from_dict(json.loads(json.dumps(SHOP.to_dict()))) == SHOP


def test_labels_in_any_form():
    labels = ["maxi", "Women > shoes", "women", ""]
    assert SHOP.encode(labels).tolist() == [[1, 1, 0], [1, 2, -1], [1, -1, -1], [-1, -1, -1]]
    assert SHOP.encode([1, 2, -1]).tolist() == SHOP.encode([PATHS[1], PATHS[2], ()]).tolist()
    # An inner label is unknown below; a leaf is carried down.
    assert SHOP.to_slots(SHOP.encode(["Women", "Gifts"])).tolist() == [[1, -1, -1], [2, 3, 3]]
    assert np.array_equal(SHOP.to_ids(SHOP.leaf_slots), SHOP.leaf_paths)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["Shoes"], "ambiguous; write 'Men > Shoes' or 'Women > Shoes'"),
        (["Dreses"], "nearest is 'Women > Dresses'"),
        ([4], "0 to 3"),
        ([0.5], "whole numbers"),
        ([[0, 1, -1]], "not a path"),
    ],
)
def test_bad_labels_are_named(labels, message):
    with pytest.raises(InputError, match=message):
        SHOP.encode(labels)


@pytest.mark.parametrize("paths", [[], ["cat"], [("a", "", "c")], [("a",) * 33]])
def test_bad_paths_are_refused(paths):
    with pytest.raises(InputError):
        Taxonomy.from_paths(paths)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("fashion_mnist", [2, 6, 10]),
        ("cifar10", [2, 7, 10]),
        ("cifar100", [8, 20, 100]),
        ("cub200", [39, 123, 200]),
        ("stanford_cars", [13, 113, 196]),
    ],
)
def test_builtin_trees(name, counts):
    taxonomy = Taxonomy.builtin(name)
    assert taxonomy.class_counts == counts and taxonomy.is_tree
    assert taxonomy.leaf_paths[:, -1].tolist() == list(range(counts[-1]))
    assert taxonomy.truncated(2).classes["level2"] == taxonomy.classes["level2"]


def test_builtin_ids_are_the_papers():
    assert Taxonomy.builtin("cifar10").parents[2].ravel().tolist() == [0, 2, 3, 5, 6, 5, 4, 6, 1, 2]


def test_printing():
    assert repr(SHOP).splitlines()[1:5] == ["├── Men", "│   └── Shoes", "├── Women", "│   ├── Dresses"]
    assert "│   ├── fish (5 leaves)" in repr(Taxonomy.builtin("cifar100"))
    assert "&lt;b&gt;x" in Taxonomy.from_paths([("<b>x", "y")])._repr_html_()
