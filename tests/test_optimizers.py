import keras
import numpy as np
import pytest

from hier_zoo._runtime import optimizers


@pytest.mark.both_backends
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adam", {}),
        ("Adam", {"weight_decay": 0.1, "beta_1": 0.5, "epsilon": 0.01}),
        ("Adam", {"amsgrad": True}),
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ],
)
def test_optimizers_take_the_steps_of_keras_own(name, options):
    steps = np.random.default_rng(0).normal(size=(5, 3, 4)).astype("float32")

    def after_steps(optimizer):
        weight = keras.Variable(np.ones((3, 4), "float32"))
        for gradient in steps:
            optimizer.apply([keras.ops.convert_to_tensor(gradient)], [weight])
        return [variable.numpy() for variable in (weight, *optimizer.variables)]

    fused = after_steps(getattr(optimizers, name)(0.1, **options))
    stock = after_steps(getattr(keras.optimizers, name)(0.1, **options))
    assert np.abs(stock[0] - 1).min() > 1e-3
    for ours, theirs in zip(fused, stock, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
