import keras
import numpy as np
import pytest

from hier_zoo.layers import DepthwiseConv2D


@pytest.mark.parametrize(
    ("settings", "xla"),
    [
        ({"kernel_size": 5, "padding": "same", "activation": "tanh"}, False),
        ({"kernel_size": (3, 2), "strides": 2, "padding": "same", "depth_multiplier": 2}, False),
        ({"kernel_size": 3, "strides": 2, "padding": "valid"}, False),
        ({"kernel_size": 5, "strides": 2, "padding": "same"}, True),
    ],
)
def test_training_steps_equal_those_of_keras_own_layer(settings, xla):
    generator = np.random.default_rng(0)
    ours, stock = (
        keras.Sequential([keras.Input((4, 7, 3)), keras.layers.Dense(3), kind(use_bias=False, **settings)])
        for kind in (DepthwiseConv2D, keras.layers.DepthwiseConv2D)
    )
    images, targets = (
        generator.normal(size=(3, *shape[1:])) for shape in (ours.input_shape, ours.output_shape)
    )
    stock.set_weights(ours.get_weights())
    for model in (ours, stock):
        model.compile(keras.optimizers.SGD(1.0), "mse", jit_compile=xla)
        model.fit(images, targets, batch_size=2, shuffle=False, verbose=0)
    for first, second in zip(ours.get_weights(), stock.get_weights(), strict=True):
        np.testing.assert_allclose(first, second, atol=1e-5)
