import keras
import numpy as np
import pytest

from hier_zoo.layers import BatchNormalization


def test_training_steps_equal_those_of_keras_own_layer():
    images, targets = np.random.default_rng(0).normal(2, 3, size=(2, 3, 2, 2, 4)).astype("float32")
    ours, stock = (
        keras.Sequential([keras.Input((2, 2, 4)), keras.layers.Dense(4), kind(momentum=0.6)])
        for kind in (BatchNormalization, keras.layers.BatchNormalization)
    )
    stock.set_weights(ours.get_weights())
    for model in (ours, stock):
        model.compile(keras.optimizers.SGD(0.1), "mse")
        model.fit(images, targets, epochs=2, shuffle=False, verbose=0)
    for first, second in zip(ours.get_weights(), stock.get_weights(), strict=True):
        np.testing.assert_allclose(first, second, atol=1e-5)


@pytest.mark.both_backends
@pytest.mark.parametrize("shape", [(64, 3), (4, 4, 4, 3)])
def test_half_precision_steps_equal_those_of_keras_own_layer(shape):
    """Also where a channel is constant, or its mean dwarfs its spread."""
    images, targets = np.random.default_rng(0).normal(size=(2, *shape)).astype("float32")
    images = images * [1, 0, 1] + [0, 3, 30]

    def step(kind):
        layers = [keras.layers.PReLU(dtype="float32"), kind(momentum=0.6, dtype="mixed_bfloat16")]
        model = keras.Sequential(
            [keras.Input(shape[1:]), *layers, keras.layers.Rescaling(1, dtype="float32")]
        )
        model.compile(keras.optimizers.SGD(1.0), "mse")
        return [model.train_on_batch(images, targets), *model.get_weights()]

    for ours, stock in zip(step(BatchNormalization), step(keras.layers.BatchNormalization), strict=True):
        np.testing.assert_allclose(ours, stock, atol=1e-3)
