import numpy as np
import pytest
from sklearn.utils.class_weight import compute_sample_weight

from hier_zoo import Dataset, InputError, Taxonomy, load_dataset
from hier_zoo.data import splits
from hier_zoo.data.pixels import checked_images

TREE = Taxonomy.from_paths([("animal", "cat"), ("animal", "dog"), ("plant", "oak"), ("rock",)])


def random_images(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 4, 4, 3), dtype=np.uint8)


@pytest.mark.parametrize("seed", range(20))
def test_each_class_gives_its_share_and_keeps_a_training_row(seed):
    rng = np.random.default_rng(seed)
    sizes, fraction = rng.integers(1, 40, 12), rng.uniform(0.05, 0.6)
    labels = rng.permutation(np.repeat(np.arange(12), sizes))
    held = splits.held_out_mask(labels, fraction, seed)
    counts = np.bincount(labels[held], minlength=12)
    assert (np.abs(counts - sizes * fraction) < 1).all() and (counts < sizes).all()
    assert abs(held.sum() - sizes.sum() * fraction) <= 1
    assert np.array_equal(held, splits.held_out_mask(labels, fraction, seed))
    assert not np.array_equal(held, splits.held_out_mask(labels, fraction, seed + 1))


@pytest.mark.parametrize("seed", range(20))
def test_groups_stay_whole(seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(0, 6, 400), rng.integers(0, rng.integers(2, 200), 400)
    held = splits.held_out_mask(labels, 0.25, seed, groups)
    assert held.any() and not set(groups[held]) & set(groups[~held])
    assert set(labels[~held]) == set(labels)
    assert abs(held.sum() - 100) <= max(15, np.bincount(groups).max())
    folds = splits.stratified_folds(labels, 2, seed, groups)
    assert not set(groups[folds[0]]) & set(groups[folds[1]])
    assert sorted(np.concatenate(folds)) == list(range(400))


def test_a_class_of_two_large_groups_is_still_tested():
    labels, groups = np.repeat([0, 0, 1, 1], 10), np.repeat(list("abcd"), 10)
    assert np.bincount(labels[splits.held_out_mask(labels, 0.2, 0, groups)]).tolist() == [10, 10]


def test_folds_are_even_in_every_class():
    labels = np.random.default_rng(0).integers(0, 7, (203, 1))
    counts = np.array([np.bincount(labels[rows, 0]) for rows in splits.stratified_folds(labels, 5, 1)])
    assert np.ptp(counts, axis=0).max() <= 1 and np.ptp(counts.sum(axis=1)) <= 1
    with pytest.raises(InputError, match="number of groups, 2"):
        splits.stratified_folds(labels, 5, 0, np.arange(203) % 2)


def test_class_weights_match_scikit_learn():
    leaves = np.random.default_rng(0).choice(4, 100, p=[0.6, 0.2, 0.15, 0.05])
    weights = splits.class_weights(TREE.encode(leaves))
    np.testing.assert_allclose(weights, compute_sample_weight("balanced", leaves), rtol=1e-6)


def test_groups_link_through_any_key_but_not_through_blanks():
    groups = splits.linked_groups([1, 1, 2, 3, 4], np.array([None, "a", "a", None, None]))
    assert groups[0] == groups[1] == groups[2] and len(set(groups)) == 3
    assert splits.linked_groups([1, 2, 3], None) is None


@pytest.mark.parametrize(("each", "tested"), [(5, 4), (2, 2)])
def test_few_images_a_class(each, tested):
    data = Dataset.from_arrays(random_images(4 * each), np.arange(4 * each) % 4, TREE, test=0.2)
    data = data.with_validation(0.1)
    assert len(data.test) == tested and len(data.validation) >= 1
    assert len(np.unique(data.train.labels, axis=0)) == 4


def test_one_image_a_class_leaves_nothing_to_test():
    with pytest.warns(UserWarning, match="no test split"):
        data = load_dataset((random_images(4), ["cat", "Dog", "oak", "rock"]), taxonomy=TREE)
    assert len(data.train) == 4 and data.test is None


def test_copies_never_straddle_a_split():
    data = Dataset.from_arrays(np.tile(random_images(40), (3, 1, 1, 1)), np.arange(120) % 4, TREE, test=0.3)
    data = data.with_validation(0.3)
    seen = [{image.tobytes() for image in split.images} for split in (data.train, data.validation, data.test)]
    assert all(seen) and sum(map(len, seen)) == 40


def test_subset_truncation_and_fingerprint():
    images, leaves = random_images(200), np.repeat(np.arange(4), [100, 60, 39, 1])
    data = Dataset.from_arrays(images.astype(np.float32), leaves, TREE, test=(images[:8], leaves[:8]))
    assert data.train.images.dtype == np.uint8 and np.array_equal(data.train.images, images)
    small = data.subset(train=20, test=1000)
    assert np.unique(small.train.labels, axis=0, return_counts=True)[1].tolist() == [9, 6, 4, 1]
    assert len(small.test) == 8
    top = data.truncated(1)
    assert top.taxonomy.depth == 1 and np.array_equal(top.train.labels, data.train.labels[:, :1])
    assert data.train.fingerprint() == Dataset.from_arrays(images, leaves, TREE).train.fingerprint()
    images[7, 0, 0, 0] ^= 1
    changed = Dataset.from_arrays(images, leaves, TREE)
    assert len({split.fingerprint() for split in (data.train, top.train, changed.train)}) == 3


def test_a_memory_map_is_not_copied(tmp_path):
    np.save(tmp_path / "images.npy", images := random_images(40))
    data = Dataset.from_arrays(
        np.load(tmp_path / "images.npy", mmap_mode="r"), np.arange(40) % 4, TREE, test=0.2
    )
    assert not isinstance(data.train.images, np.ndarray)
    assert np.array_equal(
        data.test.images[:], Dataset.from_arrays(images, np.arange(40) % 4, TREE, test=0.2).test.images
    )


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (random_images(2) / 255, "Multiply them by 255"),
        (random_images(2) / 127.5 - 1, "unnormalised"),
        (random_images(2).astype(int) * 257, "unnormalised"),
        (np.full((2, 4, 4, 3), np.nan), "NaN"),
        (random_images(2)[0], r"image\[None\]"),
        (random_images(2).transpose(0, 3, 1, 2), "Channels come last"),
        (np.zeros((2, 5, 5, 3)), r"\(n, 4, 4, 3\) is expected"),
        ([np.zeros((4, 4, 3)), np.zeros((5, 4, 3))], "differ in shape"),
        (["a.jpg"], "array of numbers"),
    ],
)
def test_wrong_pixels_are_refused(images, message):
    with pytest.raises(InputError, match=message):
        checked_images(images, (4, 4, 3))


def test_grey_images_gain_an_axis_and_keep_their_dtype():
    checked = checked_images(np.zeros((2, 6, 6), np.float32))
    assert (checked.shape, checked.dtype) == ((2, 6, 6, 1), np.float32)


def test_arrays_must_agree():
    with pytest.raises(InputError, match="4 training images but 3 labels"):
        Dataset.from_arrays(random_images(4), [0, 1, 2], TREE)
    with pytest.raises(InputError, match="fraction"):
        Dataset.from_arrays(random_images(4), [0, 1, 2, 3], TREE, test=20)
