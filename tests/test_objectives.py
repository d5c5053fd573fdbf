"""The architectures' own losses, against their formulas in NumPy."""

import keras
import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from small_models import (
    assert_images_differ,
    binary_tree,
    examples,
    responsive_model,
    small_model,
    step_gradients,
)

from hier_zoo.models.model import CAPSULES

TREE = binary_tree(2)
IMAGES, LEAVES = examples(TREE, 8)
PARENTS, ROWS = LEAVES // 2, np.arange(8)


def margin(lengths, true):
    present = np.eye(lengths.shape[1])[true]
    return np.sum(
        present * np.maximum(0, 0.9 - lengths) ** 2 + (1 - present) * np.maximum(0, lengths - 0.1) ** 2 / 2, 1
    )


def test_condition_cnn_trains_on_the_true_parent_and_infers_from_the_predicted_one():
    model = responsive_model("condition_cnn", TREE)
    matrix = np.random.default_rng(0).random((2, 4))
    model.get_layer("level2_prior").set_weights([matrix])
    model.compile(keras.optimizers.SGD(1.0), loss_weights=[0, 1])
    own, scores = (
        np.asarray(keras.Model(model.input, model.get_layer("level2_logits").output)(IMAGES)),
        model(IMAGES),
    )
    assert_images_differ(scores, 1e-4)
    for training, parent in ((True, np.eye(2)[PARENTS]), (False, softmax(scores["level1"], axis=1))):
        expected = -log_softmax(own + parent @ matrix, axis=1)[ROWS, LEAVES].mean()
        assert float(model.compute_loss(IMAGES, LEAVES, scores, training=training)) == pytest.approx(
            expected, 1e-5
        )
    gradients = step_gradients(model, IMAGES, LEAVES)
    assert max(np.abs(value).max() for path, value in gradients.items() if path.startswith("level1")) < 1e-6
    model.train_on_batch(IMAGES, LEAVES)
    [learned] = model.get_layer("level2_prior").get_weights()
    assert learned.min() >= 0 and np.linalg.norm(learned, axis=1) == pytest.approx(1, abs=1e-5)


def test_hd_capsnet_adds_its_consistency_term():
    model, generator = small_model("hd_capsnet", TREE), np.random.default_rng(0)
    model.compile(loss_weights=[0.25, 0.75])
    coarse, fine = (generator.random((8, count), "float32") for count in (2, 4))
    consistent = fine.argmax(axis=1) // 2 == coarse.argmax(axis=1)
    assert 0 < consistent.sum() < 8
    penalty = ~consistent * (1 - softmax(fine, axis=1).reshape(8, 2, 2).sum(axis=2)[ROWS, PARENTS])
    expected = 0.25 * margin(coarse, PARENTS) + 0.75 * (0.8 * margin(fine, LEAVES) + 0.2 * penalty)
    loss = model.compute_loss(IMAGES, LEAVES, {"level1": coarse, "level2": fine})
    assert float(loss) == pytest.approx(expected.mean(), 1e-5)


def test_capsnet_adds_the_summed_error_of_the_true_capsules_image():
    model = responsive_model("capsnet", TREE, input_shape=(28, 28, 1))
    images = examples(TREE, 8, (28, 28, 1))[0]
    assert list(model(images)) == TREE.level_names
    outputs = model(images, training=True)
    assert_images_differ({"level2": outputs["level2"]}, 1e-4)
    first, first_bias, second, second_bias = model.objective.get_weights()
    chosen = (np.asarray(outputs[CAPSULES][0]) * np.eye(4)[LEAVES][..., None]).reshape(8, -1)
    decoded = 1 / (1 + np.exp(-np.maximum(0, chosen @ first + first_bias) @ second - second_bias))
    error = np.sum((decoded - images.reshape(8, -1) / 255) ** 2, axis=1)
    expected = margin(np.asarray(outputs["level2"]), LEAVES) + 0.0005 * error
    assert float(model.compute_loss(images, LEAVES, outputs)) == pytest.approx(expected.mean(), 1e-5)


def test_every_h_capsnet_decoder_learns_on_the_fashion_backbone():
    model = small_model("h_capsnet", TREE, input_shape=(28, 28, 1))
    assert model.get_layer("level2_conv3").output.shape[1:3] == (6, 6)
    model.compile(keras.optimizers.SGD(1000.0))
    gradients = step_gradients(model, examples(TREE, 8, (28, 28, 1))[0], LEAVES)
    assert len(model.objective.weights) == 12
    assert all(gradients[weight.path].any() for weight in model.objective.weights)
