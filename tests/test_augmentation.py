import numpy as np
import pytest
import scipy.stats
from keras import ops

from hier_zoo.training import augmentation

pytestmark = pytest.mark.both_backends
IMAGES = np.random.default_rng(0).integers(0, 256, (40, 8, 12, 3)).astype("float32")
DRAWS = augmentation.draw(np.random.default_rng(1), 40, 0.2)


def test_flip_and_shift_equal_a_crop_of_the_padded_image():
    flipped = DRAWS[:, 0] < 0.5
    moved = augmentation.flip_and_shift(*map(ops.convert_to_tensor, (IMAGES, flipped, DRAWS[:, 1:3])), 0.25)
    corners = (DRAWS[:, 1:3] * [5, 7]).astype(int)
    assert [set(column) for column in corners.T] == [set(range(5)), set(range(7))]
    for image, flip, (top, left), actual in zip(IMAGES, flipped, corners, np.asarray(moved), strict=True):
        padded = np.pad(image[:, ::-1] if flip else image, [(2, 2), (3, 3), (0, 0)], mode="edge")
        np.testing.assert_array_equal(actual, padded[top : top + 8, left : left + 12])


def test_cutout_fills_one_box_with_the_mean():
    images, centre = ops.convert_to_tensor(IMAGES[:1]), ops.convert_to_tensor([[0.5, 0.25]])
    expected = IMAGES[0].copy()
    expected[2:6, 0:6] = IMAGES[0].mean(axis=(0, 1))
    np.testing.assert_allclose(augmentation.cut_out(images, centre, 0.5)[0], expected, atol=1e-3)


def test_mixup_blends_images_and_targets_alike():
    share, targets = DRAWS[:, augmentation.SHARE], np.eye(40, dtype="float32")
    images, targets = (np.asarray(augmentation.mix_up(values, share)) for values in (IMAGES, targets))
    np.testing.assert_allclose(np.diag(targets), share, atol=1e-6)
    np.testing.assert_allclose(images, np.einsum("ab,bhwc->ahwc", targets, IMAGES), atol=1e-3)


def test_mixup_shares_follow_the_beta_distribution():
    shares = augmentation.draw(np.random.default_rng(2), 20_000, 0.2)[:, augmentation.SHARE]
    for point in (0.01, 0.2, 0.5, 0.9):
        assert np.mean(shares < point) == pytest.approx(scipy.stats.beta(0.2, 0.2).cdf(point), abs=0.01)
