import keras
import numpy as np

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
