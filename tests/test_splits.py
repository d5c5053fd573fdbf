import numpy as np
import pytest
from scipy.stats import kstest

from hier_zoo import Dataset, InputError, Taxonomy, load_dataset
from hier_zoo.data import copies, splits
from hier_zoo.data.pixels import checked_images

TREE = Taxonomy.from_paths([("animal", "cat"), ("animal", "dog"), ("plant", "oak"), ("rock",)])


def random_images(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 4, 4, 3), dtype=np.uint8)


@pytest.mark.parametrize("seed", range(20))
def test_each_class_gives_its_share_and_keeps_a_training_row(seed):
    rng = np.random.default_rng(seed)
    sizes, fraction = rng.integers(1, 40, 12), rng.uniform(0.05, 0.6)
    labels = rng.permutation(np.repeat(np.arange(12), sizes))
    held = splits.hold_out_by_class(labels, fraction, seed)
    counts = np.bincount(labels[held], minlength=12)
    assert (np.abs(counts - sizes * fraction) < 1).all() and (counts < sizes).all()
    assert abs(held.sum() - sizes.sum() * fraction) <= 1
    assert np.array_equal(held, splits.hold_out_by_class(labels, fraction, seed))
    assert not np.array_equal(held, splits.hold_out_by_class(labels, fraction, seed + 1))


@pytest.mark.parametrize("seed", range(20))
def test_groups_stay_whole(seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(0, 6, 400), rng.integers(0, rng.integers(2, 200), 400)
    data = Dataset.from_arrays(random_images(400), labels % 4, TREE, test=0.25, groups=groups, seed=seed)
    rows = {image.tobytes(): row for row, image in enumerate(random_images(400))}
    trained, tested = (
        {groups[rows[image.tobytes()]] for image in part.images} for part in (data.train, data.test)
    )
    assert tested and not trained & tested
    folds = splits.stratified_folds(labels, 2, seed, groups)
    assert not set(groups[folds[0]]) & set(groups[folds[1]])
    assert sorted(np.concatenate(folds)) == list(range(400))


@pytest.mark.parametrize("seed", range(10))
def test_two_large_groups_give_one_to_each_side(seed):
    groups = np.repeat(["north", "south"], 20)
    data = Dataset.from_arrays(random_images(40), np.arange(40) % 4, TREE, test=0.3, groups=groups, seed=seed)
    assert (len(data.train), len(data.test)) == (20, 20)


def test_the_built_in_datasets_split_as_they_did_when_released():
    data = load_dataset("fashion_mnist_sample").with_validation(0.1)
    assert (data.train.fingerprint(), data.validation.fingerprint()) == (
        "53ebdecde2b6d62e",
        "aa737807c29f1449",
    )


def test_lots_are_even_and_never_change():
    identities = np.arange(100_000, dtype=np.uint64)
    lots, others = splits.draw_lots(identities, "test 0"), splits.draw_lots(identities, "validation 0")
    assert kstest(lots, "uniform").pvalue > 0.01 and abs(np.corrcoef(lots, others)[0, 1]) < 0.01
    assert lots[:2].round(6).tolist() == [0.019204, 0.664089]


def test_folds_are_even_in_every_class():
    labels = np.random.default_rng(0).integers(0, 7, (203, 1))
    counts = np.array([np.bincount(labels[rows, 0]) for rows in splits.stratified_folds(labels, 5, 1)])
    assert np.ptp(counts, axis=0).max() <= 1 and np.ptp(counts.sum(axis=1)) <= 1
    with pytest.raises(InputError, match="number of groups, 2"):
        splits.stratified_folds(labels, 5, 0, np.arange(203) % 2)


def test_folds_of_classes_that_are_smaller_than_their_number():
    assert list(map(len, splits.stratified_folds(np.arange(10) // 2, 5))) == [2] * 5


def test_every_class_weighs_the_same():
    leaves = np.random.default_rng(0).choice(4, 100, p=[0.6, 0.2, 0.15, 0.05])
    weights = splits.class_weights(TREE.encode(leaves))
    np.testing.assert_allclose(np.bincount(leaves, weights), 25, rtol=1e-6)


def test_groups_link_through_any_key_but_not_through_blanks():
    groups = copies.link_rows(np.array([1, 1, 2, 3, 4]), np.array([None, "a", "a", None, None]))
    assert groups[0] == groups[1] == groups[2] and len(set(groups)) == 3
    assert copies.link_rows(np.array([1, 2, 3]), None) is None


@pytest.mark.parametrize("seed", range(20))
def test_few_images_a_class(seed):
    data = Dataset.from_arrays(random_images(12, seed), np.arange(12) % 4, TREE, test=0.2).with_validation(
        0.1
    )
    assert len(data.test) and len(data.validation) and not data.leaves_without_images


def test_given_held_out_arrays_that_are_also_in_training_are_named():
    images, leaves = random_images(12), np.arange(12) % 4
    with pytest.warns(UserWarning, match=r"copy .* in training.*\(2\): test image 0, test image 1$"):
        Dataset.from_arrays(images[:8], leaves[:8], TREE, test=(images[6:], leaves[6:]))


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
    data = Dataset.from_arrays(
        images.astype(np.float32), leaves, TREE, test=(random_images(8, 1), leaves[:8])
    )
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
