"""`fit`, `evaluate` and `predict` on arrays, against Keras' own handling of them."""

import keras
import numpy as np
import pytest
from small_models import RAGGED, assert_scores_close, examples

import hier_zoo
from hier_zoo._runtime import batches, tf_data

IMAGES, LEAVES = examples(count=11)
LEAVES, WEIGHTS = LEAVES.astype("int32"), np.linspace(0.5, 2, 11)


def linear_model():
    keras.utils.set_random_seed(0)
    images = keras.Input(IMAGES.shape[1:])
    pooled = keras.layers.GlobalAveragePooling2D()(keras.layers.Conv2D(2, 3)(images / 255))
    heads = zip(RAGGED.level_names, RAGGED.slot_counts, strict=True)
    scores = {name: keras.layers.Dense(count)(pooled) for name, count in heads}
    model = hier_zoo.HierarchicalModel(images, scores, taxonomy=RAGGED)
    model.compile("sgd")
    return model


@pytest.mark.parametrize(
    "options",
    [
        {"validation_split": 0.3, "sample_weight": WEIGHTS},
        {"validation_data": (IMAGES[:5], LEAVES[:5], WEIGHTS[:5]), "validation_batch_size": 2},
    ],
)
def test_our_pipelines_train_as_keras_own_do(options):
    ours, stock = linear_model(), linear_model()
    options = {"epochs": 2, "shuffle": False, "verbose": 0, **options}
    expected = keras.Model.fit(stock, IMAGES, LEAVES, 5, **options).history
    history = ours.fit(IMAGES, LEAVES, 5, **options).history
    assert history == {name: pytest.approx(values, abs=1e-5) for name, values in expected.items()}
    assert ours.evaluate(IMAGES, LEAVES, 4, 0) == pytest.approx(
        keras.Model.evaluate(stock, IMAGES, LEAVES, 4, 0)
    )
    assert_scores_close(ours.predict(IMAGES, 5, 0), keras.Model.predict(stock, IMAGES, 5, 0))


def test_every_epoch_has_each_image_once_in_a_new_order():
    dataset = tf_data.batch_arrays((np.arange(50), -np.arange(50)), 8, shuffle=True)
    first, second = (np.hstack([np.stack(batch) for batch in dataset]) for _ in range(2))
    assert sorted(first[0]) == list(range(50)) and np.array_equal(first[0], -first[1])
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_convolution_never_meets_a_lone_image(count):
    import tensorflow as tf

    def batch_size_seen(images):
        return tf.fill(tf.shape(images), tf.shape(images)[0])

    def call(images):
        return batches.never_alone(batch_size_seen, images, anywhere=True)

    traced = tf.function(call, input_signature=[tf.TensorSpec((None,))])
    for function in (call, traced):
        assert function(tf.zeros(count)).numpy().tolist() == [max(count, 2)] * count
