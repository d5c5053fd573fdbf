import keras
import numpy as np
import pytest

from hier_zoo.layers import DepthwiseConv2D


@pytest.mark.parametrize(
    ("settings", "compiling"),
    [
        ({"kernel_size": 5, "padding": "same", "activation": "tanh"}, {}),
        ({"kernel_size": (3, 2), "strides": 2, "padding": "same", "depth_multiplier": 2}, {}),
        ({"kernel_size": 3, "strides": 2, "padding": "valid"}, {}),
        ({"kernel_size": 5, "strides": 2, "padding": "same"}, {"jit_compile": True}),
        ({"kernel_size": 3, "padding": "same"}, {"run_eagerly": True}),
    ],
)
def test_training_steps_equal_those_of_keras_own_layer(settings, compiling):
    generator = np.random.default_rng(0)
    ours, stock = (
        keras.Sequential([keras.Input((4, 7, 3)), keras.layers.Dense(3), kind(use_bias=False, **settings)])
        for kind in (DepthwiseConv2D, keras.layers.DepthwiseConv2D)
    )
    images, targets = (
        generator.normal(size=(3, *shape[1:])) for shape in (ours.input_shape, ours.output_shape)
    )
    before = ours.get_weights()
    stock.set_weights(before)
    np.testing.assert_allclose(ours(images, training=True), stock(images), atol=1e-5)
    for model in (ours, stock):
        model.compile(keras.optimizers.SGD(1.0), "mse", **compiling)
        model.fit(images, targets, batch_size=2, shuffle=False, verbose=0)
    for start, first, second in zip(before, ours.get_weights(), stock.get_weights(), strict=True):
        assert np.abs(second - start).max() > 1e-3
        np.testing.assert_allclose(first, second, atol=1e-5)
